"""LightGBM's estimators, trained on a loss."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

import fusedloss as fl
from fusedloss.integrations._boosting.estimators import (
    LossClassifier,
    LossEstimator,
    LossRegressor,
    fit_like,
)
from fusedloss.integrations._boosting.steps import Array
from fusedloss.integrations._boosting.task import Task
from fusedloss.integrations.lightgbm import LightGBMMetric, LightGBMObjective

Params = dict[str, Any]

_NO_METRIC = ("", "none", "null", "custom", "na")


class _LightGBMEstimator(LossEstimator):
    _hook = LightGBMObjective
    _objective_names = ("objective", "objective_type", "app", "application")
    _takes_several_targets = False
    _objective: Any

    def _raw_scores(self, X: Any, **options: Any) -> Any:
        return lightgbm.LGBMModel.predict(self._as_stock(), X, **options | {"raw_score": True})

    def _fit(self, X: Any, y: Any, sample_weight: Any = None, **arguments: Any) -> None:
        params, task = self._booster_params(), self._learn_target(X, y).weighted(sample_weight)
        if (class_weight := params.pop("class_weight")) is not None:
            task = task.weighted(compute_sample_weight(class_weight, np.ravel(y)))
        own_objective = _quantile_objective(task.loss, params)
        weight = task.weight_for_quantile() if own_objective else task.weight
        # LightGBM knows the training set by identity, and judges it by its training weights.
        arguments = self._with_eval_set(arguments, X if weight is task.weight else None, y, task)
        arguments["sample_weight"] = weight
        arguments["eval_metric"] = _metrics(task, params, arguments.get("eval_metric"))
        task = task.with_class_weights(*_class_weights(params, task.labels))

        is_started = any(arguments.get(name) is not None for name in ("init_score", "init_model"))
        needs_start = not is_started and _is_set(params.get("boost_from_average", True))
        _refuse_unsupported(params, needs_start)

        start = None
        if own_objective:
            params |= own_objective
        else:
            objective = task.objective(LightGBMObjective, from_best_start=needs_start)
            arguments["callbacks"] = [_SkipReset(), *(arguments.get("callbacks") or [])]
            params |= {"objective": objective, "num_class": task.outputs}
            if needs_start:
                start = task.start(LightGBMObjective)
                _start_from(start, arguments, len(task.labels))

        stock = lightgbm.LGBMModel(**params).fit(X, task.labels, **_in_todays_words(arguments))
        if start is not None:
            _add_to_first_trees(stock.booster_, start)
        fitted = {name: value for name, value in vars(stock).items() if name not in params}
        own = ("_other_params", "_classes", "class_weight")
        vars(self).update({name: value for name, value in fitted.items() if name not in own})
        self._objective, self._n_classes = LightGBMObjective(task.loss), task.classes or -1

    def _with_eval_set(self, arguments: Params, X: Any, y: Any, task: Task) -> Params:
        """With all validation data in `eval_set`, and its labels and class weights applied."""
        pairs, features = arguments.pop("eval_set", None), arguments.pop("eval_X", None)
        targets = arguments.pop("eval_y", None)
        if (features is None) != (targets is None) or (pairs and features is not None):
            raise ValueError("pass validation data as eval_X with eval_y, or as eval_set")
        if isinstance(features, tuple):
            pairs = list(zip(features, targets, strict=True))
        elif features is not None:
            pairs = (features, targets)
        pairs = [pairs] if isinstance(pairs, tuple) else pairs or []
        arguments["eval_set"] = [
            (rows, task.labels if rows is X and labels is y else self._encode(labels))
            for rows, labels in pairs
        ]
        class_weights = _by_index(arguments.pop("eval_class_weight", None))
        weights = arguments["eval_sample_weight"] = _by_index(arguments.get("eval_sample_weight"))
        for i, (_, labels) in enumerate(pairs):
            if class_weights.get(i) is not None:
                by_class = compute_sample_weight(class_weights[i], np.ravel(labels))
                weights[i] = by_class * np.asarray(weights.get(i, 1))
        return arguments


class Regressor(LossRegressor, _LightGBMEstimator, lightgbm.LGBMRegressor):  # type: ignore[misc]
    """`LGBMRegressor`, with its parameters and `fit` arguments, trained on `loss`.

    >>> X, counts = np.arange(100.0)[:, None], np.repeat([100, 300], 50)
    >>> model = Regressor(fl.Tweedie(power=1), learning_rate=0.3, n_jobs=1, verbose=-1)
    >>> model.fit(X, counts).predict(X[[0, -1]]).round()
    array([100., 300.])
    """

    _stock = lightgbm.LGBMRegressor
    fit = fit_like(_stock.fit)

    def __init__(self, loss: fl.Loss = fl.MSE(), **params: Any) -> None:  # noqa: B008
        self.loss = loss
        self._refuse_objective(params)
        super().__init__(**params)


class Classifier(LossClassifier, _LightGBMEstimator, lightgbm.LGBMClassifier):  # type: ignore[misc]
    """`LGBMClassifier`, with its parameters and `fit` arguments, trained on `loss`.

    None means `Logistic` for two classes, and `SoftmaxCrossEntropy` for more.

    >>> X, pets = np.arange(100.0)[:, None], np.repeat(["cat", "dog"], 50)
    >>> model = Classifier(fl.SigmoidFocal(), n_jobs=1, verbose=-1)
    >>> model.fit(X, pets).predict(X[[0, -1]]).tolist()
    ['cat', 'dog']
    """

    _stock = lightgbm.LGBMClassifier
    fit = fit_like(_stock.fit)

    def __init__(self, loss: fl.Loss | None = None, **params: Any) -> None:
        self.loss = loss
        self._refuse_objective(params)
        super().__init__(**params)


class _SkipReset:
    """Stops LightGBM from unsetting an objective that it never had, which fails on data that has
    no feature to split."""

    before_iteration = True

    def __call__(self, env: Any) -> None:
        env.model._Booster__set_objective_to_none = True


def _by_index(given: Any) -> dict[int, Any]:
    """LightGBM takes a list or a dict of what belongs to each validation set."""
    pairs = given.items() if isinstance(given, dict) else enumerate(given or [])
    return {i: value for i, value in pairs if value is not None}


def _in_todays_words(arguments: Params) -> Params:
    """LightGBM 4.7 warns of `eval_set`, and earlier versions have nothing else."""
    pairs = arguments.pop("eval_set")
    if pairs and "eval_X" in inspect.signature(lightgbm.LGBMModel.fit).parameters:
        return arguments | dict(zip(("eval_X", "eval_y"), zip(*pairs, strict=True), strict=True))
    return arguments | {"eval_set": pairs or None}


def _is_set(value: Any) -> bool:
    return str(value).lower() in ("true", "1", "+")


def _any_set(params: Params, *aliases: str) -> bool:
    return any(_is_set(params.get(name)) for name in aliases)


def _class_weights(params: Params, labels: Array) -> tuple[float, float]:
    """Those of the negative and the positive class, by LightGBM's rule."""
    negative, positive = 1.0, float(params.get("scale_pos_weight") or 1)
    if _any_set(params, "is_unbalance", "unbalance", "unbalanced_sets"):
        if positive != 1:
            raise ValueError("set either is_unbalance or scale_pos_weight, not both")
        counts = np.maximum([np.sum(labels != 1), np.sum(labels == 1)], 1)
        negative, positive = counts.max() / counts
    return negative, positive


