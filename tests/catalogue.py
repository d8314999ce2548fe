"""The table of losses that every test runs over. A new loss is one row, and its oracle formula."""

import dataclasses
from collections.abc import Callable

import numpy as np
import oracle
import pytest

import fusedloss as fl
from fusedloss import reference

FLOATS = [np.float32, np.float64]


def per_class(classes):
    return np.resize([0.3, 2.0, 1.0], classes)


def shares(columns):
    return np.resize([0.1, 0.999, 0.5, 0.0, 1.0], columns)


def gap(logits, temperature=1.0):
    """From each row's largest logit to its smallest, as the softmax bounds count it."""
    with np.errstate(over="ignore"):
        spread = np.ptp(logits.astype(np.float64), axis=-1) / temperature
    return np.minimum(spread, 88 if logits.dtype == np.float32 else 709)


def softmax_bound(z, t, temperature=1.0, **_):
    return (12 + gap(z, temperature)) * (1 if temperature == 1 else 2)


def cross_entropy_bound(z, t, temperature=1.0, softcap=None, **_):
    if softcap is None:
        return softmax_bound(z, t, temperature)
    size = np.abs(z.astype(np.float64)).max(axis=-1)
    capped = (softcap * np.tanh(z.astype(np.float64) / softcap)).astype(z.dtype)
    of_cap = (
        4 * np.minimum(size, softcap) / temperature + 4 * np.minimum(size, 355 * softcap) / softcap
    )
    return softmax_bound(capped, t, temperature) + of_cap


def softmax_focal_bound(z, t, gamma=2.0, **_):
    return (1 + gamma) * softmax_bound(z, t)


def kl_bound(z, teacher, **options):
    return np.maximum(softmax_bound(z, None, **options), softmax_bound(teacher, None, **options))


def sigmoid_focal_bound(z, y, gamma=2.0, **_):
    return 6 * (1 + gamma)


def tweedie_bound(z, y, power=1.5):
    return max(power - 1, 1) * (8 + np.abs(z) + np.abs(np.log(np.where(y > 0, y, 1))))


def kl_scale(divergence, z, teacher, **_):
    return divergence + np.sqrt(divergence) + np.finfo(z.dtype).eps


@np.errstate(over="ignore")
def tweedie_scale(terms, z, y, power=1.5):
    """At the minimum both terms vanish with z − log y, which is only known to its rounding."""
    return terms + np.finfo(z.dtype).eps * np.abs(z) * np.asarray(y, np.float64) ** (2 - power)


# What the error of a value is relative to, where that is more than the size of its terms.
VALUE_SCALES = {"softmax_kl": kl_scale, "softmax_js": kl_scale, "tweedie": tweedie_scale}

