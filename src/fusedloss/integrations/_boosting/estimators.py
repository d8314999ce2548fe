"""What makes a booster's scikit-learn estimator train on a loss, whichever the booster is."""

import dataclasses
import inspect
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target

import fusedloss as fl
from fusedloss.integrations._boosting.hooks import Objective
from fusedloss.integrations._boosting.scores import in_domain, per_class
from fusedloss.integrations._boosting.steps import Array
from fusedloss.integrations._boosting.task import Task
from fusedloss.integrations._labels import positions
from fusedloss.losses.checks import check_tabular_loss, check_takes_raw_scores


def fit_like(stock_fit: Callable[..., Any]) -> Callable[..., Any]:
    """A `fit` with the booster's own signature, which scikit-learn reads to route its arguments."""

    @wraps(stock_fit)
    def fit(self: Any, *arguments: Any, **keywords: Any) -> Any:
        named = inspect.signature(stock_fit).bind(self, *arguments, **keywords).arguments
        self._fit(**{name: value for name, value in named.items() if name != "self"})
        return self

    return fit


class LossEstimator:
    """The `loss` parameter. A stock estimator does the training, and its state is adopted."""

    loss: Any
    _stock: ClassVar[Any]
    """The booster's own class."""
    _hook: ClassVar[type[Objective]]
    _objective_names: ClassVar[tuple[str, ...]] = ("objective",)
    _takes_several_targets: ClassVar[bool]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = self._booster_params() | {"loss": self.loss}
        if deep and isinstance(self.loss, fl.Loss):
            names = (field.name for field in dataclasses.fields(self.loss))
            params |= {f"loss__{name}": getattr(self.loss, name) for name in names}
        return params

    def set_params(self, **params: Any) -> Self:
        """As the booster's own. `loss__gamma` and the like replace the immutable loss."""
        self._refuse_objective(params)
        loss = params.pop("loss", self.loss)
        names = [name for name in params if name.startswith("loss__")]
        if options := {name.removeprefix("loss__"): params.pop(name) for name in names}:
            if not isinstance(loss, fl.Loss):
                raise ValueError(f"{names[0]} needs a loss to change, but loss is {loss!r}")
            if unknown := options.keys() - {field.name for field in dataclasses.fields(loss)}:
                raise ValueError(f"{loss!r} has no option {unknown.pop()!r}")
            changed = dataclasses.replace(loss, **options)
            loss = loss if changed == loss else changed
        self.loss = loss
        self._stock.set_params(self, **params)
        return self

    def _refuse_objective(self, params: dict[str, Any]) -> None:
        for name in self._objective_names:
            if params.pop(name, None) is not None:
                raise ValueError(
                    f"{name} cannot be set, since the loss is the objective; pass loss=, or use"
                    f" {self._stock.__name__}"
                )

    def _as_stock(self) -> Any:
        """A shallow copy that knows nothing of `loss`, which is a word that LightGBM has taken."""
        stock = copy(self)
        stock.__class__ = self._stock
        return stock

    def _booster_params(self) -> dict[str, Any]:
        params: dict[str, Any] = self._as_stock().get_params()
        del params["objective"]
        return params

    def _raw_scores(self, X: Any, **options: Any) -> Array:
        raise NotImplementedError

    def _asks_for_raw_output(self, options: dict[str, Any]) -> bool:
        return any(map(options.get, (self._hook.raw_option, "pred_leaf", "pred_contrib")))

    def _learn_target(self, X: Any, y: Any) -> Task:
        """Checks the loss and the training target."""
        raise NotImplementedError

    def _encode(self, y: Any) -> Array:
        """Any target, as the numbers that the loss takes."""
        raise NotImplementedError

    def _as_target(self, y: Any, dtype: Any) -> Array:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        target = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        if target.ndim == 1 or target.shape[1] == 1:
            return column_or_1d(target, warn=not self._takes_several_targets)
        if not self._takes_several_targets:
            raise ValueError(
                f"y should be a 1d array, but its shape is {target.shape}; for several outputs,"
                " use XGBoost or scikit-learn's MultiOutputRegressor"
            )
        return target


