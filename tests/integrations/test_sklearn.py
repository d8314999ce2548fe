"""`scorer(loss)` against scikit-learn's own scorers."""

import pickle
import subprocess
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import softmax
from sklearn import metrics
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import fusedloss as fl
from fusedloss.integrations import xgboost as fused_xgboost
from fusedloss.integrations.lightgbm import Classifier, objective
from fusedloss.integrations.sklearn import scorer

X, INDEX = load_iris(return_X_y=True)
X = X - X.mean(axis=0)
THREE = np.array(["setosa", "versicolor", "iris virginica"])[INDEX]
TWO = np.where(INDEX == 2, "no", "yes")
WEIGHT = np.random.default_rng(0).uniform(0, 2, len(X))

HINGE = metrics.make_scorer(
    metrics.hinge_loss, response_method="decision_function", greater_is_better=False
)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("loss", "model", "y", "theirs"),
    [
        (fl.Logistic(), LogisticRegression(), TWO, "neg_log_loss"),
        (fl.Logistic(), GaussianNB(), TWO, "neg_log_loss"),
        (fl.Logistic(), AdaBoostClassifier(n_estimators=5), TWO, "neg_log_loss"),
        (fl.BinaryLogLoss(), LogisticRegression(), 7 * (INDEX == 2) - 3, "neg_log_loss"),
        (fl.SigmoidMSE(), LogisticRegression(), INDEX == 2, "neg_brier_score"),
        (fl.SoftmaxCrossEntropy(), LogisticRegression(), TWO, "neg_log_loss"),
        (fl.SoftmaxCrossEntropy(), LogisticRegression(), THREE, "neg_log_loss"),
        (fl.SoftmaxFocal(gamma=0), DecisionTreeClassifier(max_depth=2), THREE, "neg_log_loss"),
        (fl.LogLoss(), make_pipeline(StandardScaler(), GaussianNB()), THREE, "neg_log_loss"),
        (fl.LogLoss(), GaussianNB(), pd.Series(THREE, dtype="category"), "neg_log_loss"),
        (fl.LogLoss(), GaussianNB(), pd.Series(THREE), "neg_log_loss"),
        (fl.Brier(), GaussianNB(), THREE, "neg_brier_score"),
        (fl.Hinge(), LinearSVC(), TWO, HINGE),
        (fl.MulticlassHinge(), LinearSVC(), TWO, HINGE),
        (fl.MulticlassHinge(), LogisticRegression(), THREE, HINGE),
    ],
)
def test_classifiers(loss, model, y, theirs, weight):
    model.fit(X, y)
    expected = metrics.get_scorer(theirs)(model, X, y, sample_weight=weight)
    assert scorer(loss)(model, X, y, sample_weight=weight) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("loss", "model", "theirs", "factor"),
    [
        (fl.MSE(), Ridge(), "neg_mean_squared_error", 1),
        (fl.MAE(), Ridge(), "neg_mean_absolute_error", 1),
        (fl.Tweedie(power=1), PoissonRegressor(), "neg_mean_poisson_deviance", 0.5),
        (fl.Tweedie(power=2), Ridge(), "neg_mean_gamma_deviance", 0.5),
    ],
)
def test_regressors(loss, model, theirs, factor):
    features, y = load_diabetes(return_X_y=True)
    weight = np.arange(len(y)) % 3
    model.fit(features, y)
    expected = factor * metrics.get_scorer(theirs)(model, features, y, sample_weight=weight)
    assert scorer(loss)(model, features, y, weight) == pytest.approx(expected, rel=1e-12)


def test_confident_mistakes_cost_their_margin():
    model = LogisticRegression().fit(X, TWO)
    far, wrong = 1000 * X[:5], ["no"] * 5
    assert scorer(fl.Logistic())(model, far, wrong) == pytest.approx(
        -model.decision_function(far).mean(), rel=1e-12
    )


def test_margins_that_are_not_logits_are_left_alone():
    class Scaled(LogisticRegression):
        def predict_proba(self, X):
            return fl.softmax(2 * self.decision_function(X))

    model = Scaled().fit(X, THREE)
    assert scorer(fl.SoftmaxCrossEntropy())(model, X, THREE) == pytest.approx(
        -metrics.log_loss(THREE, model.predict_proba(X)), rel=1e-9
    )


def test_without_probabilities_margins_are_the_logits():
    model = LinearSVC().fit(X, TWO)
    margins = np.where(TWO == "yes", 1, -1) * model.decision_function(X)
    expected = -np.logaddexp(0, -margins).mean()
    assert scorer(fl.Logistic())(model, X, TWO) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("loss", "y"), [(fl.Logistic(), TWO), (fl.SoftmaxCrossEntropy(), THREE)])
