"""The search for the constant prediction whose mean loss is least. It needs only derivatives."""

from collections.abc import Callable

import numpy as np

from .constant_fit import ConstantFit, Vector

# What stands for −inf where no minimum exists: exp(−40) is 4e-18.
FAR_LOGIT = 40.0


def minimise(fit: ConstantFit) -> Vector:
    return _each_column(fit) if fit.loss.class_axis is None else _whole_row(fit)


def root(rising: Callable[[Vector], Vector]) -> Vector:
    """Where a function of one number, which never falls, reaches 0."""
    start = np.zeros(())
    return _bracket(rising, start, -np.sign(rising(start)), bounded=False)[1]


def _each_column(fit: ConstantFit) -> Vector:
    """For an elementwise loss, whose columns are separate problems."""
    start = np.full(fit.columns, 0.5 if fit.loss.takes == "probabilities" else 0.0)
    bounds = start - 1, start + 1
    if fit.loss.takes == "probabilities":
        bounds = start - 0.5, start + 0.5
    elif fit.loss.takes == "values":
        start += np.quantile(fit.target, 0.5, axis=0, method="lower")
        bounds = fit.target.min(axis=0), fit.target.max(axis=0)
    sign = -np.sign(fit.gradient(start))
    reach = np.where(sign < 0, start - bounds[0], bounds[1] - start)
    near, far = _bracket(
        fit.gradient,
        start,
        sign * np.where(reach > 0, reach, 1),
        bounded=fit.loss.takes == "probabilities",
    )
    best = np.where(fit.values(near) < fit.values(far), near, far)
    if fit.loss.takes in ("logits", "log_means"):
        # With no minimum, the search has gone on until the loss underflowed.
        nearer = best.clip(-FAR_LOGIT, FAR_LOGIT)
        endless = (fit.values(best) < 1e-290) & (fit.values(nearer) < 1e-10 * len(fit.target))
        best = np.where(endless, nearer, best)
    return best


def _whole_row(fit: ConstantFit) -> Vector:
    """For a loss over classes: conjugate gradients, preconditioned by the diagonal Hessian."""
    start = np.zeros(fit.columns)
    if fit.loss.takes == "logits":
        rows = fit.loss.inverse_link(fit.target) if "scores" in fit.loss.targets else fit.target
        shares = np.average(rows, axis=0, weights=fit.weight)
        absent = np.log(shares[shares > 0].min()) - FAR_LOGIT
        start = fit.loss.temperature * np.maximum(np.log(shares), absent)
    point, value = start, fit.values(start)
    direction, last_grad, last_slope = np.zeros_like(start), np.zeros_like(start), -np.inf
    longest = FAR_LOGIT * fit.loss.temperature
    for _ in range(500):
        grad, hess = fit.derivatives(point)
        step = -grad / np.maximum(np.maximum(abs(hess), abs(grad) / longest), 1e-300)
        slope = float(grad @ step)
        if not -slope > 1e-24 * abs(value):
            break
        direction = step + max(float((grad - last_grad) @ step) / last_slope, 0) * direction
        if not grad @ direction < 0:
            direction = step
        trial = _along(fit, point, direction * min(4, longest / float(abs(direction).max())))
        gain = value - (trial_value := fit.values(trial))
        if gain > 0:
            point, value, last_grad, last_slope = trial, trial_value, grad, slope
        if not gain > 1e-14 * abs(value):
            break
    return point


def _along(fit: ConstantFit, point: Vector, direction: Vector) -> Vector:
    """The nearest minimum between `point` and `point + direction`."""
    near, _ = _bracket(
        lambda length: np.asarray(fit.gradient(point + length * direction) @ direction),
        np.zeros(()),
        np.ones(()),
        bounded=True,
        halvings=12,
    )
    return point + near * direction


def _bracket(
    slope: Callable[[Vector], Vector],
    start: Vector,
    reach: Vector,
    *,
    bounded: bool,
    halvings: int = 64,
) -> tuple[Vector, Vector]:
    """Two close points between which each slope stops being downhill, going from `start`.

    The strides grow to `reach`, and beyond it unless the search is bounded.
    """
    sign, near, far = np.sign(reach), start, start + reach / 256
    for growth in range(4 if bounded else 500):
        downhill = sign * slope(far) < 0
        if not downhill.any():
            break
        near = np.where(downhill, far, near)
        far = np.where(downhill, start + reach * 4.0 ** (growth - 3), far)
    for _ in range(halvings):
        middle = near / 2 + far / 2
        if ((middle == near) | (middle == far)).all():
            break
        downhill = sign * slope(middle) < 0
        near, far = np.where(downhill, middle, near), np.where(downhill, far, middle)
    return near, far
