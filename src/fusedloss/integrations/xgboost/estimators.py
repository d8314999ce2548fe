"""XGBoost's estimators, trained on a loss."""

import json
from typing import Any

import numpy as np
import xgboost

import fusedloss as fl
from fusedloss.integrations._boosting.estimators import (
    LossClassifier,
    LossEstimator,
    LossRegressor,
    fit_like,
)
from fusedloss.integrations._boosting.steps import Array
from fusedloss.integrations._boosting.task import Task
from fusedloss.integrations.xgboost import XGBoostMetric, XGBoostObjective

Params = dict[str, Any]


class _XGBoostEstimator(LossEstimator):
    _hook = XGBoostObjective
    _takes_several_targets = True
    objective: Any
    base_score: Any
    _classes: Any

    def get_xgb_params(self) -> Params:
        return self._as_stock().get_xgb_params()

    def load_model(self, fname: Any) -> None:
        """Loads what `save_model` wrote. That holds no loss, so ours must have the same link."""
        saved = json.loads(xgboost.Booster(model_file=fname).attr("fusedloss") or "{}")
        if not saved:
            raise ValueError(f"that model was not trained on a loss; use {self._stock.__name__}")
        if saved["link"] != _link(self.loss or fl.Logistic()):
            raise ValueError(f"that model was trained on {saved['loss']}, so pass it as the loss")
        start = self.base_score
        self._stock.load_model(self, fname)
        self.objective, self.base_score = None, start
        self._classes, self._lowest = np.array(saved["classes"]), saved["lowest"]

    def _description(self, task: Task) -> str:
        """What a saved model needs besides its trees."""
        return json.dumps(
            {
                "loss": repr(task.loss),
                "link": _link(task.loss),
                "classes": self._classes.tolist() if task.classes else [],
                "lowest": float(task.labels.min()),
            },
            default=str,
        )

    def _raw_scores(self, X: Any, **options: Any) -> Any:
        model: Any = self
        return xgboost.XGBModel.predict(model, X, **options | {"output_margin": True})

    def _fit(self, X: Any, y: Any, sample_weight: Any = None, **arguments: Any) -> None:
        params, task = self._booster_params(), self._learn_target(X, y).weighted(sample_weight)
        labels, own_objective = task.labels, _quantile_objective(task)
        arguments["sample_weight"] = task.weight_for_quantile() if own_objective else task.weight
        if arguments.get("eval_set"):
            arguments["eval_set"] = [
                (rows, labels if target is y else self._encode(target))
                for rows, target in arguments["eval_set"]
            ]
        positive_weight = params.pop("scale_pos_weight")
        task = task.with_class_weights(1, 1 if positive_weight is None else positive_weight)

        if task.loss.class_axis is not None and not task.classes:
            params |= _gentler_defaults(params)

        settings = own_objective or _same_link(task)
        needs_start = params["base_score"] is None and arguments.get("xgb_model") is None
        if needs_start and arguments.get("base_margin") is not None:
            settings["base_score"], needs_start = _as_base_score(np.zeros(1), settings), False
        if own_objective:
            objective = settings["objective"]
        else:
            objective = task.objective(XGBoostObjective, from_best_start=needs_start)
            if needs_start:
                settings["base_score"] = _as_base_score(task.start(XGBoostObjective), settings)
        params = _with_metrics(params, task)
        params["callbacks"].insert(0, _Settings(settings, self._description(task)))

        stock = xgboost.XGBRegressor(objective=objective, **params).fit(X, labels, **arguments)

        self._Booster = stock.get_booster()
        vars(self).pop("evals_result_", None)
        if hasattr(stock, "evals_result_"):
            self.evals_result_ = stock.evals_result_
        if task.classes:
            self.n_classes_ = task.classes


class Regressor(LossRegressor, _XGBoostEstimator, xgboost.XGBRegressor):
    """`XGBRegressor`, with its parameters and `fit` arguments, trained on `loss`.

    >>> X, counts = np.arange(100.0)[:, None], np.repeat([100, 300], 50)
    >>> Regressor(fl.Tweedie(power=1), n_jobs=1).fit(X, counts).predict(X[[0, -1]]).round().tolist()
    [100.0, 300.0]
    """

    _stock = xgboost.XGBRegressor
    fit = fit_like(_stock.fit)

    def __init__(self, loss: fl.Loss = fl.MSE(), **params: Any) -> None:  # noqa: B008
        self.loss = loss
        self._refuse_objective(params)
        super().__init__(objective=None, **params)