# The function; its prediction; its target; the error bound in epsilons; options beyond the default.
# fmt: off
TABLE = [
    ("mse", "values", "values", 4, []),
    ("mae", "values", "values", 4, []),
    ("huber", "values", "values", 4, [{"delta": 0.3}, {"delta": np.inf}]),
    ("pseudo_huber", "values", "values", 8, [{"delta": 0.3}]),
    ("pinball", "values", "values", 4,
     [{"quantile": 0.1}, {"quantile": 0.999}, {"quantile": shares}]),
    ("expectile", "values", "values", 4, [{"level": 0.999}, {"level": shares}]),
    ("log_cosh", "values", "values", 8, []),
    ("mape", "values", "sizes", 4, []),
    ("msle", "sizes", "sizes", 8, []),
    ("tweedie", "log_means", "amounts", tweedie_bound,
     [{"power": power} for power in (1.0, 1.0001, 1.2, 1.9999, 2.0, 2.0001, 3.0, 4.7)]),
    ("gaussian_nll", "mean_and_spread", "values", 12, []),
    ("logistic", "logits", "binary", 8,
     [{"pos_weight": 7.3}, {"label_smoothing": 1e-3}, {"pos_weight": 0.1, "label_smoothing": 0.2},
      {"pos_weight": per_class}]),
    ("sigmoid_focal", "logits", "binary", sigmoid_focal_bound,
     [{"gamma": 0.0}, {"gamma": 0.3}, {"gamma": 1.0, "alpha": 0.999}, {"gamma": 2.7, "alpha": 0.25},
      {"gamma": 1.5}, {"gamma": 5.0}, {"alpha": shares}]),
    ("sigmoid_mse", "logits", "binary", 12, []),
    ("hinge", "logits", "signs", 4, [{"squared": True}]),
    ("binary_log_loss", "probabilities", "binary", 8, [{"eps": 1e-7}, {"eps": 1e-15}]),
    ("softmax_cross_entropy", "logits", "classes", cross_entropy_bound,
     [{"class_weight": per_class}, {"label_smoothing": 0.1}, {"temperature": 0.3},
      {"class_weight": per_class, "label_smoothing": 1e-3, "temperature": 2.5},
      {"softcap": 30.0}, {"z_loss": 1e-4},
      {"class_weight": per_class, "temperature": 0.7, "softcap": 5.0, "z_loss": 0.1},
      {"class_weight": per_class, "label_smoothing": 0.1, "temperature": 2.5, "z_loss": 0.1}]),
    ("softmax_focal", "logits", "classes", softmax_focal_bound,
     [{"gamma": 0.0, "alpha": 0.25}, {"gamma": 0.3}, {"gamma": 0.5},
      {"gamma": 2.7, "alpha": per_class}]),
    ("softmax_kl", "logits", "teacher", kl_bound,
     [{"temperature": 3.0}, {"reverse": True}, {"reverse": True, "temperature": 0.7}]),
    ("softmax_js", "logits", "teacher", kl_bound,
     [{"beta": 0.001}, {"beta": 0.999, "temperature": 3.0}]),
    ("multiclass_hinge", "logits", "labels", 4, []),
    ("log_loss", "probabilities", "classes", 8, [{"eps": 1e-7}]),
    ("brier", "probabilities", "classes", 8, []),
]
# fmt: on


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A loss with one choice of options."""

    name: str
    predictions: str
    targets: str
    error_bound: int | Callable
    settings: dict

    def __repr__(self):
        shown = (key if callable(x) else f"{key}={x}" for key, x in self.settings.items())
        return "-".join([self.name, *shown])

    @property
    def has_classes(self):
        return self.targets in ("classes", "labels", "teacher")

    @property
    def has_spread(self):
        """Whether a row of the prediction holds a mean and a spread, whatever shape was asked."""
        return self.predictions == "mean_and_spread"

    @property
    def has_rows(self):
        return self.has_classes or self.has_spread

    @property
    def has_column_option(self):
        return not self.has_rows and any(map(callable, self.settings.values()))

    @property
    def needs_positive_targets(self):
        return self.targets == "sizes" or self.settings.get("power", 0) >= 2

    @property
    def takes_labels(self):
        return self.targets in ("classes", "labels")

    @property
    def takes_soft_targets(self):
        return self.targets in ("binary", "classes")

    def options(self, classes):
        return {key: x(classes) if callable(x) else x for key, x in self.settings.items()}

    def loss(self, classes=None, **more):
        return fl.losses.BY_NAME[self.name](**self.options(classes), **more)

    def reference(self, z, y, **keywords):
        """The value and gradient from fusedloss.reference."""
        keywords |= self.options(z.shape[keywords.get("axis", -1)])
        names = (self.name, f"{self.name}_grad")
        return tuple(getattr(reference, name)(z, y, **keywords) for name in names)

    def bound(self, z, y):
        """The error allowed to each sample, in epsilons."""
        bound = self.error_bound
        bound = bound(z, y, **self.settings) if callable(bound) else bound
        return np.broadcast_to(bound, len(z))

    def exact(self, z, y):
        """The exact value, gradient and Hessian of a flat array, or of a matrix of rows."""
        formula, options = getattr(oracle, self.name), self.options(z.shape[-1])
        if self.has_spread:
            return oracle.pairs(formula, (z[:, 0] - y).astype(z.dtype), z[:, 1])
        if self.targets == "values":
            z, y = (z - y).astype(z.dtype), np.zeros_like(y)
        if self.has_classes:
            dense = y if y.shape == z.shape else one_hot(y, z.shape[-1])
            value, grad, hess = oracle.rows(formula, z, dense, **options)
        else:
            value, grad, hess = oracle.elementwise(formula, z, y, **options)
        if self.name in VALUE_SCALES:
            value = value._replace(scale=VALUE_SCALES[self.name](value.scale, z, y, **options))
        return value, grad, hess


def one_hot(labels, classes, dtype=np.float64):
    return (np.asarray(labels)[..., None] == np.arange(classes)).astype(dtype)


CASES = [Case(*row, settings) for *row, variants in TABLE for settings in [{}, *variants]]
DEFAULTS = {case.name: case for case in CASES if not case.settings}


def every(cases, where=lambda case: True):
    """Run a test for each of `cases` that `where` accepts."""
    return pytest.mark.parametrize("case", list(filter(where, cases)), ids=repr)


def every_loss(where=lambda case: True):
    return every(DEFAULTS.values(), where)


def every_option(where=lambda case: True):
    return every(CASES, where)


every_float = pytest.mark.parametrize("dtype", FLOATS)
