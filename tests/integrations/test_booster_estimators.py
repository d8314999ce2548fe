"""`Regressor` and `Classifier`, beside the boosters' own estimators."""

import pickle
import subprocess
import sys
from unittest import SkipTest

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from booster_tasks import BINARY, COUNTS, GRADES, LEVEL, NOISY, SIGNAL, X, asymmetric, split
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

import fusedloss as fl
from fusedloss.integrations import lightgbm as fused_lightgbm
from fusedloss.integrations import xgboost as fused_xgboost
from fusedloss.integrations.sklearn import scorer
from fusedloss.losses import BY_NAME
from fusedloss.losses.custom import Custom


class Library:
    def ours(self, loss, **params):
        kind = "Regressor" if loss and loss.is_regression else "Classifier"
        return getattr(self.adapter, kind)(loss, **self.settings | params)

    def stock(self, kind, **params):
        return getattr(self.module, self.prefix + kind)(**self.settings | params)

    def raw(self, model, X):
        return model.predict(X, **{self.raw_option: True})


class LightGBM(Library):
    adapter, module, prefix, raw_option = fused_lightgbm, lightgbm, "LGBM", "raw_score"
    offset, earlier_model = "init_score", "init_model"

    def __init__(self):
        self.settings = {"n_estimators": 10, "num_leaves": 8, "n_jobs": 1, "verbose": -1}

    def watch(self, model, y, metric=None, patience=10):
        """Fits with early stopping. Returns the history of each metric, and the best round."""
        train, held_out = split(y)
        model.set_params(n_estimators=200, early_stopping_round=patience)
        model.fit(*train, eval_set=[held_out], eval_metric=metric)
        return model.evals_result_["valid_0"], model.best_iteration_ - 1

    def saved_raw(self, model, path):
        model.booster_.save_model(path)
        return lightgbm.Booster(model_file=path).predict(X, raw_score=True)


class XGBoost(Library):
    adapter, module, prefix, raw_option = fused_xgboost, xgboost, "XGB", "output_margin"
    offset, earlier_model = "base_margin", "xgb_model"

    def __init__(self):
        self.settings = {"n_estimators": 10, "max_depth": 3, "n_jobs": 1, "max_bin": 64}

    def watch(self, model, y, metric=None, patience=10):
        train, held_out = split(y)
        model.set_params(n_estimators=200, early_stopping_rounds=patience, eval_metric=metric)
        model.fit(*train, eval_set=[held_out], verbose=False)
        return model.evals_result_["validation_0"], model.best_iteration

    def saved_raw(self, model, path):
        model.save_model(path)
        return xgboost.Booster(model_file=path).inplace_predict(X, predict_type="margin")


LIGHTGBM, XGBOOST = LightGBM(), XGBoost()
REGRESSION_LOSSES = [kind() for kind in BY_NAME.values() if kind.takes in ("values", "log_means")]
WORDS = np.array(["low", "fair", "high"])[GRADES]
WEIGHT = 1.0 + np.arange(len(X)) % 3