def _quantile_objective(loss: fl.Loss, params: Params) -> Params:
    """LightGBM's own objective for a quantile, which refits each leaf to it."""
    if loss.quantile is None or np.ndim(loss.quantile) or loss.quantile in (0, 1):
        return {}
    if any(map(params.get, ("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst"))):
        return {}  # refitting would break them
    if loss.quantile == 0.5:
        return {"objective": "regression_l1"}
    return {"objective": "quantile", "alpha": loss.quantile}


def _refuse_unsupported(params: Params, needs_start: bool) -> None:
    kinds = {params.get(name) for name in ("boosting_type", "boosting", "boost")}
    if kinds & {"rf", "random_forest"}:
        raise ValueError("boosting 'rf' takes neither a start nor a loss; use 'gbdt' or 'dart'")
    if needs_start and _any_set(params, "linear_tree", "linear_trees"):
        raise ValueError("a linear_tree cannot hold the start; pass an init_score, or leave it out")
    defaults = {"reg_sqrt": False, "pos_bagging_fraction": 1, "neg_bagging_fraction": 1}
    for name, default in defaults.items():
        if params.get(name) not in (None, default):
            raise ValueError(f"LightGBM applies {name} only to its own objectives; leave it out")


def _start_from(start: Array, arguments: Params, rows: int) -> None:
    def scores(rows: int) -> Array:
        return np.tile(start, (rows, 1)) if len(start) > 1 else np.full(rows, start[0])

    given = _by_index(arguments.get("eval_init_score"))
    arguments["init_score"] = scores(rows)
    arguments["eval_init_score"] = [
        scores(len(labels)) + given.get(i, 0) for i, (_, labels) in enumerate(arguments["eval_set"])
    ]


