"""Reads from a fitted scikit-learn estimator what a loss takes as its prediction."""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

import fusedloss as fl
from fusedloss.integrations._boosting.hooks import Objective
from fusedloss.integrations._boosting.scores import in_domain

Array = NDArray[Any]


def predictions(loss: fl.Loss, estimator: Any, X: Any, y: ArrayLike) -> Array:
    """A regressor's values, log means, or means and log standard deviations."""
    if loss.class_axis is not None:
        mean, std = estimator.predict(X, return_std=True)
        return np.stack([mean, _log(std, "predict")], axis=-1)
    values = estimator.predict(X)
    if loss.columns == 1:
        values = np.reshape(values, (-1, 1))
    if trained_on := _regressors_loss(estimator):  # then `predict` has given raw scores
        values = in_domain(trained_on, values, np.asarray(y))
        if trained_on.takes == loss.takes:
            return values if trained_on.class_axis is None else values[:, 0]
        values = trained_on.inverse_link(values)
    return values if loss.takes == "values" else _log(values, "predict")


def class_scores(loss: fl.Loss, estimator: Any, X: Any) -> Array:
    """A classifier's logits, margins or probabilities, with a column for each class."""
    model, X = _last_step(estimator, X)
    if isinstance(objective := getattr(model, "objective", None), Objective):
        model = _StockBooster(model, objective)
    if loss.takes == "probabilities":
        return np.asarray(model.predict_proba(X))
    if loss.takes == "margins" or not hasattr(model, "predict_proba"):
        return _margins(model, X)
    return _logits(loss, model, X)


class _StockBooster:
    """A booster's own classifier under our objective, of whose link it knows nothing."""

    def __init__(self, model: Any, objective: Objective) -> None:
        self.model, self.objective = model, objective

    def decision_function(self, X: Any) -> Array:
        return self.model.predict(X, **{self.objective.raw_option: True})

    @property
    def predict_proba(self) -> Any:
        loss = self.objective.loss
        if loss.takes != "logits":
            raise AttributeError(f"a model trained on {loss!r} has no predict_proba")
        over_classes = fl.SoftmaxCrossEntropy() if loss.class_axis is None else loss
        return lambda X: over_classes.inverse_link(_margins(self, X))


def _regressors_loss(estimator: Any) -> fl.Loss | None:
    """That of our objective, in a booster's own regressor or in what wraps one."""
    while estimator is not None:
        if isinstance(objective := getattr(estimator, "objective", None), Objective):
            return objective.loss
        if isinstance(estimator, Pipeline):
            estimator = estimator[-1]
        else:
            inner = ("best_estimator_", "final_estimator_", "estimator")
            estimator = next((getattr(estimator, x) for x in inner if hasattr(estimator, x)), None)
    return None


def _last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model inside any pipelines and searches, and the features that it is handed."""
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return estimator, X


def _margins(model: Any, X: Any) -> Array:
    if vars(model).get("decision_function_shape") == "ovo":  # a column for each pair of classes
        model = copy(model)
        model.decision_function_shape = "ovr"
    margins = np.asarray(model.decision_function(X))
    if margins.ndim == 1:
        return np.stack([np.zeros_like(margins), margins], axis=1)
    if _wraps_pairwise_model(model):
        agreement = np.mean(model.classes_.take(margins.argmax(1), mode="clip") == model.predict(X))
        if agreement < 0.9:
            raise ValueError(
                "the estimator's margins are for pairs of classes; give the model inside it"
                " decision_function_shape='ovr'"
            )
    return margins


def _wraps_pairwise_model(model: Any) -> bool:
    inner: Any = getattr(model, "estimator", None) or getattr(model, "final_estimator", None)
    params = inner.get_params() if hasattr(inner, "get_params") else {}
    return any(x == "ovo" for name, x in params.items() if name.endswith("decision_function_shape"))


def _logits(loss: fl.Loss, model: Any, X: Any) -> Array:
    """The margins where they prove to be the logits, and otherwise the log probabilities."""
    probabilities = np.asarray(model.predict_proba(X))
    if callable(getattr(model, "objective", None)) and hasattr(model, "booster_"):
        # Under a custom objective, LightGBM gives raw scores in their place.
        return probabilities if probabilities.ndim == 2 else np.c_[0 * probabilities, probabilities]
    # Small probabilities have lost digits, and a temperature or a cap must not be applied twice.
    is_plain = loss.temperature == 1 and loss.softcap is None
    if (probabilities.min() < 1e-4 or not is_plain) and hasattr(model, "decision_function"):
        margins = _margins(model, X)
        if margins.shape == probabilities.shape:
            links: list[Any] = [fl.softmax] if is_plain else [fl.softmax, loss.inverse_link]
            if any(abs(link(margins) - probabilities).max() < 1e-6 for link in links):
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