@pytest.fixture(params=[LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
def library(request):
    return request.param


def name_of(value):
    return value if isinstance(value, str) else getattr(value, "name", "")


@pytest.mark.parametrize(
    ("library", "loss", "y", "built_in", "params"),
    [
        (LIGHTGBM, fl.MSE(), LEVEL, "regression", {}),
        (LIGHTGBM, fl.Huber(delta=0.9), LEVEL, "huber", {}),
        (LIGHTGBM, fl.MAE(), LEVEL, "regression_l1", {}),
        (LIGHTGBM, fl.Pinball(quantile=0.8), LEVEL, "quantile", {"alpha": 0.8}),
        (LIGHTGBM, fl.Tweedie(power=1), COUNTS, "poisson", {}),
        (LIGHTGBM, fl.Tweedie(), COUNTS, "tweedie", {}),
        (LIGHTGBM, fl.Tweedie(power=2), COUNTS, "gamma", {}),
        (LIGHTGBM, fl.Logistic(), BINARY, "binary", {}),
        (LIGHTGBM, fl.SoftmaxCrossEntropy(), GRADES, "multiclass", {}),
        (XGBOOST, fl.MSE(), LEVEL, "reg:squarederror", {}),
        (XGBOOST, fl.MAE(), LEVEL, "reg:absoluteerror", {}),
        (XGBOOST, fl.Pinball(quantile=0.8), LEVEL, "reg:quantileerror", {"quantile_alpha": 0.8}),
        (XGBOOST, fl.Tweedie(power=1), COUNTS, "count:poisson", {}),
        (XGBOOST, fl.Tweedie(), COUNTS, "reg:tweedie", {}),
        (XGBOOST, fl.Tweedie(power=2), COUNTS, "reg:gamma", {}),
        (XGBOOST, fl.Logistic(), BINARY, "binary:logistic", {}),
        (XGBOOST, fl.SoftmaxCrossEntropy(), GRADES, "multi:softprob", {}),
    ],
    ids=name_of,
)
def test_as_good_as_the_built_in_objective(library, loss, y, built_in, params):
    kind = "Classifier" if loss.takes == "logits" else "Regressor"
    for unit in [1] if kind == "Classifier" else [1e-4, 1, 1e4]:
        train, (rows, target) = split(y * unit)
        models = library.ours(loss), library.stock(kind, objective=built_in, **params)
        ours, theirs = (
            loss(library.raw(model.set_params(n_estimators=25).fit(*train), rows), target)
            for model in models
        )
        assert ours < 1.02 * theirs


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES, fl.custom(asymmetric)], ids=name_of)
def test_no_unit_stalls_training(library, loss, unit):
    if loss.columns and library is LIGHTGBM:
        pytest.skip("LightGBM has one output")
    train, (rows, target) = split(LEVEL.round() * unit)  # ties put residuals at a kink
    model = library.ours(loss, n_estimators=30, learning_rate=0.2).fit(*train)
    assert metrics.r2_score(target, model.predict(rows)) > 0.85


def test_a_relative_error_is_learnt_over_several_decades(library):
    class Relative(Custom):
        quantile = 0.5

    loss = Relative(function=lambda p, y: (abs(p / y - 1), np.sign(p - y) / y, 0 * y))
    train, (rows, y) = split(np.exp(SIGNAL + 0.2 * NOISY))
    model = library.ours(loss, n_estimators=30, learning_rate=0.3).fit(*train)
    assert loss(model.predict(rows), y) < 0.6 * loss(0 * y + loss.best_constant(train[1]), y)


def test_scores_stay_within_the_losss_domain(library):
    class Bounded(Custom):
        lowest_prediction = -1.0

    def squared(prediction, target):
        assert prediction.min() > -1
        return (prediction - target) ** 2, 2 * (prediction - target), 0 * target + 2

    model = library.ours(Bounded(function=squared), learning_rate=0.5)
    library.watch(model, 1e3 * np.maximum(X[:, 0] * X[:, 1], 0), patience=3)
    assert library.raw(model, X).min() < -1 < model.predict(X).min()