def _add_to_first_trees(booster: lightgbm.Booster, start: Array) -> None:
    trees = booster.dump_model(num_iteration=1)["tree_info"]
    for index, (tree, constant) in enumerate(zip(trees, start, strict=True)):
        for leaf in range(tree["num_leaves"]):
            booster.set_leaf_output(index, leaf, booster.get_leaf_output(index, leaf) + constant)


def _metrics(task: Task, params: Params, eval_metric: Any) -> list[Any]:
    """The user's metrics, or else the loss. Takes those named in `params` out of it."""
    given = _as_list(eval_metric)
    for alias in ("metric", "metrics", "metric_types"):
        given += _as_list(params.pop(alias, None))
    params["metric"] = "None"
    names = [name for each in given if isinstance(each, str) for name in each.split(",")]
    names = [name for name in names if name.lower() not in _NO_METRIC]
    if task.classes:  # as in LGBMClassifier, either kind's name will do
        kind = "multi" if task.classes > 2 else "binary"
        names = [re.sub("^(binary_|multi_)?(?=(logloss|error)$)", f"{kind}_", x) for x in names]
    metrics = [_own_metrics(names, params | {"num_class": task.outputs})] if names else []
    metrics += filter(callable, given)
    return [_reading_raw_scores(task, each) for each in metrics or [LightGBMMetric(task.loss)]]


def _as_list(given: Any) -> list[Any]:
    return (
        [] if given is None else [given] if isinstance(given, str) or callable(given) else [*given]
    )


def _reading_raw_scores(task: Task, metric: Callable[..., Any]) -> Callable[..., Any]:
    count = len(inspect.signature(metric).parameters)  # as LightGBM does

    def on_raw_scores(labels: Array, scores: Array, weight: Any, group: Any) -> Any:
        return metric(*(labels, task.for_metric(metric, scores), weight, group)[:count])

    return on_raw_scores


def _own_metrics(names: list[str], params: Params) -> Callable[..., Any]:
    """LightGBM's metrics on predictions. Left to itself, it would apply them to raw scores."""
    params = {name: value for name, value in params.items() if name in _METRIC_PARAMS}
    params |= {"objective": "none", "metric": names, "num_threads": 1}

    def metrics(labels: Array, predictions: Array, weight: Any) -> list[Any]:
        features = np.zeros((len(labels), 1), np.float32)
        data = lightgbm.Dataset(features, labels, weight=weight, init_score=predictions)
        return [result[1:4] for result in lightgbm.Booster(params, data).eval_train()]

    return metrics


_METRIC_PARAMS = (
    *("alpha", "auc_mu_weights", "fair_c", "multi_error_top_k", "num_class"),
    *("tweedie_variance_power", "verbose", "verbosity"),
)
