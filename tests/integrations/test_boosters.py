"""The objectives and metrics for LightGBM and XGBoost, by training with the real libraries."""

import pickle
from dataclasses import dataclass
from functools import partial

import lightgbm
import numpy as np
import pytest
import xgboost
from booster_tasks import BINARY, COUNTS, GRADES, LEVEL, SIGNAL, asymmetric, split
from sklearn import metrics

import fusedloss as fl
from fusedloss.integrations import lightgbm as fused_lightgbm
from fusedloss.integrations import xgboost as fused_xgboost

ROWS = 1500


@dataclass
class Data:
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    start: float = 0.0
    classes: int = 1

    def start_scores(self):
        return np.full((len(self.y), self.classes), self.start).squeeze()


class LightGBM:
    adapter, classifier, regressor = fused_lightgbm, lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
    settings = (("verbose", -1), ("num_leaves", 8), ("n_jobs", 1), ("max_bin", 63))

    def dataset(self, data):
        return lightgbm.Dataset(data.X, data.y, weight=data.weight, init_score=data.start_scores())

    def train(self, objective, data, rounds, params=(), **arguments):
        params = dict(self.settings, objective=objective, num_class=data.classes, **dict(params))
        return lightgbm.train(params, self.dataset(data), rounds, **arguments)

    def scores(self, model, data):
        return model.predict(data.X, raw_score=True) + data.start

    def leaves(self, model, data):
        return model.predict(data.X, pred_leaf=True)

    def stop_early(self, loss, data, held_out):
        model = self.train(
            self.adapter.objective(loss),
            data,
            300,
            {"learning_rate": 0.5, "early_stopping_round": 3},
            valid_sets=[self.dataset(held_out)],
            feval=self.adapter.metric(loss, raw_score=True),
        )
        return model, model.best_iteration, model.best_score["valid_0"][loss.name]


class XGBoost:
    adapter, classifier, regressor = fused_xgboost, xgboost.XGBClassifier, xgboost.XGBRegressor
    settings = (("max_depth", 3), ("n_jobs", 1), ("learning_rate", 0.1), ("max_bin", 63))

    def dataset(self, data):
        return xgboost.DMatrix(
            data.X, data.y, weight=data.weight, base_margin=data.start_scores(), nthread=1
        )

    def train(self, objective, data, rounds, params=(), **arguments):
        params = dict(self.settings, **dict(params))
        if data.classes > 1 and data.y.ndim == 1:
            params["num_class"] = data.classes
        if callable(objective):
            arguments["obj"] = objective
        else:
            params["objective"] = objective
        return xgboost.train(params, self.dataset(data), rounds, **arguments)

    def scores(self, model, data):
        return model.predict(self.dataset(data), output_margin=True)

    def leaves(self, model, data):
        return model.predict(self.dataset(data), pred_leaf=True)

    def stop_early(self, loss, data, held_out):
        model = self.train(
            self.adapter.objective(loss),
            data,
            300,
            {"learning_rate": 0.5, "disable_default_eval_metric": True},
            evals=[(self.dataset(held_out), "held_out")],
            custom_metric=self.adapter.metric(loss, raw_score=True),
            early_stopping_rounds=3,
            verbose_eval=False,
        )
        return model[: model.best_iteration + 1], model.best_iteration + 1, model.best_score


LIGHTGBM, XGBOOST = LightGBM(), XGBoost()


