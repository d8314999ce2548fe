"""Objectives and metrics, as the boosters call them."""

import dataclasses
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

import fusedloss as fl
from fusedloss._errors import flag
from fusedloss.integrations._boosting.scores import in_domain, is_one_score_for_classes, per_class
from fusedloss.integrations._boosting.steps import Array, Booster, Steps
from fusedloss.losses.checks import check_tabular_loss, check_takes_raw_scores

_NOT_SHOWN = ("axis", "function", "takes")


@dataclass(frozen=True)
class Hook:
    """A loss that a booster calls. An object, so that estimators pickle."""

    loss: fl.Loss

    @cached_property
    def __name__(self) -> str:
        return display_name(self.loss)

    def _read(self, data: Any) -> tuple[Array, Array | None]:
        """The labels and weights of the booster's own data set."""
        return data.get_label(), data.get_weight()

    def _unpack(self, first: Array, second: Any, weight: Array | None) -> tuple[Array, Array, Any]:
        """Scores, labels and weights, from either of the ways in which a booster calls."""
        if is_native(second):
            scores, (labels, weight) = first, self._read(second)
        else:
            labels, scores = first, second
        if is_one_score_for_classes(self.loss, scores) and (is_native(second) or labels.max() > 1):
            raise ValueError(
                f"{type(self.loss).__name__} needs a score for each class, but the booster gives"
                " one a row: set num_class, or use this adapter's Classifier"
            )
        if labels.size == scores.size:  # several targets a row may come flattened
            labels = labels.reshape(scores.shape)
        return scores, labels, weight if weight is not None and len(weight) else None


class Objective(Hook):
    """Each row's weighted gradient, and a curvature with which trees train well."""

    booster: ClassVar[Booster]
    raw_option: ClassVar[str]
    """The argument with which the booster's `predict` gives raw scores."""

    def __init__(self, loss: fl.Loss) -> None:
        check_tabular_loss(loss)
        check_takes_raw_scores(loss, "a booster")
        super().__init__(loss)

    # LightGBM counts these parameters, and XGBoost looks for the third by name.
    def __call__(
        self, first: Array, second: Any, sample_weight: Array | None = None
    ) -> tuple[Array, Array]:
        scores, labels, weight = self._unpack(first, second, sample_weight)
        return Steps(self.loss, labels, weight, self.booster)(scores)


@dataclass(frozen=True)
class Metric(Hook):
    """The weighted mean of a loss."""

    raw_score: bool | None = True

    def __post_init__(self) -> None:
        check_tabular_loss(self.loss)
        if self.raw_score is None and self.loss.takes in ("logits", "log_means"):
            raise TypeError(
                f"metric must be told what it is handed, since {self.loss.name} has a link: pass"
                " raw_score=True for raw scores, as under a custom objective, or raw_score=False"
                " for the predictions of a built-in one, such as binary or Poisson"
            )
        if self.raw_score is None or flag("raw_score", self.raw_score):
            check_takes_raw_scores(self.loss, "a booster")

    def mean(self, first: Array, second: Any, weight: Array | None) -> float:
        scores, labels, weight = self._unpack(first, second, weight)
        if not self.raw_score and self.loss.takes in ("logits", "log_means"):
            scores = _link(self.loss, scores)
        elif self.loss.takes == "probabilities" and is_one_score_for_classes(self.loss, scores):
            scores = np.stack([1 - scores, scores], axis=1)
        scores = per_class(self.loss, in_domain(self.loss, scores, labels))
        return self.loss(scores, labels, sample_weight=weight)


def is_native(second_argument: object) -> bool:
    """`train` passes (scores, data set); the estimators pass (labels, scores, weights)."""
    return not isinstance(second_argument, np.ndarray)


def display_name(loss: fl.Loss) -> str:
    """The loss's name, and the options that differ from their defaults, as in pinball_0.1."""
    options = [each for each in dataclasses.fields(loss) if each.name not in _NOT_SHOWN]
    words = [loss.name]
    for field in options:
        value = getattr(loss, field.name)
        if value is True:
            words.append(field.name)
        elif np.ndim(value) or value != field.default:
            words += [field.name] * (len(options) > 1)
            words += [repr(x).removesuffix(".0") for x in np.ravel(value).tolist()]
    return re.sub(r"[\s:]", "_", "_".join(words))  # XGBoost splits its log at these


def _link(loss: fl.Loss, predictions: Array) -> Array:
    """The raw scores behind a built-in objective's predictions, which may have reached 0 or 1."""
    low, high = predictions.min(), predictions.max()
    if low < 0 or (high > 1 and loss.takes == "logits"):
        raise ValueError(
            f"the metric {loss.name} has raw_score=False, but was handed values from {low} to"
            f" {high}; under a custom objective, pass raw_score=True"
        )
    limits = np.finfo(predictions.dtype)
    scores = np.log(np.maximum(predictions, limits.tiny), dtype=np.float64)
    if loss.takes == "logits" and (loss.class_axis is None or predictions.ndim == 1):
        scores -= np.log(np.maximum(1 - predictions.astype(np.float64), limits.epsneg / 2))
    return scores