@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
def test_lightgbm_with_a_custom_objective(loss, y):
    settings = {"n_estimators": 5, "verbose": -1, "n_jobs": 1, "boost_from_average": False}
    ours = LGBMClassifier(objective=objective(loss), **settings).fit(X, y)
    expected = -metrics.log_loss(y, LGBMClassifier(**settings).fit(X, y).predict_proba(X))
    assert scorer(loss)(ours, X, y) == pytest.approx(expected, rel=1e-6)


def test_columns_follow_the_estimators_classes():
    class Reversed:
        model = GaussianNB().fit(X, THREE)
        classes_ = model.classes_[::-1]

        def predict_proba(self, X):
            return self.model.predict_proba(X)[:, ::-1]

    # One class is absent from these rows, and the first in classes_ weighs triple.
    rows, labels = X[50:], THREE[50:]
    expected = metrics.log_loss(
        labels,
        Reversed.model.predict_proba(rows),
        labels=Reversed.model.classes_,
        sample_weight=np.where(labels == "versicolor", 3, 1),
    )
    loss = fl.SoftmaxCrossEntropy(class_weight=[3, 1, 1])
    assert scorer(loss)(Reversed(), rows, labels) == pytest.approx(-expected, rel=1e-9)


def test_ignore_index_names_a_label():
    model = GaussianNB().fit(X, INDEX + 1)
    labels = np.where(WEIGHT < 1, 0, INDEX + 1)
    expected = metrics.log_loss(labels[labels > 0], model.predict_proba(X[labels > 0]))
    assert scorer(fl.LogLoss(ignore_index=0))(model, X, labels) == pytest.approx(-expected)


def test_a_search_with_text_labels_and_weights():
    scoring = {"ours": scorer(fl.SoftmaxCrossEntropy()), "theirs": "neg_log_loss"}
    scoring = pickle.loads(pickle.dumps(scoring))  # as a parallel search does
    search = GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, scoring=scoring, refit="ours")
    results = search.fit(X, THREE, sample_weight=WEIGHT).cv_results_
    np.testing.assert_allclose(results["mean_test_ours"], results["mean_test_theirs"], rtol=1e-9)
    assert search.best_params_ == {"C": 1}


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=False)
        ours, theirs = (
            cross_validate(
                model,
                X,
                THREE,
                scoring=each.set_score_request(sample_weight=True),
                params={"sample_weight": WEIGHT},
            )["test_score"]
            for each in (scorer(fl.LogLoss()), metrics.get_scorer("neg_log_loss"))
        )
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_errors_name_the_cause():
    classifier, regressor = GaussianNB().fit(X, THREE), Ridge().fit(X, INDEX - 1)
    with pytest.raises(ValueError, match=r"binary loss.*3 classes"):
        scorer(fl.Logistic())(classifier, X, THREE)
    with pytest.raises(ValueError, match=r"y\[1\] is 'zinnia'"):
        scorer(fl.LogLoss())(classifier, X[:2], ["setosa", "zinnia"])
    with pytest.raises(ValueError, match=r"y\[0\] is 0"):
        scorer(fl.LogLoss())(classifier, X, INDEX)
    with pytest.raises(AttributeError, match="decision_function"):
        scorer(fl.MulticlassHinge())(classifier, X, THREE)
    with pytest.raises(TypeError, match="classifier"):
        scorer(fl.Logistic())(regressor, X, INDEX)
    with pytest.raises(ValueError, match="logarithm"):
        scorer(fl.Tweedie())(regressor, X, INDEX)
    with pytest.raises(ValueError, match="teacher"):
        scorer(fl.SoftmaxKL())
    with pytest.raises(TypeError, match="loss object"):
        scorer("log_loss")


def test_no_library_is_imported_unasked():
    code = (
        "import sys, fusedloss.integrations;"
        "print(*{'torch', 'lightgbm', 'xgboost', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_weights_of_the_wrong_length_are_named():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="sample_weight has 3 entries, but y has 150"):
        scorer(fl.LogLoss())(GaussianNB().fit(X, y), X, y, sample_weight=[1, 2, 3])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA], ids=str)
def test_a_missing_text_label_is_an_error_unless_its_weight_is_0(missing):
    model, score = GaussianNB().fit(X, THREE), scorer(fl.LogLoss())
    labels = pd.Series([*THREE[:-1], missing], dtype=object)
    expected = metrics.log_loss(THREE[:-1], model.predict_proba(X[:-1]))
    assert score(model, X, labels, np.arange(150) < 149) == pytest.approx(-expected)
    with pytest.raises(ValueError, match=r"y\[149\] is .*not among"):
        score(model, X, labels)


