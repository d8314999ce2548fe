"""What a booster is asked to learn."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

import fusedloss as fl
from fusedloss._arrays import as_array, as_numbers
from fusedloss.integrations._boosting.hooks import Metric, Objective
from fusedloss.integrations._boosting.scores import in_domain, per_class
from fusedloss.integrations._boosting.steps import Array, Steps


@dataclasses.dataclass(frozen=True)
class Task:
    """A loss, and the target that it is trained on."""

    loss: fl.Loss
    labels: Array
    outputs: int
    """The scores that the booster has for a row."""
    classes: int | None = None
    weight: Array | None = None

    def weighted(self, weight: Any) -> Self:
        """With each row's weight multiplied by this one."""
        if weight is None:
            return self
        weight = as_numbers(as_array(weight, "sample_weight")).astype(np.float64)
        if weight.shape not in ((), self.labels.shape[:1]):
            raise ValueError(
                f"sample_weight has shape {weight.shape}, but y has {self.labels.shape}"
            )
        weight = weight * (np.ones(len(self.labels)) if self.weight is None else self.weight)
        return dataclasses.replace(self, weight=weight)

    def with_class_weights(self, negative: float, positive: float) -> Self:
        """As in the boosters, these apply to yes-or-no targets alone."""
        is_binary = self.loss.takes in ("logits", "margins") and (self.classes or 2) == 2
        if not is_binary or negative == positive == 1:
            return self
        weight = np.where(self.labels == 1, float(positive), float(negative))
        if self.weight is not None:
            weight = (weight.T * self.weight).T
        return dataclasses.replace(self, weight=weight)

    def weight_for_quantile(self) -> Array | None:
        """With these, a booster's own quantile objective is this loss, whose slope may vary."""
        if self.loss.columns:
            return self.weight
        above = self.labels + abs(self.labels) + 1
        _, slope = self.loss.value_and_grad(above, self.labels, reduction="sum")
        return self.weight if np.ptp(slope) == 0 else self.weighted(slope / slope.mean()).weight

    def start(self, hook: type[Objective]) -> Array:
        if self.weight is not None and not self.weight.any():
            raise ValueError("the sample weights must hold at least one non-zero number")
        steps = Steps(self.loss, self.labels, self.weight, hook.booster)
        return steps.best_start(self.outputs, self.classes)

    def objective(self, hook: type[Objective], *, from_best_start: bool) -> Callable[..., Any]:
        """It works in float32, in which both boosters hold labels, weights and gradients."""
        weight = None if self.weight is None else self.weight.astype(np.float32)
        labels = self.labels.astype(np.float32, copy=False)
        steps = Steps(self.loss, labels, weight, hook.booster, from_best_start)

        # A function, since LightGBM deep-copies other objects.
        def objective(labels: Array, scores: Array, sample_weight: Any = None) -> Any:
            if scores.dtype != np.float32:
                np.copyto(single := steps.array("scores", scores, np.float32), scores)
                scores = single
            return steps(scores)

        return objective

    def predictions(self, scores: Array) -> Array:
        """What a built-in objective would hand a metric."""
        if self.loss.is_regression:
            return self.loss.inverse_link(in_domain(self.loss, scores, self.labels))
        loss = self.loss
        if loss.takes == "margins":
            loss = fl.Logistic() if loss.class_axis is None else fl.SoftmaxCrossEntropy()
        probabilities = loss.inverse_link(per_class(loss, scores))
        return probabilities if probabilities.ndim == scores.ndim else probabilities[:, -1]

    def for_metric(self, metric: Any, scores: Array) -> Array:
        """Raw scores for a metric of ours that asks for them, and predictions for any other."""
        is_raw = isinstance(metric, Metric) and (metric.raw_score or metric.loss.takes == "margins")
        return scores if is_raw else self.predictions(scores)