class LossRegressor(LossEstimator):
    def predict(self, X: Any, *, return_std: bool = False, **options: Any) -> Any:
        """Predictions in the target's unit. `options` are those of the booster's own `predict`.

        With a loss that learns a spread, `return_std=True` gives the means and standard deviations.
        """
        scores = self._raw_scores(X, **options)
        if self._asks_for_raw_output(options):
            return scores
        if self.loss.class_axis is not None:  # μ and log σ
            return (scores[:, 0], np.exp(scores[:, 1])) if return_std else scores[:, 0]
        if return_std:
            raise ValueError(f"return_std needs a loss such as GaussianNLL, not {self.loss!r}")
        return self.loss.inverse_link(in_domain(self.loss, scores, getattr(self, "_lowest", 0)))

    def _learn_target(self, X: Any, y: Any) -> Task:
        loss = self.loss
        check_tabular_loss(loss)
        check_takes_raw_scores(loss, "a booster")
        if "values" not in loss.targets or loss.takes == "margins":
            raise ValueError(f"{loss!r} is no regression loss; for labels, use Classifier")
        labels = self._encode(y)
        check_consistent_length(X, labels)
        outputs = loss.columns or labels[0].size
        if outputs > 1 and not self._takes_several_targets:
            raise ValueError(
                f"{loss!r} has {outputs} outputs, but a LightGBM regressor has one; use"
                " fusedloss.integrations.xgboost.Regressor"
            )
        self._lowest = labels.min()
        return Task(loss, labels, outputs)

    def _encode(self, y: Any) -> Array:
        return self._as_target(y, np.float64)


def _has_probabilities(classifier: "LossClassifier") -> bool:
    return getattr(classifier.loss, "takes", None) != "margins"


class LossClassifier(LossEstimator):
    _classes: Any
    classes_: Any

    def decision_function(self, X: Any, **options: Any) -> Array:
        """The raw scores: a column for each class, or for two classes the second one's alone."""
        return self._raw_scores(X, **options)

    def predict(self, X: Any, **options: Any) -> Array:
        """The likeliest labels. `options` are those of the booster's own `predict`."""
        scores = self._raw_scores(X, **options)
        if self._asks_for_raw_output(options):
            return scores
        columns = scores.argmax(axis=1) if len(self.classes_) > 2 else (scores > 0).astype(np.intp)
        return self.classes_[columns]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, **options: Any) -> Array:
        """The loss's `inverse_link` of the raw scores, with a column for each class or label."""
        scores = self._raw_scores(X, **options)
        if self._asks_for_raw_output(options):
            return scores
        loss = self._loss_for(len(self.classes_))
        if loss.class_axis is None and scores.ndim == 1:
            scores = np.stack([-scores, scores], axis=1)
        return loss.inverse_link(per_class(loss, scores))

    def _loss_for(self, classes: int) -> fl.Loss:
        if self.loss is None:
            return fl.Logistic() if classes == 2 else fl.SoftmaxCrossEntropy()
        return self.loss

    def _learn_target(self, X: Any, y: Any) -> Task:
        labels = self._as_target(y, None)
        check_classification_targets(labels)
        check_consistent_length(X, labels)
        if labels.ndim == 2 and type_of_target(labels) != "multilabel-indicator":
            raise ValueError(f"y has shape {labels.shape}, so each column must hold 0 or 1")
        classes = np.unique(labels)
        if len(classes) < 2:
            raise ValueError(f"y has one class, {classes[0]!r}, but a classifier needs two or more")
        loss = self._loss_for(len(classes))
        _check_classification_loss(loss, classes, labels.ndim == 2)
        if loss.ignore_index is not None:  # it names a label, and the booster has positions
            loss = dataclasses.replace(loss, ignore_index=None)
        self._classes = classes
        outputs = len(classes) if len(classes) > 2 else labels[0].size if labels.ndim == 2 else 1
        return Task(loss, self._positions(labels), outputs, len(classes))

    def _encode(self, y: Any) -> Array:
        return self._positions(self._as_target(y, None))

    def _positions(self, labels: Array) -> Array:
        return positions(labels.ravel(), self._classes).reshape(labels.shape).astype(np.float32)


def _check_classification_loss(loss: fl.Loss, classes: Array, is_multilabel: bool) -> None:
    check_tabular_loss(loss)
    check_takes_raw_scores(loss, "a booster")
    if loss.takes not in ("logits", "margins") or "scores" in loss.targets:
        raise ValueError(
            f"Classifier needs a loss on logits or margins against labels, not {loss!r}; for"
            " numbers, use Regressor"
        )
    if loss.class_axis is None and len(classes) > 2:
        raise ValueError(
            f"{loss!r} is a binary loss, but y has {len(classes)} classes; use"
            " SoftmaxCrossEntropy, SoftmaxFocal or MulticlassHinge"
        )
    if loss.class_axis is not None and is_multilabel:
        raise ValueError(f"y has several labels a row, so it needs a binary loss, not {loss!r}")
    if loss.ignore_index is not None and loss.ignore_index in classes.tolist():
        raise ValueError(
            f"y holds ignore_index, {loss.ignore_index}; leave those rows out of X and y"
        )
