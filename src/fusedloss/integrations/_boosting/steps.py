"""Gradients and curvatures from which trees learn well, from any start and in any unit.

A leaf's step is −Σg/Σh over its rows. Nothing here moves the point at which the gradients of a
leaf cancel, so the model that training tends to is the loss's own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fusedloss as fl
from fusedloss.integrations._boosting.scores import in_domain, per_class

Array = NDArray[Any]

LONGEST_LOG_STEP = 10  # at a learning rate of 0.3, a twentyfold change
LEAF_ROWS = 20  # the fewest in a leaf, by LightGBM's default
BLOCK = 1 << 15  # elements: they stay in the cache, and BLAS starts no threads
SAMPLE_ROWS = 1024
ABSENT_LOGIT = -30  # below the likeliest class's, it is that of a class that never occurs


class Booster(NamedTuple):
    """Where the two libraries differ."""

    softmax_factor: float | None
    """What its own multiclass objective multiplies p(1 − p) by. None is K/(K − 1)."""
    least_hessian: float
    """That of its own logistic and softmax objectives."""
    least_gain: float
    """It makes no split that gains less."""
    flat_hinge: bool
    """Whether its own hinge objective gives no curvature to rows beyond the margin."""
    farthest_start: float
    """The offset, in typical deviations of the target, that its default rounds can work off."""
    start: str
    """What it calls the scores that training starts from."""


@dataclass(frozen=True)
class Steps:
    """A loss on one training set. Each call overwrites the arrays that the last one returned."""

    loss: fl.Loss
    labels: Array
    weight: Array | None
    booster: Booster
    from_best_start: bool = False
    _arrays: dict[str, Array] = field(default_factory=dict, init=False)

    def __call__(self, scores: Array) -> tuple[Array, Array]:
        scores = in_domain(self.loss, scores, self.labels)
        grad, hess = self._derivatives(scores)
        if self._is_lopsided(grad) and (shift := self._distant_shift(scores)) is not None:
            # Each leaf then steps by the shift, plus what it would from the shifted scores.
            grad, hess = self._derivatives(in_domain(self.loss, scores + shift, self.labels))
            grad -= shift * hess
        if self.loss.is_regression:
            self._clear_thresholds(grad, hess)
        return grad, hess

    def best_start(self, outputs: int, classes: int | None = None) -> Array:
        """The best constant for each of the booster's outputs."""
        best = self.loss.best_constant(self.labels, sample_weight=self.weight, classes=classes)
        return np.diff(best) if np.size(best) > outputs else np.atleast_1d(best)

    def array(self, name: str, like: Array, dtype: Any = None) -> Array:
        """Memory that is kept between rounds, since fresh pages cost more than the loss does."""
        if name not in self._arrays:
            self._arrays[name] = np.empty_like(like, dtype)
        return self._arrays[name]

    def _evaluate(self, method: Callable[..., Any], scores: Array, *outputs: str) -> list[Array]:
        """The derivatives of the summed loss, in the shape of the scores."""
        prediction = per_class(self.loss, scores)
        into = {name: self.array(name, prediction) for name in outputs}
        _, *terms = method(
            prediction, self.labels, sample_weight=self.weight, reduction="sum", **into
        )
        return terms if prediction is scores else [term[:, -1].copy() for term in terms]

    def _derivatives(self, scores: Array) -> tuple[Array, Array]:
        least: Any
        loss, weight = self.loss, self._row_weight(scores)
        rule, factor, least = loss.curvature
        if rule == "constant":
            (grad,) = self._evaluate(loss.value_and_grad, scores, "grad_out")
            if loss.takes == "values":
                grad *= 1 / factor
                factor = 1
            elif self.booster.flat_hinge and loss.has_kinks and loss.class_axis is None:
                return grad, abs(grad)
            hess = self.array("constant", grad)
            hess[...] = factor * weight
            return grad, hess

        grad, hess = self._evaluate(loss.value_grad_hess, scores, "grad_out", "hess_out")
        if rule == "secant":
            self._use_secant(grad, hess, scores)
        elif rule == "unit_step":
            np.maximum(hess, np.abs(grad, out=self.array("scratch", grad)), out=hess)
        elif loss.takes == "logits":
            if loss.class_axis is not None and scores.ndim == 2:
                factor *= self.booster.softmax_factor or scores.shape[1] / (scores.shape[1] - 1)
            least = least or self.booster.least_hessian
        if factor != 1:
            hess *= factor
        if least:
            np.maximum(hess, np.asarray(least, hess.dtype) * weight, out=hess)
        if rule == "hessian" and loss.takes == "log_means":
            _limit_log_steps(grad, hess, self.array("scratch", grad))
        if loss.takes == "values":
            self._count_rows(grad, hess)
        return grad, hess

    def _use_secant(self, grad: Array, hess: Array, scores: Array) -> None:
        """Raises h to |g/r|, with which a row's step is its residual, within two limits."""
        dtype, weight = hess.dtype, self._row_weight(scores)
        distance = np.subtract(
            scores, _by_row(self.labels, scores), out=self.array("scratch", hess)
        )
        np.abs(distance, out=distance)
        if self.weight is not None:  # rows of weight 0 may hold anything
            np.copyto(distance, 0, where=weight == 0)
        median, deviation = self._spread
        far = (4 * deviation).astype(dtype)
        slope = self._gross(grad) / self._total_weight

        # At a kink, the nearest rows would pin any leaf that holds one.
        clipped = np.minimum(distance, far, out=self.array("clipped", hess))
        if self.weight is not None:
            clipped *= weight
        usual = _sum(clipped) / self._total_weight
        share = 0.3 if self.loss.quantile is None else 0.1  # a wider zone would bias a quantile
        near = np.where(usual, share * usual, 1)
        np.minimum(hess, (slope / near).astype(dtype) * weight, out=hess)
        np.maximum(distance, near.astype(dtype), out=distance)
        np.maximum(hess, np.abs(np.divide(grad, distance, out=distance), out=distance), out=hess)

        # A leaf of outliers would leap at them. Steps may grow as the scores leave the median.
        longest = np.abs(np.subtract(scores, median.astype(dtype), out=distance), out=distance)
        longest += far
        np.fmax(hess, np.divide(slope.astype(dtype) * weight, longest, out=longest), out=hess)

    def _count_rows(self, grad: Array, hess: Array) -> None:
        """Makes the mean curvature 1, so that limits on a leaf mean what they do for MSE."""
        total = _sum(hess)
        if not total.all():  # a perfect fit
            hess += (total == 0) * self._row_weight(hess)
        _scale(grad, hess, self._total_weight / np.where(total, total, self._total_weight))

    def _clear_thresholds(self, grad: Array, hess: Array) -> None:
        """A booster's least curvature and gain are absolute, so they stop a small unit."""
        total, factor = self._total_weight, np.ones(())
        if self.loss.takes == "log_means":
            total = np.maximum(_sum(hess), 1e-300)
            factor = np.maximum(np.minimum(self._total_weight, len(hess) ** 0.5 / 2) / total, 1)
        gross = self._gross(grad)
        gain = gross / total * gross  # about that of a leaf for each row
        factor = np.maximum(factor, 100 * self.booster.least_gain / np.where(gain, gain, np.inf))
        if (factor > 1).any():
            _scale(grad, hess, np.minimum(factor, 1e30))

    def _is_lopsided(self, grad: Array) -> bool:
        """Whether most of some output's gradient pulls one way, as it does from a bad start."""
        if self.from_best_start and self.loss.kernel is not None:
            return False
        return bool(np.count_nonzero(2 * abs(_sum(grad)) > self._gross(grad)))

    def _gross(self, grad: Array) -> Array:
        """Σ|g| for each output. The boosters would train on in silence from one that is NaN."""
        gross = fl.mae(grad, 0, reduction="sum") if grad.ndim == 1 else _sum(grad, np.abs)
        if not math.isfinite(gross if grad.ndim == 1 else np.sum(gross)):
            raise self._bad_start("its gradient is not finite")
        return np.asarray(gross)

    def _distant_shift(self, scores: Array) -> Array | None:
        """What takes the scores to the best constant, if the trees' own steps would not do."""
        near: Any
        loss, outputs = self.loss, scores[0].size
        level, near = self._mean(scores), 3 * loss.temperature if loss.takes == "logits" else 1.0
        if loss.takes == "values" and loss.class_axis is None:
            self._refuse_hopeless_offset(level)
            if loss.curvature.rule == "constant":
                return None  # its steps are the residuals already
            shift, near = loss.best_constant(self._sample) - level, 0.5 * self._spread[1]
        else:
            best = self.best_start(outputs, max(outputs, 2) if "labels" in loss.targets else None)
            if loss.takes == "log_means":  # the best constant is the logarithm of a mean
                level = level + np.log(self._mean(np.exp(scores - level)))
            shift = best - level
            if loss.takes == "values":  # μ and log σ
                near = np.array([0.5 * self._spread[1], near])
            elif loss.class_axis is not None and outputs > 1:
                occurs = best > best.max() + ABSENT_LOGIT * loss.temperature
                shift = occurs * (shift - np.median(shift[occurs]))  # only differences matter
        if (abs(shift) <= near).all():
            return None
        shift = np.asarray(shift, scores.dtype)
        here, there = (
            loss(per_class(loss, z), self.labels, sample_weight=self.weight)
            for z in (scores, in_domain(loss, scores + shift, self.labels))
        )
        return shift if there < here else None

    def _refuse_hopeless_offset(self, level: Array) -> None:
        """Each round works off only a part of the distance to the target."""
        median, deviation = self._spread
        offset = np.minimum(abs(level - median), abs(level - self._mean(self.labels)))
        if (offset > self.booster.farthest_start * deviation).any():
            raise self._bad_start(f"the scores are {offset.max():.3g} away from the target")

    def _bad_start(self, problem: str) -> ValueError:
        return ValueError(
            f"{self.loss.name} cannot train, since {problem}; pass loss.best_constant(y) as"
            f" {self.booster.start}, or use this adapter's Regressor or Classifier"
        )

    def _row_weight(self, scores: Array) -> Array | float:
        return 1.0 if self.weight is None else _by_row(self.weight, scores)

    def _mean(self, values: Array) -> Array:
        if self.weight is not None:
            weight = _by_row(self.weight, values)
            values = np.where(weight, values, 0) * weight
        return _sum(values) / self._total_weight

    @cached_property
    def _total_weight(self) -> Array:
        total = np.asarray(len(self.labels)) if self.weight is None else _sum(self.weight)
        return np.where(total, total, 1)

    @cached_property
    def _sample(self) -> Array:
        """Targets from all along the data, drawn in proportion to their weights."""
        places = (np.arange(SAMPLE_ROWS) + 0.5) / SAMPLE_ROWS
        if self.weight is None:
            return self.labels[(places * len(self.labels)).astype(np.intp)]
        reach = np.cumsum(self.weight, dtype=np.float64)
        return self.labels.take(reach.searchsorted(places * reach[-1], "right"), 0, mode="clip")

    @cached_property
    def _spread(self) -> Array:
        """Each target's median, and a typical distance from it that no ties or outliers sway."""
        return np.apply_along_axis(_median_and_deviation, 0, self._sample)