def test_gross_outliers_do_not_sway_a_robust_loss(library):
    (rows, y), held_out = split(LEVEL)
    y = np.where(np.arange(len(y)) % 30, y, 1e9)
    model = library.ours(fl.Huber(), n_estimators=30, learning_rate=0.2).fit(rows, y)
    assert model.score(*held_out) > 0.85


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (fl.Huber(), COUNTS),
        (fl.Tweedie(), COUNTS),
        (fl.SigmoidFocal(), BINARY),
        (fl.Hinge(), BINARY),
        (fl.SoftmaxFocal(), GRADES),
    ],
    ids=name_of,
)
def test_the_start_is_the_best_constant_and_part_of_the_model(library, loss, y, tmp_path):
    idle = library.ours(loss, n_estimators=1, learning_rate=1e-9).fit(X, y, sample_weight=WEIGHT)
    best = loss.best_constant(y, sample_weight=WEIGHT)
    assert_allclose(library.raw(idle, X[:1])[0], best, rtol=1e-5)
    model = library.ours(loss).fit(X, y)
    assert_allclose(library.saved_raw(model, tmp_path / "m.json"), library.raw(model, X), 1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("rows", [X[:10], np.zeros((100, 2))], ids=["few", "constant"])
def test_data_that_cannot_be_split_gives_the_start(rows):
    y = COUNTS[: len(rows)]
    assert_allclose(LIGHTGBM.ours(fl.Tweedie()).fit(rows, y).predict(rows), y.mean(), 1e-6)


@pytest.mark.parametrize("loss", [fl.Tweedie(power=1), fl.MAE()], ids=name_of)
def test_a_users_offset_replaces_the_start_and_stays_outside(library, loss):
    offset = np.log(200) + 0.4 * SIGNAL if loss.takes == "log_means" else 200 * np.exp(0.4 * SIGNAL)
    model = library.ours(loss).fit(X, COUNTS, **{library.offset: offset})
    assert abs(library.raw(model, X).mean()) < 0.01 * offset.mean()


@pytest.mark.parametrize(
    ("loss", "y"), [(fl.Tweedie(), COUNTS), (fl.SoftmaxFocal(), GRADES)], ids=name_of
)
def test_training_continues_from_an_earlier_model(library, loss, y):
    first = library.ours(loss, n_estimators=4).fit(X, y)
    second = library.ours(loss, n_estimators=6).fit(X, y, **{library.earlier_model: first})
    assert_allclose(library.raw(second, X), library.raw(library.ours(loss).fit(X, y), X), atol=1e-4)


def test_dart_keeps_its_start(library):
    dart = {"boosting_type" if library is LIGHTGBM else "booster": "dart"}
    model = library.ours(fl.Huber(), learning_rate=0.3, **dart).fit(X, LEVEL)
    assert model.score(X, LEVEL) > 0.8


@pytest.mark.parametrize(
    "setting",
    [
        {"linear_tree": True},
        {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1},
        {"reg_sqrt": True},
    ],
    ids=str,
)
def test_settings_that_would_be_lost_are_refused(setting):
    with pytest.raises(ValueError, match=r"linear_tree|rf|reg_sqrt"):
        LIGHTGBM.ours(fl.Huber(), **setting).fit(X, LEVEL)


@pytest.mark.parametrize("y", [np.where(BINARY, "a", "b"), WORDS], ids=["two", "three"])
@pytest.mark.parametrize("loss", [None, fl.SoftmaxCrossEntropy(temperature=2)], ids=name_of)
def test_labels_probabilities_and_raw_scores_agree(library, loss, y):
    model = library.ours(loss).fit(X, pd.Series(y))
    scores, probabilities = model.decision_function(X), model.predict_proba(X)
    assert scores.shape == ((len(X),) if len(model.classes_) == 2 else probabilities.shape)
    logits = np.c_[0 * scores, scores] if scores.ndim == 1 else scores
    assert_allclose(probabilities, softmax(logits / (2 if loss else 1), axis=1), 1e-5)
    assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(axis=1)])
    assert model.score(X, y) > 0.65


@pytest.mark.parametrize(
    ("loss", "y"), [(fl.Hinge(), BINARY), (fl.MulticlassHinge(), WORDS)], ids=name_of
)
def test_margins_have_no_probabilities(library, loss, y):
    model = library.ours(loss, learning_rate=0.3).fit(X, y)
    assert not hasattr(model, "predict_proba")
    assert model.score(X, y) > 0.65


def test_a_list_of_quantiles_shares_one_target(library):
    train, (rows, y) = split(LEVEL)
    for quantiles in [[0.8], [0.2, 0.8]][: 1 + (library is XGBOOST)]:
        model = library.ours(fl.Pinball(quantile=quantiles), n_estimators=30, learning_rate=0.2)
        library.watch(model, LEVEL, patience=3)
        coverage = np.mean(y[:, None] < model.predict(rows).reshape(len(y), -1), axis=0)
        assert_allclose(coverage, quantiles, atol=0.07)
        assert scorer(model.loss)(model, *train) > -0.5


