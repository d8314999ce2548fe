"""scikit-learn: any loss as a scorer for model selection."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import UNUSED

import fusedloss as fl
from fusedloss._arrays import as_array, as_numbers
from fusedloss.integrations._labels import positions
from fusedloss.integrations._responses import class_scores, predictions
from fusedloss.losses.checks import check_tabular_loss

__all__ = ["scorer"]

_FOR_MORE_CLASSES = {
    "logits": "SoftmaxCrossEntropy or SoftmaxFocal",
    "margins": "MulticlassHinge",
    "probabilities": "LogLoss or Brier",
}


class Scorer(BaseEstimator):
    """What `scorer` returns. The base class brings `set_score_request`, for metadata routing."""

    __metadata_request__score: ClassVar = {"estimator": UNUSED}

    def __init__(self, loss: fl.Loss) -> None:
        self.loss = loss

    def score(
        self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        loss = self.loss
        if loss.is_regression:
            return -loss(predictions(loss, estimator, X, y), y, sample_weight=sample_weight)
        return -_classification_loss(loss, estimator, X, y, sample_weight)

    __call__ = score

    def _accept_sample_weight(self) -> bool:
        # A search over several metrics asks each scorer this before it passes weights.
        return True


def scorer(loss: fl.Loss) -> Scorer:
    """The negated mean loss, for `scoring=` in `GridSearchCV`, `cross_validate` and the like.

    A regression loss reads `predict`, a hinge `decision_function`, and the others
    `predict_proba`. A loss on logits uses `decision_function` where that is the logit, or where
    there are no probabilities. Labels are the estimator's own: per-class options follow the
    order of `classes_`, and a binary loss takes `classes_[1]` as positive.

    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = [[0], [0]], ["cat", "dog"]
    >>> scorer(fl.Brier())(DummyClassifier().fit(X, y), X, y)
    -0.5
    """
    check_tabular_loss(loss)
    if "scores" in loss.targets:
        raise ValueError(
            f"{type(loss).__name__} needs a teacher's logits, not labels: use SoftmaxCrossEntropy"
        )
    return Scorer(loss)


def _classification_loss(loss: fl.Loss, estimator: Any, X: Any, y: ArrayLike, weight: Any) -> float:
    name = type(loss).__name__
    if not hasattr(estimator, "classes_"):
        raise TypeError(f"{name} scores a fitted classifier, but {estimator!r} has no classes_")
    labels, classes = column_or_1d(y), np.asarray(estimator.classes_)
    binary = loss.class_axis is None
    if len(classes) < 2:
        raise ValueError(
            f"{name} needs two classes, but the estimator has {len(classes)}: stratify the splits."
            " RidgeClassifierCV hides two-class labels from a scorer unless it is given a cv, such"
            " as cv=5"
        )
    if binary and len(classes) != 2:
        raise ValueError(
            f"{name} is a binary loss, but the estimator has {len(classes)} classes: "
            f"use {_FOR_MORE_CLASSES[loss.takes]}"
        )
    if weight is not None:
        weight = column_or_1d(np.atleast_1d(as_numbers(as_array(weight, "sample_weight"))))
        if len(weight) != len(labels):
            raise ValueError(f"sample_weight has {len(weight)} entries, but y has {len(labels)}")
    if loss.ignore_index is not None:
        # It names one of the estimator's labels, not a column.
        weight = np.where(labels == loss.ignore_index, 0, 1 if weight is None else weight)
        loss = replace(loss, ignore_index=None)

    scores = class_scores(loss, estimator, X)
    if scores.shape[1:] != classes.shape:
        raise ValueError(
            f"{name} needs a score for each of {len(classes)} classes, "
            f"but the estimator's have shape {scores.shape}"
        )
    if binary:
        scores = scores[:, 1] if loss.takes == "probabilities" else scores[:, 1] - scores[:, 0]
    return float(loss(scores, positions(labels, classes, weight), sample_weight=weight))
