"""scikit-learn: any loss as a scorer for model selection."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import UNUSED

import fusedloss as fl
from fusedloss._arrays import as_array, as_numbers
from fusedloss.losses import ClassLoss
from fusedloss.losses.checks import check_tabular_loss

__all__ = ["scorer"]

Array = NDArray[Any]


class Scorer(BaseEstimator):
    """What `scorer` returns. The base class brings `set_score_request`, for metadata routing."""

    __metadata_request__score: ClassVar = {"estimator": UNUSED}

    def __init__(self, loss: fl.Loss) -> None:
        self.loss = loss

    def score(
        self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        loss = self.loss
        if loss.takes == "values":
            return -loss(estimator.predict(X), y, sample_weight=sample_weight)
        if loss.takes == "log_means":
            return -loss(_log(estimator.predict(X), "predict"), y, sample_weight=sample_weight)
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
    if isinstance(loss, fl.SoftmaxKL):
        raise ValueError("SoftmaxKL needs a teacher's logits, not labels: use SoftmaxCrossEntropy")
    return Scorer(loss)


def _classification_loss(loss: Any, estimator: Any, X: Any, y: ArrayLike, weight: Any) -> float:
    name = type(loss).__name__
    if not hasattr(estimator, "classes_"):
        raise TypeError(f"{name} scores a fitted classifier, but {estimator!r} has no classes_")
    labels, classes = column_or_1d(y), np.asarray(estimator.classes_)
    binary = not isinstance(loss, ClassLoss)
    if binary and len(classes) != 2:
        raise ValueError(
            f"{name} is a binary loss, but the estimator has {len(classes)} classes: "
            "use SoftmaxCrossEntropy, SoftmaxFocal, MulticlassHinge, LogLoss or Brier"
        )
    if weight is not None:
        weight = column_or_1d(np.atleast_1d(as_numbers(as_array(weight, "sample_weight"))))
        if len(weight) != len(labels):
            raise ValueError(f"sample_weight has {len(weight)} entries, but y has {len(labels)}")
    if getattr(loss, "ignore_index", None) is not None:
        # It names one of the estimator's labels, not a column.
        weight = np.where(labels == loss.ignore_index, 0, 1 if weight is None else weight)
        loss = replace(loss, ignore_index=None)

    read = {"logits": _logits, "margins": _margins, "probabilities": _probabilities}[loss.takes]
    scores = read(estimator, X)
    if scores.shape[1:] != classes.shape:
        raise ValueError(
            f"{name} needs a score for each of {len(classes)} classes, "
            f"but the estimator's have shape {scores.shape}"
        )
    if binary:
        scores = scores[:, 1] if loss.takes == "probabilities" else scores[:, 1] - scores[:, 0]
    return float(loss(scores, _columns(labels, classes, weight), sample_weight=weight))


def _columns(labels: Array, classes: Array, weight: Array | None) -> Array:
    """The position of each label in `classes`, which need not be sorted."""
    if "O" in (labels.dtype.kind, classes.dtype.kind):  # text and missing values have no order
        column_of = {label: column for column, label in enumerate(classes.tolist())}
        columns: Array = np.array([column_of.get(label, -1) for label in labels.tolist()])
        unknown = columns < 0
    else:
        order = np.argsort(classes)
        columns = order.take(np.searchsorted(classes[order], labels), mode="clip")
        unknown = classes[columns] != labels
    if weight is not None:
        unknown &= weight != 0
    if unknown.any():
        row = int(unknown.argmax())
        raise ValueError(
            f"y[{row}] is {labels.item(row)!r}, which is not among the estimator's classes "
            f"{classes}: stratify the splits, so that every class is seen in training"
        )
    return columns


def _probabilities(estimator: Any, X: Any) -> Array:
    return np.asarray(estimator.predict_proba(X))


def _margins(estimator: Any, X: Any) -> Array:
    return _per_class(np.asarray(estimator.decision_function(X)))


def _per_class(margins: Array) -> Array:
    return np.stack([np.zeros_like(margins), margins], axis=1) if margins.ndim == 1 else margins


def _logits(estimator: Any, X: Any) -> Array:
    if not hasattr(estimator, "predict_proba"):
        return _margins(estimator, X)
    probabilities = _probabilities(estimator, X)
    # Small probabilities have lost digits, or are 0. The margins have them all, but only in some
    # models are they the logits.
    lossy = probabilities.ndim == 1 or probabilities.min() < 1e-4
    if lossy and hasattr(estimator, "decision_function"):
        margins = _margins(estimator, X)
        if np.array_equal(margins, _per_class(probabilities)):
            return margins  # LightGBM under a custom objective gives raw scores for both
        same_shape = margins.shape == probabilities.shape
        if same_shape and np.abs(fl.softmax(margins) - probabilities).max() < 1e-6:
            return margins
    return _log(probabilities, "predict_proba")


def _log(response: ArrayLike, method: str) -> Array:
    values = np.asarray(response)
    if values.min() < 0:
        raise ValueError(
            f"this loss needs the logarithm of what {method} returns, but that holds {values.min()}"
        )
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values))