def test_several_targets_or_labels_a_row():
    both = np.c_[LEVEL, 1e4 * X[:, 2]]
    model = XGBOOST.ours(fl.Huber(), n_estimators=20).fit(X, both)
    assert metrics.r2_score(both, model.predict(X), multioutput="raw_values").min() > 0.88
    labels = np.c_[BINARY, X[:, 2] > 0].astype(int)
    ours, theirs = (
        each.set_params(base_score=0.5, scale_pos_weight=3).fit(X, labels).predict_proba(X)
        for each in (XGBOOST.ours(None), XGBOOST.stock("Classifier"))
    )
    assert_allclose(ours, theirs, 1e-4)
    with pytest.raises(ValueError, match="several outputs"):
        LIGHTGBM.ours(fl.MSE()).fit(X, both)


@pytest.mark.parametrize(
    ("loss", "y"),
    [(fl.Logistic(), BINARY), (fl.MSE(), (LEVEL - 100) * 1e-4), (fl.SoftmaxFocal(), GRADES)],
    ids=name_of,
)
def test_early_stopping_watches_the_loss_in_full_precision(library, loss, y):
    model = library.ours(loss, learning_rate=0.1)
    history, best = library.watch(model, y)
    rows, target = split(y)[1]
    assert list(history) == [loss.name] and 15 < best < 190
    assert history[loss.name][best] == min(history[loss.name])
    assert history[loss.name][best] == pytest.approx(
        loss(library.raw(model, rows), target), 1e-5, 0
    )


@pytest.mark.parametrize(
    ("loss", "y", "names", "judge"),
    [
        (fl.SigmoidFocal(), BINARY, ("logloss", "logloss"), metrics.log_loss),
        (fl.SoftmaxFocal(), WORDS, ("multi_logloss", "mlogloss"), metrics.log_loss),
        (fl.Tweedie(), COUNTS, ("l1", "mae"), metrics.mean_absolute_error),
    ],
    ids=name_of,
)
def test_a_named_metric_takes_over_and_sees_predictions(library, loss, y, names, judge):
    model = library.ours(loss, learning_rate=0.3)
    history, best = library.watch(model, y, names[library is XGBOOST], patience=2)
    rows, target = split(y)[1]
    (values,) = history.values()
    predict = getattr(model, "predict_proba", model.predict)
    assert values[best] == min(values) == pytest.approx(judge(target, predict(rows)), 1e-5)


def test_a_callable_metric_is_handed_what_it_expects(library):
    def theirs(y, p):
        value = metrics.log_loss(y, p)
        return ("theirs", value, False) if library is LIGHTGBM else value

    ours = [library.adapter.metric(fl.Logistic(), raw_score=raw) for raw in (True, False)]
    histories = [
        library.watch(library.ours(fl.SigmoidFocal(), learning_rate=1), BINARY, each, 1)[0]
        for each in (theirs, *ours)
    ]
    for history in histories[1:]:
        assert_allclose(history["logistic"], histories[0]["theirs"], 1e-5)


def test_lightgbms_validation_arguments():
    (rows, y), held_out = split(WORDS)
    weights = {"eval_class_weight": [None, {"low": 3}], "eval_sample_weight": {1: WEIGHT[1200:]}}
    model = LIGHTGBM.ours(None).fit(rows, y, eval_set=[(rows, y), held_out], **weights)
    assert list(model.evals_result_) == ["training", "valid_1"]
    weight = WEIGHT[1200:] * np.where(held_out[1] == "low", 3, 1)
    expected = metrics.log_loss(held_out[1], model.predict_proba(held_out[0]), sample_weight=weight)
    assert model.evals_result_["valid_1"]["softmax_cross_entropy"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("library", "setting", "ratio"),
    [
        (LIGHTGBM, {"scale_pos_weight": 10}, 10),
        (LIGHTGBM, {"is_unbalance": True}, (~BINARY).sum() / BINARY.sum()),
        (LIGHTGBM, {"class_weight": {"yes": 4}}, 4),
        (XGBOOST, {"scale_pos_weight": 10, "tree_method": "exact"}, 10),
    ],
)
def test_the_boosters_class_weights_are_applied(library, setting, ratio):
    y, others = np.where(BINARY, "yes", "no"), dict(list(setting.items())[1:])
    model = library.ours(fl.SigmoidFocal(), **setting).fit(X, y, sample_weight=WEIGHT)
    weight = WEIGHT * np.where(BINARY, ratio, 1)
    by_hand = library.ours(fl.SigmoidFocal(), **others).fit(X, y, sample_weight=weight)
    assert_allclose(model.decision_function(X), by_hand.decision_function(X), atol=1e-5)