def test_weights_in_bfloat16():
    model, weight = GaussianNB().fit(X, THREE), 1 + INDEX
    expected = metrics.log_loss(THREE, model.predict_proba(X), sample_weight=weight)
    found = scorer(fl.LogLoss())(model, X, THREE, weight.astype(ml_dtypes.bfloat16))
    assert found == pytest.approx(-expected)


def alone(model):
    return model


def in_a_search(model):
    return GridSearchCV(make_pipeline(FunctionTransformer(np.negative), model), {}, cv=2)


every_wrapper = pytest.mark.parametrize("wrap", [alone, in_a_search])
SMALL = {"n_estimators": 5, "n_jobs": 1}


@every_wrapper
@pytest.mark.parametrize(
    ("regressor", "hook"),
    [(partial(LGBMRegressor, verbose=-1), objective), (XGBRegressor, fused_xgboost.objective)],
)
def test_a_regressor_under_our_objective_predicts_raw_scores(regressor, hook, wrap):
    loss, y = fl.Tweedie(power=1), INDEX + 3.0
    model = wrap(regressor(objective=hook(loss), **SMALL)).fit(X, y)
    mean = np.exp(model.predict(X), dtype=float)
    assert scorer(loss)(model, X, y) == pytest.approx(
        -metrics.mean_poisson_deviance(y, mean) / 2, 1e-4
    )
    assert scorer(fl.MSE())(model, X, y) == pytest.approx(
        -metrics.mean_squared_error(y, mean), 1e-4
    )


@pytest.mark.parametrize("y", [1 * (INDEX == 2), INDEX], ids=["two", "three"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "ours"])
def test_a_boosted_classifier_is_read_through_its_link(library, y):
    loss = fl.SoftmaxCrossEntropy(temperature=2)
    model, raw = {
        "lightgbm": (LGBMClassifier(objective=objective(loss), verbose=-1, **SMALL), "raw_score"),
        "xgboost": (
            XGBClassifier(objective=fused_xgboost.objective(loss), **SMALL),
            "output_margin",
        ),
        "ours": (Classifier(loss, verbose=-1, **SMALL), "raw_score"),
    }[library]
    scores = model.fit(X, y).predict(X, **{raw: True})
    probabilities = softmax((np.c_[0 * scores, scores] if scores.ndim == 1 else scores) / 2, axis=1)
    for each in loss, fl.LogLoss(), fl.SoftmaxCrossEntropy():
        found = scorer(each)(make_pipeline(model), X, y)
        assert found == pytest.approx(-metrics.log_loss(y, probabilities), rel=1e-5)


@every_wrapper
def test_pairwise_margins_are_not_taken_for_those_of_classes(wrap):
    pairwise, by_class = (
        wrap(SVC(decision_function_shape=shape)).fit(X, INDEX) for shape in ("ovo", "ovr")
    )
    found = scorer(fl.MulticlassHinge())(pairwise, X, INDEX)
    assert found == pytest.approx(HINGE(by_class, X, INDEX))
    assert not np.allclose(pairwise.decision_function(X), by_class.decision_function(X))


def test_pairwise_margins_out_of_reach_are_refused():
    model = BaggingClassifier(SVC(decision_function_shape="ovo"), 2, random_state=0).fit(X, INDEX)
    with pytest.raises(ValueError, match="'ovr'"):
        scorer(fl.MulticlassHinge())(model, X, INDEX)


@pytest.mark.parametrize(
    ("y", "advice", "fix"),
    [
        (TWO, "cv=5", {"cv": 5}),
        (THREE, "use MulticlassHinge$", {"scoring": scorer(fl.MulticlassHinge())}),
    ],
)
def test_the_advice_for_ridge_classifiers_works(y, advice, fix):
    model = RidgeClassifierCV(scoring=scorer(fl.Hinge()))
    with pytest.raises(ValueError, match=advice):
        model.fit(X, y)
    assert model.set_params(**fix).fit(X, y).score(X, y) > 0.8


def test_a_custom_loss():
    loss = fl.custom(lambda z, y: (np.logaddexp(0, z) - y * z, z, z), takes="logits")
    model = LogisticRegression().fit(X, TWO)
    expected = -metrics.log_loss(TWO, model.predict_proba(X))
    assert scorer(loss)(model, X, TWO) == pytest.approx(expected)


def test_a_boosters_scores_stop_where_its_loss_ends():
    y = np.exp(X[:, 0])
    model = LGBMRegressor(objective=objective(fl.MSLE()), verbose=-1, **SMALL).fit(X, y)
    model.predict = lambda X: np.full(len(X), -1.5)  # as trees may give between their samples
    assert scorer(fl.MSLE())(model, X, y) == pytest.approx(-np.mean(np.log1p(y) ** 2))