def _median_and_deviation(values: Array) -> Array:
    median = np.sort(values)[len(values) // 2]
    distances = np.sort(abs(values[values != median] - median))
    return np.array([median, distances[len(distances) // 2] if len(distances) else np.inf], float)


def _limit_log_steps(grad: Array, hess: Array, floor: Array) -> None:
    """Newton's step on a logarithm is the ratio of target and mean, and can overshoot by far."""
    np.multiply(grad, -1 / LONGEST_LOG_STEP, out=floor)
    np.maximum(hess, floor, out=hess)
    # A few targets far below the mean are mere noise, but enough of them could fill a leaf.
    floor *= -1 / 3
    if np.count_nonzero(floor > hess) >= LEAF_ROWS:
        np.maximum(hess, np.multiply(floor, 3, out=floor), out=hess)


def _by_row(values: Array, scores: Array) -> Array:
    return values[:, None] if values.ndim < scores.ndim else values


def _scale(grad: Array, hess: Array, factor: Array) -> None:
    factor = np.asarray(factor, grad.dtype)
    grad *= factor
    hess *= factor


def _sum(values: Array, function: Callable[[Array], Array] = np.asarray) -> Array:
    """Of each column. NumPy's own sum is slow across short rows, and adds them up in float32."""
    if values.ndim == 1:
        return np.asarray(np.einsum("i->", function(values)), np.float64)
    rows = max(BLOCK // values.shape[1], 1)
    ones, total = np.ones(min(rows, len(values)), values.dtype), np.zeros(values.shape[1])
    for start in range(0, len(values), rows):
        block = function(values[start : start + rows])
        total += ones[: len(block)] @ block
    return total
