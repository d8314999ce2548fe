"""Losses over a class axis, which is last here: z holds logits, p probabilities, t the target."""

import math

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
    with_spread,
    with_spread_grad,
)
from ._rows import log_partition, logsumexp, normalise, shift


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


def _capped(z: Array, softcap: float | None) -> Array:
    """c·tanh(z/c), but for the classes that −inf masks."""
    return z if softcap is None else np.where(z == -np.inf, z, softcap * np.tanh(z / softcap))


def _size(t: ClassTarget, class_weight: ArrayLike | None) -> Array | float:
    """A sample's part of the mean's denominator."""
    return 1.0 if class_weight is None else np.sum(_weighted(t, class_weight).mass, axis=-1)


@over_classes
def softmax_cross_entropy(
    z: Array,
    t: ClassTarget,
    *,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Array:
    """−Σ wₖ·qₖ·log pₖ, with q = (1 − ε)t + ε/K and p = softmax(z/T); plus λ·logsumexp(z/T)²."""
    z, q = _capped(z, softcap), _weighted(_smoothed(t, z, label_smoothing), class_weight)
    losses = np.sum(times(q.mass, -_log_p(*shift(z, temperature), q)), axis=-1)
    if z_loss:
        losses += times(z_loss * _size(t, class_weight), logsumexp(z / temperature) ** 2)
    return np.asarray(losses)


@over_classes_grad
def softmax_cross_entropy_grad(
    z: Array,
    t: ClassTarget,
    *,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Array:
    """(p·Σwq − wq)/T, which is p − t with no options. A cap multiplies it by sech²(z/c)."""
    u, q = _capped(z, softcap), _weighted(_smoothed(t, z, label_smoothing), class_weight)
    grad = _through_softmax(*shift(u, temperature), q._replace(mass=q.mass / temperature))
    if z_loss:
        pull = times(2 * z_loss / temperature * _size(t, class_weight), logsumexp(u / temperature))
        grad += times(normalise(shift(u, temperature)[0]), pull[..., None])
    return grad if softcap is None else grad * np.cosh(z / softcap) ** -2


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


def _log_softmax(z: Array, temperature: float) -> Array:
    shifted, top = shift(z, temperature)
    return shifted - log_partition(shifted, top)


def _divergence(log_t: Array, log_p: Array) -> Array:
    """KL(t ‖ p) as Σ t·(eˣ − 1 − x) with x = log(p/t), whose terms are never negative."""
    t, x = np.exp(log_t), log_p - log_t
    terms = np.where(np.abs(x) < 1, t * (np.expm1(x) - x), np.exp(log_p) - t - times(t, x))
    return np.sum(terms, axis=-1)


def _divergence_grad(log_p: Array, log_ratio: Array) -> Array:
    """Of KL(p ‖ t) by p's logits, given log(p/t): p·(log(p/t) − KL)."""
    p = np.exp(log_p)
    return times(p, log_ratio - np.sum(times(p, log_ratio), axis=-1, keepdims=True))


@distilling
def softmax_kl(
    z: Array, teacher: Array, *, temperature: float = 1.0, reverse: bool = False
) -> Array:
    """KL(t ‖ p), or KL(p ‖ t) in reverse."""
    log_p, log_t = _log_softmax(z, temperature), _log_softmax(teacher, temperature)
    return _divergence(log_p, log_t) if reverse else _divergence(log_t, log_p)


@distilling_grad
def softmax_kl_grad(
    z: Array, teacher: Array, *, temperature: float = 1.0, reverse: bool = False
) -> Array:
    """(p − t)/T, or p·(log(p/t) − KL)/T in reverse."""
    if reverse:
        log_p, log_t = _log_softmax(z, temperature), _log_softmax(teacher, temperature)
        return _divergence_grad(log_p, log_p - log_t) / temperature
    t = normalise(shift(teacher, temperature)[0])
    return _through_softmax(*shift(z, temperature), ClassTarget(t / temperature))


def _log_mixture(log_p: Array | float, log_t: Array, beta: float) -> Array:
    return np.asarray(np.logaddexp(log_p + math.log1p(-beta), log_t + math.log(beta)))


@distilling
def softmax_js(z: Array, teacher: Array, *, beta: float = 0.5, temperature: float = 1.0) -> Array:
    """β·KL(t ‖ m) + (1 − β)·KL(p ‖ m), with m = βt + (1 − β)p."""
    log_p, log_t = _log_softmax(z, temperature), _log_softmax(teacher, temperature)
    log_m = _log_mixture(log_p, log_t, beta)
    return beta * _divergence(log_t, log_m) + (1 - beta) * _divergence(log_p, log_m)


@distilling_grad
def softmax_js_grad(
    z: Array, teacher: Array, *, beta: float = 0.5, temperature: float = 1.0
) -> Array:
    """That of (1 − β)·KL(p ‖ m) with m held fixed, since m is where the sum is least."""
    log_p, log_t = _log_softmax(z, temperature), _log_softmax(teacher, temperature)
    return (1 - beta) / temperature * _divergence_grad(log_p, -_log_mixture(0, log_t - log_p, beta))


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


@with_spread
def gaussian_nll(r: Array, log_sigma: Array) -> Array:
    """½(r/σ)² + log σ + ½·log 2π, with r = μ − y."""
    return 0.5 * np.square(times(r, np.exp(-log_sigma))) + log_sigma + 0.5 * math.log(math.tau)


@with_spread_grad
def gaussian_nll_grad(r: Array, log_sigma: Array) -> Array:
    """r/σ² for μ, and 1 − (r/σ)² for log σ."""
    precision = np.exp(-log_sigma)
    u = times(r, precision)
    return np.stack([times(u, precision), 1 - u * u], axis=-1)