def test_a_losss_options_can_be_searched(library):
    model = library.ours(fl.Pinball(), learning_rate=0.3)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {"regressor__loss__quantile": [0.1, 0.9]},
        scoring=scorer(fl.Pinball(quantile=0.9)),
        cv=2,
    ).fit(X, NOISY)
    assert search.best_estimator_[-1].loss == fl.Pinball(quantile=0.9)
    assert clone(model).get_params()["loss__quantile"] == 0.5


def test_xgboost_loads_a_saved_model(tmp_path):
    model, loaded = XGBOOST.ours(None).fit(X, BINARY), XGBOOST.ours(None)
    model.save_model(tmp_path / "m.json")
    loaded.load_model(tmp_path / "m.json")
    assert_allclose(loaded.predict_proba(X)[:, 1], expit(model.decision_function(X)), 1e-6)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.fit(X, BINARY).predict_proba(X), model.predict_proba(X))


def test_a_saved_model_keeps_its_labels_and_needs_its_link(tmp_path):
    path = tmp_path / "m.json"
    model = XGBOOST.ours(None).fit(X, WORDS)
    model.save_model(path)
    (loaded := XGBOOST.ours(None)).load_model(path)
    assert_array_equal(loaded.predict(X), model.predict(X))

    model = XGBOOST.ours(fl.Tweedie()).fit(X, COUNTS)
    model.save_model(path)
    (loaded := XGBOOST.ours(fl.Tweedie(power=1))).load_model(path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"trained on Tweedie\(power=1.5\)"):
        fused_xgboost.Regressor().load_model(path)

    xgboost.XGBRegressor(objective="reg:tweedie", n_estimators=1).fit(X, COUNTS).save_model(path)
    with pytest.raises(ValueError, match="use XGBRegressor"):
        fused_xgboost.Regressor().load_model(path)


def test_errors_name_the_cause(library):
    regressor, classifier = library.adapter.Regressor, library.adapter.Classifier
    for match, attempt in {
        "objective cannot be set": lambda: regressor(objective="huber"),
        "the loss is the objective": lambda: classifier().set_params(objective="binary"),
        "loss__gamma needs a loss": lambda: classifier().set_params(loss__gamma=1),
        "no option 'gamma'": lambda: regressor().set_params(loss__gamma=1),
        "use Classifier": lambda: regressor(fl.SoftmaxFocal()).fit(X, GRADES),
        "use Regressor": lambda: classifier(fl.MSE()).fit(X, GRADES),
        "3 classes": lambda: classifier(fl.Logistic()).fit(X, GRADES),
        "raw scores": lambda: classifier(fl.Brier()).fit(X, GRADES),
        "holds ignore_index": lambda: classifier(fl.SoftmaxFocal(ignore_index=0)).fit(X, GRADES),
        "not negative": lambda: regressor(fl.Tweedie()).fit(X, NOISY),
        "GaussianNLL": lambda: library.ours(fl.MSE()).fit(X, NOISY).predict(X, return_std=True),
    }.items():
        with pytest.raises(ValueError, match=match):
            attempt()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_scikit_learns_checks_that_the_boosters_own_estimator_passes(library, kind):
    ours = getattr(library.adapter, kind)(**library.settings | {"n_estimators": 15})
    results = check_estimator(ours, on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    for stock, check in estimator_checks_generator(library.stock(kind, n_estimators=15)):
        if check.func.__name__ in failed:
            try:
                check(stock)
            except SkipTest:
                pass
            except Exception:
                failed.remove(check.func.__name__)
    assert not failed


def test_the_hooks_need_no_scikit_learn():
    code = (
        "import sys, fusedloss.integrations.lightgbm, fusedloss.integrations.xgboost;"
        "assert 'sklearn' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
