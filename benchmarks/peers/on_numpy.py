"""The peers that work on NumPy arrays."""

import os
from functools import partial

import numpy as np
from scipy import special
from sklearn._loss import loss as sklearn_losses

from benchmarks.cases import COLUMNS, CROSS_ENTROPY, ELEMENTWISE, Array, Call, Case, Inputs
from benchmarks.peers.formulas import Formulas, Terms
from fusedloss import reference as definitions


def reference(case: Case, inputs: Inputs) -> Call | None:
    if case.function not in definitions.__all__ or case.is_large:
        return None  # its care costs seconds there, and the plain formula is ahead of it
    value = case.bind(getattr(definitions, case.function), inputs)
    if not case.gradient:
        return value
    gradient = case.bind(getattr(definitions, f"{case.function}_grad"), inputs)
    return lambda: (value(), gradient())


def numpy(case: Case, inputs: Inputs, library: type[Formulas] = Formulas) -> Call | None:
    formulas = library(case)
    if case.gradient and formulas.terms(inputs.prediction[:1], inputs.target[:1])[1] is None:
        return None
    return partial(formulas.value_and_grad if case.gradient else formulas.value, *inputs)


class SciPyFormulas(Formulas):
    sigmoid = staticmethod(special.expit)
    softplus = staticmethod(special.softplus)

    def logsumexp(self, z: Array) -> Array:
        return special.logsumexp(z, self.axis)

    def softmax(self, z: Array) -> Array:
        return special.softmax(z, self.axis)

    def log_softmax(self, z: Array) -> Array:
        return special.log_softmax(z, self.axis)

    def huber(self, z: Array, y: Array) -> Terms:
        r = z - y
        return special.huber(r.dtype.type(1), r), lambda: r.clip(-1, 1)


def scipy(case: Case, inputs: Inputs) -> Call | None:
    covered = ("huber", "logistic", CROSS_ENTROPY, "logsumexp", "softmax", "log_softmax")
    return numpy(case, inputs, SciPyFormulas) if case.function in covered else None


SKLEARN = {
    "mse": sklearn_losses.HalfSquaredError,
    "mae": sklearn_losses.AbsoluteError,
    "huber": partial(sklearn_losses.HuberLoss, delta=1.0),
    "pinball": sklearn_losses.PinballLoss,
    "tweedie": sklearn_losses.HalfTweedieLoss,
    "logistic": sklearn_losses.HalfBinomialLoss,
    CROSS_ENTROPY: sklearn_losses.HalfMultinomialLoss,
}


def sklearn(case: Case, inputs: Inputs) -> Call | None:
    lacks_variant = case.variant in ("soft", "smoothed", "softcap", "z_loss", *COLUMNS)
    if case.function not in SKLEARN or len(case.shape) > 2 or lacks_variant:
        return None
    z, y, weight = inputs
    options = case.options if case.function in ELEMENTWISE else {"n_classes": z.shape[1]}
    loss = SKLEARN[case.function](**options)
    y = y.astype(z.dtype)
    threads = 1 if case.is_tiny else os.cpu_count()
    # Whatever depends on the targets alone is left out of the timing, as in scikit-learn's fits.
    scale = (2 if case.function == "mse" else 1) / float(len(y) if weight is None else weight.sum())
    is_tweedie = case.function == "tweedie"
    constant = np.average(loss.constant_to_optimal_zero(y), weights=weight) if is_tweedie else 0

    def value() -> float:
        return loss.loss(y, z, weight, n_threads=threads).sum() * scale + constant

    def value_and_grad() -> tuple[float, Array]:
        losses, grad = loss.loss_gradient(y, z, weight, n_threads=threads)
        grad *= scale
        return losses.sum() * scale + constant, grad

    return value_and_grad if case.gradient else value