@pytest.fixture(params=[LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
def booster(request):
    return request.param


def make(kind, seed=0, weighted=False, rows=ROWS):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    signal = 2 * X[:, 0] + X[:, 1] * X[:, 2]
    noisy = signal + rng.logistic(size=rows)
    y = {
        "binary": noisy > 0,
        "rare": noisy > 4.5,
        "classes": np.digitize(noisy, [-2, 0, 2]),
        "real": noisy,
        "counts": rng.poisson(np.exp(signal / 4)),
        "positive": rng.gamma(2, np.exp(signal / 4)),
    }[kind].astype(np.float32)
    weight = rng.uniform(0.2, 3, rows).astype(np.float32) if weighted else None
    return Data(X, y, weight, classes=4 if kind == "classes" else 1)


def fit_and_score(booster, objective, data, held_out, rounds=80, params=()):
    objective = objective if isinstance(objective, str) else booster.adapter.objective(objective)
    return booster.scores(booster.train(objective, data, rounds, params), held_out)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("booster", "loss", "kind", "built_in", "params"),
    [
        (LIGHTGBM, fl.Logistic(), "binary", "binary", {}),
        (LIGHTGBM, fl.Logistic(pos_weight=3), "binary", "binary", {"scale_pos_weight": 3}),
        (LIGHTGBM, fl.SoftmaxCrossEntropy(), "classes", "multiclass", {}),
        (LIGHTGBM, fl.MSE(), "real", "regression", {"lambda_l2": 5}),
        (LIGHTGBM, fl.Tweedie(power=1), "counts", "poisson", {}),
        (LIGHTGBM, fl.Tweedie(power=1.5), "counts", "tweedie", {}),
        (LIGHTGBM, fl.Tweedie(power=2), "positive", "gamma", {}),
        (XGBOOST, fl.Logistic(), "binary", "binary:logistic", {}),
        (XGBOOST, fl.SoftmaxCrossEntropy(), "classes", "multi:softprob", {}),
        (XGBOOST, fl.MSE(), "real", "reg:squarederror", {}),
        (XGBOOST, fl.Hinge(), "binary", "binary:hinge", {}),
        (XGBOOST, fl.Tweedie(power=1), "counts", "count:poisson", {"max_delta_step": 0.7}),
        (XGBOOST, fl.Tweedie(power=1.5), "counts", "reg:tweedie", {}),
        (XGBOOST, fl.Tweedie(power=2), "positive", "reg:gamma", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_same_trees_as_the_built_in_objective(booster, loss, kind, built_in, params, weighted):
    data = make(kind, weighted=weighted)
    ours = booster.train(booster.adapter.objective(loss), data, 15, params)
    theirs = booster.train(built_in, data, 15, params)
    np.testing.assert_array_equal(booster.leaves(ours, data), booster.leaves(theirs, data))
    np.testing.assert_allclose(booster.scores(ours, data), booster.scores(theirs, data), atol=1e-5)


def precision_on_a_rare_class(booster, loss):
    """Average precision over the logistic loss's, both starting from the prior log-odds."""
    data, held_out = make("rare", rows=4000), make("rare", 1, rows=10000)
    data.start = held_out.start = np.log(data.y.mean() / (1 - data.y.mean()))
    ours, logistic = (
        metrics.average_precision_score(held_out.y, fit_and_score(booster, each, data, held_out))
        for each in (loss, fl.Logistic())
    )
    assert logistic > 5 * held_out.y.mean()
    return ours / logistic


@pytest.mark.parametrize("options", [{}, {"gamma": 5, "alpha": 0.75}], ids=str)
def test_focal_ranks_a_rare_class_as_well_as_logistic(booster, options):
    assert precision_on_a_rare_class(booster, fl.SigmoidFocal(**options)) > 0.95


@pytest.mark.parametrize("loss", [fl.SigmoidMSE(), fl.Hinge(), fl.Hinge(squared=True)], ids=repr)
def test_training_does_not_stall_where_most_rows_are_flat(booster, loss):
    # A model that never splits scores under 0.2 here.
    assert precision_on_a_rare_class(booster, loss) > 0.7


@pytest.mark.parametrize("loss", [fl.SoftmaxFocal(), fl.MulticlassHinge()], ids=repr)
def test_class_losses_are_as_accurate_as_cross_entropy(booster, loss):
    data, held_out = make("classes"), make("classes", 1, rows=5000)
    ours, cross_entropy = (
        np.mean(fit_and_score(booster, each, data, held_out, 40).argmax(1) == held_out.y)
        for each in (loss, fl.SoftmaxCrossEntropy())
    )
    assert ours > 0.95 * cross_entropy > 0.4


@pytest.mark.parametrize("loss", [fl.Huber(), fl.LogCosh()], ids=repr)
def test_robust_losses_shrug_off_outliers(booster, loss):
    clean, data, held_out = make("real"), make("real"), make("real", 1)
    data.y[::50] += 1000
    ours = loss(fit_and_score(booster, loss, data, held_out, 200), held_out.y)
    assert ours < 1.1 * loss(fit_and_score(booster, fl.MSE(), clean, held_out, 200), held_out.y)


@pytest.mark.parametrize(("unit", "weighted"), [(0.01, False), (1000, True)])
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantiles_match_the_built_in_in_any_unit(booster, quantile, unit, weighted):
    data, held_out = make("real", weighted=weighted), make("real", 1)
    data.y, held_out.y = unit * data.y, unit * held_out.y
    data.start = held_out.start = float(np.quantile(data.y, quantile))
    built_in = {
        LIGHTGBM: ("quantile", {"alpha": quantile}),
        XGBOOST: ("reg:quantileerror", {"quantile_alpha": quantile}),
    }[booster]
    loss = fl.MAE() if quantile == 0.5 else fl.Pinball(quantile=quantile)
    ours = fit_and_score(booster, loss, data, held_out)
    theirs = fit_and_score(booster, built_in[0], data, held_out, params=built_in[1])
    errors = [metrics.mean_pinball_loss(held_out.y, p, alpha=quantile) for p in (ours, theirs)]
    assert errors[0] < 1.1 * errors[1]
    assert np.mean(held_out.y < ours) == pytest.approx(quantile, abs=0.05)


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        (fl.Pinball(quantile=0.8), "real"),
        (fl.Huber(), "real"),
        (fl.SigmoidFocal(), "binary"),
        (fl.Logistic(), "binary"),
        (fl.SoftmaxFocal(), "classes"),
    ],
    ids=repr,
)
def test_a_weight_counts_as_copies_of_its_row(booster, loss, kind):
    data, rng = make(kind, rows=50), np.random.default_rng(0)
    scores, copies = rng.normal(size=data.start_scores().shape), rng.integers(0, 4, 50)
    scores[copies == 0] = np.nan
    objective = booster.adapter.objective(loss)
    weighted = objective(data.y, scores, copies.astype(np.float32))
    repeated = objective(data.y.repeat(copies), scores.repeat(copies, axis=0))
    for ours, each_copy in zip(weighted, repeated, strict=True):
        expected = np.zeros_like(ours)
        np.add.at(expected, np.arange(50).repeat(copies), each_copy)
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


def test_a_perfect_fit_or_no_weight_stays_finite(booster):
    y = np.arange(4.0)
    objective = booster.adapter.objective(fl.MAE())
    np.testing.assert_allclose(objective(y, y.copy()), [0 * y, 0 * y + 1])
    np.testing.assert_array_equal(objective(y, y + 1, 0 * y), [0 * y, 0 * y])


@pytest.mark.parametrize("loss", [fl.MAE(), fl.Huber()], ids=repr)
def test_several_targets_train_as_they_do_alone(loss):
    data = make("real", weighted=True)
    columns = [data.y, 100 * data.X[:, 3]]
    both = Data(data.X, np.stack(columns, axis=1), data.weight, classes=2)
    together = fit_and_score(XGBOOST, loss, both, both, 5)
    for scores, y in zip(together.T, columns, strict=True):
        one = Data(data.X, y, data.weight)
        np.testing.assert_allclose(scores, fit_and_score(XGBOOST, loss, one, one, 5), atol=1e-3)


def log_loss(y, scores, **options):
    logits = np.c_[0 * scores, scores] if scores.ndim == 1 else scores
    odds = np.exp(logits.astype(float))
    return metrics.log_loss(y, odds / odds.sum(1, keepdims=True), **options)


TASKS = [
    (fl.Logistic(), "binary", log_loss),
    (fl.SoftmaxCrossEntropy(), "classes", log_loss),
    (fl.MSE(), "real", metrics.mean_squared_error),
]


@pytest.mark.parametrize(("loss", "kind", "judge"), TASKS, ids=["binary", "classes", "real"])
def test_early_stopping_on_the_weighted_metric(booster, loss, kind, judge):
    data, held_out = make(kind, weighted=True), make(kind, 1, weighted=True)
    model, rounds, best = booster.stop_early(loss, data, held_out)
    assert 2 < rounds < 100
    expected = judge(held_out.y, booster.scores(model, held_out), sample_weight=held_out.weight)
    assert best == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("loss", "kind", "judge"), TASKS, ids=["binary", "classes", "real"])
def test_estimators_equal_native_training(booster, loss, kind, judge, weighted):
    data = make(kind, weighted=weighted)
    objective, metric = (
        booster.adapter.objective(loss),
        booster.adapter.metric(loss, raw_score=True),
    )
    estimator = booster.regressor if kind == "real" else booster.classifier
    model = estimator(objective=objective, n_estimators=5, **dict(booster.settings))
    fit = {"sample_weight": data.weight, "eval_set": [(data.X.copy(), data.y)]}
    if booster is LIGHTGBM:
        model.fit(data.X, data.y, eval_metric=metric, eval_sample_weight=[data.weight], **fit)
        raw = {"raw_score": True}
    else:
        model.set_params(eval_metric=metric, base_score=0.5 if kind == "binary" else 0.0)
        model.fit(data.X, data.y, sample_weight_eval_set=[data.weight], verbose=False, **fit)
        raw = {"output_margin": True}
    scores = pickle.loads(pickle.dumps(model)).predict(data.X, **raw)
    np.testing.assert_allclose(scores, fit_and_score(booster, loss, data, data, 5), atol=1e-6)
    (history,) = model.evals_result_.values()
    expected = judge(data.y, scores, sample_weight=data.weight)
    assert history[loss.name][-1] == pytest.approx(expected, rel=1e-5)


def test_cross_validation():
    data, loss = make("binary", weighted=True), fl.Logistic()
    params = dict(LIGHTGBM.settings, objective=fused_lightgbm.objective(loss))
    ours = lightgbm.cv(
        params, LIGHTGBM.dataset(data), 3, feval=fused_lightgbm.metric(loss, raw_score=True)
    )
    theirs = lightgbm.cv(params | {"objective": "binary"}, LIGHTGBM.dataset(data), 3)
    np.testing.assert_allclose(ours["valid logistic-mean"], theirs["valid binary_logloss-mean"])

    params = dict(XGBOOST.settings)
    custom = {
        "obj": fused_xgboost.objective(loss),
        "custom_metric": fused_xgboost.metric(loss, raw_score=True),
    }
    ours = xgboost.cv(params, XGBOOST.dataset(data), 3, **custom)
    theirs = xgboost.cv(params | {"objective": "binary:logistic"}, XGBOOST.dataset(data), 3)
    np.testing.assert_allclose(ours["test-logistic-mean"], theirs["test-logloss-mean"], 1e-5)


def test_errors_name_the_cause(booster):
    for wrap in [booster.adapter.objective, partial(booster.adapter.metric, raw_score=True)]:
        with pytest.raises(ValueError, match=r"raw scores.*Logistic"):
            wrap(fl.BinaryLogLoss())
        with pytest.raises(ValueError, match=r"raw scores.*SoftmaxCrossEntropy"):
            wrap(fl.Brier())
        with pytest.raises(ValueError, match="last axis"):
            wrap(fl.SoftmaxFocal(axis=0))
        with pytest.raises(TypeError, match="loss object"):
            wrap(fl.Huber)
    with pytest.raises(ValueError, match="num_class"):
        booster.train(booster.adapter.objective(fl.SoftmaxFocal()), make("binary"), 1)
    with pytest.raises(ValueError, match="target"):
        booster.train(booster.adapter.objective(fl.Logistic()), make("real"), 1)


def from_start(booster, loss, y, start, rounds=100):
    """Held-out raw scores and their targets, at the booster's default learning rate."""
    classes = np.size(start)
    data, held_out = (Data(*part, None, start, classes) for part in split(y))
    rate = {"learning_rate": 0.3 if booster is XGBOOST else 0.1}
    return fit_and_score(booster, loss, data, held_out, rounds, rate), held_out.y


@pytest.mark.parametrize(
    ("loss", "y", "start", "least"),
    [
        (fl.Tweedie(power=1), COUNTS, 0, 0.95),
        (fl.Tweedie(power=1), COUNTS * 1e-8, 0, 0.93),
        (fl.Tweedie(power=1.5), COUNTS, 30, 0.95),
        (fl.Tweedie(power=2), COUNTS * 1e-8, 0, 0.93),
        (fl.Huber(), LEVEL, 0, 0.87),
        (fl.Huber(), LEVEL * 1e4, 1e6, 0.87),
        (fl.LogCosh(), LEVEL * 1e4, 0, 0.87),
        (fl.MAE(), LEVEL * 1e-4, 0, 0.87),
        (fl.custom(asymmetric), LEVEL * 1e-8, 0, 0.85),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_regression_from_any_start_in_any_unit(booster, loss, y, start, least):
    scores, target = from_start(booster, loss, y, start)
    assert metrics.r2_score(target, loss.inverse_link(scores)) > least


@pytest.mark.parametrize(
    ("loss", "y", "start"),
    [
        (fl.Logistic(), BINARY, 30),
        (fl.SigmoidFocal(), BINARY, -30),
        (fl.Hinge(), BINARY, 30),
        (fl.SoftmaxCrossEntropy(), GRADES, np.array([30, 0, 0])),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_classification_from_a_distant_start(booster, loss, y, start):
    far, near = (loss(*from_start(booster, loss, y, each, 70)) for each in (start, 0 * start))
    assert far < 1.1 * near


def test_means_that_span_decades_do_not_diverge(booster):
    loss, mean = fl.Tweedie(power=2), np.exp(2 * SIGNAL)
    y = np.random.default_rng(0).gamma(2, mean / 2)
    assert loss(*from_start(booster, loss, y, 0)) < 2 * loss(np.log(mean), y)


@pytest.mark.parametrize(("loss", "start"), [(fl.Huber(), 1e9), (fl.Tweedie(), 1e4)], ids=str)
def test_a_hopeless_start_is_refused_at_once(booster, loss, start):
    with pytest.raises(ValueError, match=r"best_constant.*(init_score|base_margin)"):
        from_start(booster, loss, LEVEL, start, rounds=1)


@pytest.mark.parametrize(
    ("loss", "kind", "built_ins"),
    [
        (fl.Logistic(), "binary", ("binary", "binary:logistic")),
        (fl.SoftmaxCrossEntropy(), "classes", ("multiclass", "multi:softprob")),
        (fl.Tweedie(power=1), "counts", ("poisson", "count:poisson")),
    ],
    ids=["binary", "classes", "counts"],
)
def test_a_metric_under_a_built_in_objective(booster, loss, kind, built_ins):
    data, history = make(kind), {}
    metric = booster.adapter.metric(loss, raw_score=False)
    if booster is LIGHTGBM:
        watch = {"valid_sets": [booster.dataset(data)], "feval": metric}
        watch["callbacks"] = [lightgbm.record_evaluation(history)]
    else:
        watch = {"evals": [(booster.dataset(data), "valid_0")], "custom_metric": metric}
        watch |= {"evals_result": history, "verbose_eval": False}
    model = booster.train(built_ins[booster is XGBOOST], data, 5, **watch)
    expected = loss(booster.scores(model, data), data.y)
    assert history["valid_0"][metric.__name__][-1] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(TypeError, match=r"raw_score=True.*raw_score=False"):
        booster.adapter.metric(loss)
    with pytest.raises(ValueError, match="raw_score=True"):
        metric(data.y, data.start_scores() - 1)


def test_a_metric_on_probabilities(booster):
    y, p = np.array([0.0, 1.0]), np.array([0.2, 0.6])
    for loss in fl.BinaryLogLoss(), fl.LogLoss(), fl.SoftmaxCrossEntropy():
        found = booster.adapter.metric(loss, raw_score=False)(y, p)
        assert (found[1] if booster is LIGHTGBM else found) == pytest.approx(metrics.log_loss(y, p))


def test_a_metrics_name_shows_its_options(booster):
    names = {
        fl.Pinball(quantile=0.1): "pinball_0.1",
        fl.Huber(): "huber",
        fl.Hinge(squared=True): "hinge_squared",
        fl.SigmoidFocal(gamma=0.5): "sigmoid_focal_gamma_0.5",
        fl.SoftmaxFocal(alpha=[1, 0.5]): "softmax_focal_alpha_1_0.5",
        fl.custom(asymmetric, takes="logits"): "asymmetric",
    }
    assert {loss: booster.adapter.metric(loss, raw_score=True).__name__ for loss in names} == names


def test_xgboost_is_not_led_to_maximise_a_loss():
    def precision_loss(prediction, target):
        return asymmetric(prediction, target)

    loss, data = fl.custom(precision_loss), make("real")
    assert XGBOOST.stop_early(loss, data, make("real", 1))[1] > 3


def test_a_softmax_objective_in_a_two_class_estimator(booster):
    data = make("binary")
    raw = {"raw_score": True} if booster is LIGHTGBM else {"output_margin": True}
    softmax, sigmoid = (
        booster.classifier(objective=objective, n_estimators=5, **dict(booster.settings))
        .fit(data.X, data.y)
        .predict(data.X, **raw)
        for objective in map(booster.adapter.objective, (fl.SoftmaxFocal(), fl.SigmoidFocal()))
    )
    np.testing.assert_allclose(softmax, sigmoid, atol=1e-5)
