"""Losses over a class axis, which is last here: z holds logits, p probabilities, t the target."""

import numpy as np
from numpy.typing import ArrayLike

from ._frame import (
    Array,
    ClassTarget,
    distilling,
    distilling_grad,
    numbers,
    over_classes,
    over_classes_grad,
    times,
)
from ._rows import log_partition, normalise, shift


def _log_p(shifted: Array, top: Array, t: ClassTarget) -> Array:
    """The log-probabilities of the classes that the target names."""
    return t.take(shifted) - log_partition(shifted, top)


def _through_softmax(shifted: Array, top: Array, t: ClassTarget) -> Array:
    """The gradient of −Σ tₖ·log pₖ, which is p·Σt − t."""
    grad = normalise(shifted)
    confident = np.take_along_axis(grad, top, axis=-1) > 0.5
    grad *= np.sum(t.mass, axis=-1, keepdims=True)
    t.subtract(grad, t.mass)
    # Near p = 1 that subtraction loses the tail. A row sums to 0, so the other classes hold it.
    plain = np.take_along_axis(grad, top, axis=-1)
    np.put_along_axis(grad, top, 0, axis=-1)
    others = np.sum(grad, axis=-1, keepdims=True)
    np.put_along_axis(grad, top, np.where(confident, -others, plain), axis=-1)
    return grad


def _weighted(t: ClassTarget, weight: ArrayLike | None) -> ClassTarget:
    if weight is None:
        return t
    return t._replace(mass=t.mass * t.take(numbers(weight, "class_weight").astype(t.mass.dtype)))


def _smoothed(t: ClassTarget, z: Array, smoothing: float) -> ClassTarget:
    if not smoothing:
        return t
    uniform = np.full_like(z, smoothing / z.shape[-1])
    return ClassTarget(t.subtract(uniform, (smoothing - 1) * t.mass))


@over_classes
def softmax_cross_entropy(
    z: Array,
    t: ClassTarget,
    *,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
) -> Array:
    """−Σ wₖ·qₖ·log pₖ, with q = (1 − ε)t + ε/K and p = softmax(z/T)."""
    t = _weighted(_smoothed(t, z, label_smoothing), class_weight)
    return np.sum(times(t.mass, -_log_p(*shift(z, temperature), t)), axis=-1)


@over_classes_grad
def softmax_cross_entropy_grad(
    z: Array,
    t: ClassTarget,
    *,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
) -> Array:
    """(p·Σwq − wq)/T, which is p − t with no options."""
    t = _weighted(_smoothed(t, z, label_smoothing), class_weight)
    return _through_softmax(*shift(z, temperature), t._replace(mass=t.mass / temperature))


@over_classes
def softmax_focal(
    z: Array, t: ClassTarget, *, gamma: float = 2.0, alpha: ArrayLike | None = None
) -> Array:
    """−Σ tₖ·αₖ·(1 − pₖ)^γ·log pₖ."""
    log_p = _log_p(*shift(z), t)
    return np.sum(times(_weighted(t, alpha).mass, (-np.expm1(log_p)) ** gamma * -log_p), axis=-1)


@over_classes_grad
def softmax_focal_grad(
    z: Array, t: ClassTarget, *, gamma: float = 2.0, alpha: ArrayLike | None = None
) -> Array:
    """Cross-entropy's gradient, for a target scaled by α·(1 − p)^γ·(1 − γ·p·log p/(1 − p))."""
    shifted, top = shift(z)
    log_p = _log_p(shifted, top, t)
    miss = -np.expm1(log_p)
    ratio = np.where(miss == 0, -1, times(np.exp(log_p), log_p) / miss)
    mass = _weighted(t, alpha).mass * miss**gamma * (1 - gamma * ratio)
    return _through_softmax(shifted, top, t._replace(mass=mass))


@distilling
def softmax_kl(z: Array, teacher: Array, *, temperature: float = 1.0) -> Array:
    """KL(t ‖ p) as Σ t·(eˣ − 1 − x) with x = log(p/t), whose terms are never negative."""
    rows = shift(z, temperature), shift(teacher, temperature)
    log_p, log_t = (shifted - log_partition(shifted, top) for shifted, top in rows)
    t, x = np.exp(log_t), log_p - log_t
    terms = np.where(np.abs(x) < 1, t * (np.expm1(x) - x), np.exp(log_p) - t - times(t, x))
    return np.sum(terms, axis=-1)


@distilling_grad
def softmax_kl_grad(z: Array, teacher: Array, *, temperature: float = 1.0) -> Array:
    """(p − t)/T."""
    t = normalise(shift(teacher, temperature)[0])
    return _through_softmax(*shift(z, temperature), ClassTarget(t / temperature))


def _rival(z: Array, t: ClassTarget) -> tuple[ClassTarget, Array]:
    """The first of the best wrong classes, and how far the true one is from leading it by 1."""
    is_label = np.arange(z.shape[-1]) == t.columns
    rival = ClassTarget(t.mass, np.argmax(np.where(is_label, -np.inf, z), -1, keepdims=True))
    lead = t.take(z) - np.where(rival.columns == t.columns, -np.inf, rival.take(z))
    return rival, np.maximum(1 - lead, 0)


@over_classes
def multiclass_hinge(z: Array, t: ClassTarget) -> Array:
    """max(0, 1 + the best wrong score − the true score)."""
    return _rival(z, t)[1][..., 0]


@over_classes_grad
def multiclass_hinge_grad(z: Array, t: ClassTarget) -> Array:
    """Inside the margin, +1 for the best wrong class and −1 for the true one."""
    rival, shortfall = _rival(z, t)
    inside = np.sign(shortfall)
    return t.subtract(rival.subtract(np.zeros_like(z) * inside, -inside), inside)


def _nan_rows(p: Array) -> Array:
    """0 for each row, or NaN for one that holds a NaN, even in a class with no target mass."""
    return 0 * np.max(p, axis=-1, keepdims=True)


@over_classes
def log_loss(p: Array, t: ClassTarget, *, eps: float = 0.0) -> Array:
    """−Σ tₖ·log max(pₖ, eps)."""
    return np.sum(times(t.mass, -np.log(np.maximum(t.take(p), eps))) + _nan_rows(p), axis=-1)


@over_classes_grad
def log_loss_grad(p: Array, t: ClassTarget, *, eps: float = 0.0) -> Array:
    """−t/p, without the terms that were clipped."""
    named = t.take(p)
    return t.subtract(np.zeros_like(p) + _nan_rows(p), times(t.mass * (named >= eps), 1 / named))


@over_classes
def brier(p: Array, t: ClassTarget) -> Array:
    """Σ (pₖ − tₖ)²."""
    return np.sum(np.square(t.subtract(p.copy(), t.mass)), axis=-1)


@over_classes_grad
def brier_grad(p: Array, t: ClassTarget) -> Array:
    """2(p − t)."""
    return t.subtract(2 * p + _nan_rows(p), 2 * t.mass)