class Classifier(LossClassifier, _XGBoostEstimator, xgboost.XGBClassifier):
    """`XGBClassifier`, with its parameters and `fit` arguments, trained on `loss`.

    None means `Logistic` for two classes or several labels a row, and `SoftmaxCrossEntropy` for
    more classes.

    >>> X, pets = np.arange(100.0)[:, None], np.repeat(["cat", "dog"], 50)
    >>> Classifier(fl.SigmoidFocal(), n_jobs=1).fit(X, pets).predict(X[[0, -1]]).tolist()
    ['cat', 'dog']
    """

    _stock = xgboost.XGBClassifier
    fit = fit_like(_stock.fit)

    def __init__(self, loss: fl.Loss | None = None, **params: Any) -> None:
        self.loss = loss
        self._refuse_objective(params)
        super().__init__(objective=None, **params)

    @property
    def classes_(self) -> Array:
        return self._classes


def _link(loss: fl.Loss) -> list[Any]:
    """All that decides how raw scores become predictions."""
    has_spread = loss.is_regression and loss.class_axis is not None
    return [loss.takes, has_spread, loss.temperature, loss.softcap]


def _quantile_objective(task: Task) -> Params:
    """XGBoost's own objective for quantiles, which refits each leaf to them."""
    quantiles = np.ravel(0 if task.loss.quantile is None else task.loss.quantile)
    if task.labels.ndim > 1 or not ((quantiles > 0) & (quantiles < 1)).all():
        return {}
    if quantiles.tolist() == [0.5]:
        return {"objective": "reg:absoluteerror"}
    return {"objective": "reg:quantileerror", "quantile_alpha": quantiles}


def _gentler_defaults(params: Params) -> Params:
    """XGBoost's own fit the training set so closely that a spread learnt from it collapses."""
    defaults: Params = {"max_depth": 3} | ({} if "eta" in params else {"learning_rate": 0.1})
    return {name: value for name, value in defaults.items() if params[name] is None}


def _same_link(task: Task) -> Params:
    """An objective of XGBoost's with the loss's link, for its metrics and for saved models."""
    loss = task.loss
    if loss.takes == "values":
        return {"objective": "reg:squarederror", "num_target": task.outputs}
    if loss.takes == "log_means":  # the first also brings XGBoost's limit on Poisson steps
        return {"objective": "count:poisson" if loss.curvature.factor > 1 else "reg:gamma"}
    if (task.classes or 2) > 2:
        return {"objective": "multi:softprob", "num_class": task.classes}
    return {"objective": "binary:logistic"}


def _as_base_score(start: Array, settings: Params) -> Any:
    """XGBoost takes the start as a prediction in float32, but as raw scores for several classes."""
    if settings["objective"] == "binary:logistic":
        start = fl.Logistic().inverse_link(start.clip(-80, 16))
    elif settings["objective"] in ("count:poisson", "reg:gamma"):
        start = np.exp(start.clip(-80, 80))
    return start.tolist() if len(start) > 1 else start.item()


def _with_metrics(params: Params, task: Task) -> Params:
    """With the user's metrics, or else the loss."""
    given = params["eval_metric"] or XGBoostMetric(task.loss)
    given = [given] if isinstance(given, str) or callable(given) else given
    metrics = [_ExactMetric(task, each) if callable(each) else each for each in given]
    callbacks = [each for each in metrics if callable(each)] + list(params["callbacks"] or [])
    eval_metric = metrics if len(metrics) > 1 else metrics[0]
    changes = {
        "eval_metric": eval_metric,
        "callbacks": callbacks,
        "disable_default_eval_metric": True,
    }
    return params | changes


class _Settings(xgboost.callback.TrainingCallback):
    """Parameters that must outlast `fit`, which puts its own objective in a custom one's place."""

    def __init__(self, params: Params, description: str) -> None:
        self.params, self.description = params, description

    def before_training(self, model: Any) -> Any:
        model.set_param(self.params)
        model.set_attr(fusedloss=self.description)
        return model


class _ExactMetric(xgboost.callback.TrainingCallback):
    """A metric, and the callback that puts back the digits that XGBoost's log rounds away."""

    def __init__(self, task: Task, metric: Any) -> None:
        self.task, self.metric, self.__name__ = task, metric, metric.__name__
        self.values: list[float] = []

    def __call__(self, labels: Array, scores: Array, **weight: Array) -> float:
        self.values.append(
            float(self.metric(labels, self.task.for_metric(self.metric, scores), **weight))
        )
        return self.values[-1]

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for history, value in zip(evals_log.values(), self.values, strict=True):
            history[self.__name__][-1] = value
        self.values.clear()
        return False
