"""Public objects that users store, and the numbers that each one gives.

Run this file under a release to write that release's archive, which `test_pickles.py` opens.
"""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np

import fusedloss as fl

# Not random, so that the data is the same under any NumPy.
X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
Z = 2 * X[:, 0]
REAL = Z + X[:, 1]
BINARY = 1.0 * (REAL > 0)
COUNTS = np.exp(REAL / 4)
LABELS = np.digitize(REAL, [-1, 1])
WEIGHT = 1.5 + X[:, 2]
SHARES = (X + 2) / (X + 2).sum(axis=1, keepdims=True)
PER_CLASS = [0.5, 2.0, 1.0]

LOSSES = {
    "MSE": (Z, REAL, {}),
    "MAE": (Z, REAL, {}),
    "Huber": (Z, REAL, {"delta": 0.3}),
    "Pinball": (Z, REAL, {"quantile": 0.9}),
    "LogCosh": (Z, REAL, {}),
    "Tweedie": (Z / 4, COUNTS, {"power": 1.0}),
    "Logistic": (Z, BINARY, {"pos_weight": 3.0, "label_smoothing": 0.1}),
    "SigmoidFocal": (Z, BINARY, {"gamma": 1.5, "alpha": 0.25}),
    "SigmoidMSE": (Z, BINARY, {}),
    "Hinge": (Z, BINARY, {"squared": True}),
    "BinaryLogLoss": (SHARES[:, 0], BINARY, {"eps": 0.2}),
    "SoftmaxCrossEntropy": (
        X,
        LABELS,
        {"class_weight": PER_CLASS, "label_smoothing": 0.1, "ignore_index": 1, "temperature": 2},
    ),
    "SoftmaxFocal": (X, LABELS, {"gamma": 1.0, "alpha": PER_CLASS, "ignore_index": 1, "axis": 1}),
    "SoftmaxKL": (X, SHARES, {"temperature": 3.0}),
    "MulticlassHinge": (X, LABELS, {"ignore_index": 1}),
    "LogLoss": (SHARES, LABELS, {"eps": 0.2, "ignore_index": 1}),
    "Brier": (SHARES, LABELS, {"ignore_index": 1}),
}
BOOSTED = ["MSE", "Tweedie", "Logistic", "SigmoidFocal", "SoftmaxCrossEntropy", "SoftmaxFocal"]


def with_options(name):
    return getattr(fl, name)(**LOSSES[name][2])


def make_core():
    for name, (_, _, options) in LOSSES.items():
        yield f"loss/{name}", getattr(fl, name)()
        if options:
            yield f"loss/{name}/options", with_options(name)
    yield "function", fl.huber
    for name in ["SoftmaxCrossEntropy", "Huber"]:
        total = fl.Accumulator(getattr(fl, name)())
        total.update(*LOSSES[name][:2], WEIGHT)
        yield f"accumulator/{name}", total
        yield f"result/{name}", total.result()
    penalty = fl.Penalty(l1=0.01, l2=0.1)
    yield "penalty", penalty
    loss = with_options("SoftmaxCrossEntropy")
    yield "risk/classes", fl.LinearRisk(X, LABELS, loss, penalty=penalty, sample_weight=WEIGHT)
    yield "risk/no_intercept", fl.LinearRisk(X, REAL, fl.Huber(), intercept=False)
    yield "descent", fl.gradient_descent(fl.LinearRisk(X, REAL, fl.MSE()), max_iter=5)
    yield "linear_cross_entropy", fl.LinearCrossEntropy(**LOSSES["SoftmaxCrossEntropy"][2])


def make_adapted():
    from lightgbm import LGBMClassifier
    from scipy.sparse import csr_array
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from xgboost import XGBClassifier

    from fusedloss.integrations import lightgbm, sklearn, torch, xgboost

    yield "risk/sparse", fl.LinearRisk(csr_array(X), BINARY, fl.Logistic())
    for name in BOOSTED:
        for library, adapter in {"lightgbm": lightgbm, "xgboost": xgboost}.items():
            yield f"objective/{name}/{library}", adapter.objective(with_options(name))
            yield f"metric/{name}/{library}", adapter.metric(with_options(name))
    loss, small = fl.SigmoidFocal(), {"n_estimators": 2, "n_jobs": 1}
    model = LGBMClassifier(objective=lightgbm.objective(loss), min_child_samples=5, **small)
    yield "model/lightgbm", model.set_params(verbose=-1).fit(X, BINARY)
    hooks = {"objective": xgboost.objective(loss), "eval_metric": xgboost.metric(loss)}
    yield "model/xgboost", XGBClassifier(**hooks, **small).fit(X, BINARY)
    scorer = sklearn.scorer(with_options("SoftmaxFocal"))
    yield "scorer", scorer
    yield "search", GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=scorer).fit(X, LABELS)
    yield "module", torch.module(with_options("SoftmaxFocal"), reduction="sum")


class Use:
    """A method for each kind of object, which takes the object and the rest of its name."""

    def loss(self, loss, name, *_):
        return loss.value_grad_hess(*LOSSES[name][:2], sample_weight=WEIGHT)

    def function(self, huber):
        return [huber(Z, REAL, delta=0.5)]

    def accumulator(self, total, name):
        before = total.result()
        total.update(*LOSSES[name][:2])
        return [*self.result(before), *self.result(total.result())]

    def result(self, result, *_):
        return [-1 if field is None else field for field in result[:6]]

    def penalty(self, penalty):
        return [*penalty.value_and_grad(Z), penalty.prox(Z, step=2.0)]

    def risk(self, risk, _):
        theta = Z[: risk.size]
        return [*risk.value_and_grad(theta), *risk.split(theta), risk.predict(theta, X)]

    def descent(self, found):
        return [found.x, found.fun, found.nit, found.success, found.history, len(found.message)]

    def linear_cross_entropy(self, loss):
        value, gradients = loss.value_and_grad(X, X[:3], LABELS, bias=Z[:3])
        return [value, *gradients]

    def objective(self, objective, name, _):
        return objective(LOSSES[name][1], LOSSES[name][0], WEIGHT)

    def metric(self, metric, name, library):
        value = metric(LOSSES[name][1], LOSSES[name][0], WEIGHT)
        return value[1:] if library == "lightgbm" else [value]

    def model(self, model, library):
        raw = {"raw_score": True} if library == "lightgbm" else {"output_margin": True}
        return [
            model.predict(X, **raw),
            model.fit(X, BINARY, sample_weight=WEIGHT).predict(X, **raw),
        ]

    def scorer(self, scorer):
        from sklearn.naive_bayes import GaussianNB

        return [scorer(GaussianNB().fit(X, LABELS), X, LABELS)]

    def search(self, search):
        return [search.score(X, LABELS), search.best_score_]

    def module(self, module):
        import torch

        logits = torch.tensor(X, requires_grad=True)
        value = module(logits, torch.tensor(LABELS))
        value.backward()
        return [value.item(), logits.grad.numpy()]


def numbers(name, pickled):
    kind, *rest = name.split("/")
    parts = getattr(Use(), kind)(pickle.loads(pickled), *rest)
    return np.concatenate([np.ravel(part) for part in parts]).tolist()


if __name__ == "__main__":
    path = Path(__file__).with_name(f"{fl.__version__}.zip")
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, stored in [*make_core(), *make_adapted()]:
            pickled = pickle.dumps(stored, protocol=4)
            archive.writestr(f"{name}.pickle", pickled)
            archive.writestr(f"{name}.json", json.dumps(numbers(name, pickled)))
