"""Losses on real-valued predictions, with r = prediction − target."""

import math
from collections.abc import Sequence

import numpy as np

from .._kernels import Kernel, Rules
from .base import ClassLoss, ElementwiseLoss, Loss
from .constant_fit import ConstantFit, Vector
from .constant_search import FAR_LOGIT
from .curvature import Curvature
from .one_line import one_line


class MSE(ElementwiseLoss):
    """Squared error, r². For the form with ½, use `Huber(delta=inf)`.

    The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> fl.mse([1.0, 2.0], [0.0, 5.0])
    5.0
    """

    name = "mse"
    takes = "values"

    def _build(self) -> Kernel:
        return self._kernel()

    @property
    def curvature(self) -> Curvature:
        return Curvature("constant", 2.0)

    def _best_constant(self, fit: ConstantFit) -> Vector:
        return fit.target_mean()


class MAE(ElementwiseLoss):
    """Absolute error, |r|. The gradient at r = 0 is 0.

    The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> fl.mae([1.0, 2.0], [0.0, 5.0])
    2.0
    """

    name = "mae"
    takes = "values"
    quantile = 0.5  # no option: it is least at the median

    def _build(self) -> Kernel:
        return self._kernel()

    @property
    def has_kinks(self) -> bool:
        return True


class Huber(ElementwiseLoss):
    """Huber's loss: ½r² for |r| ≤ delta, and delta·(|r| − ½·delta) beyond.

    The target has the prediction's shape, or is a scalar. The Hessian at |r| = delta is 1.

    >>> import fusedloss as fl
    >>> fl.huber([1.0, 5.0], [0.0, 0.0], delta=2.0, reduction="none")
    array([0.5, 8. ])
    """

    name = "huber"
    takes = "values"
    delta: float = 1.0

    def _build(self) -> Kernel:
        return self._kernel(delta=self._number("delta", open_low=True, open_high=False))


class PseudoHuber(ElementwiseLoss):
    """A smooth Huber loss, delta²·(√(1 + (r/delta)²) − 1).

    The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> round(fl.pseudo_huber([4.0], [0.0], delta=3.0), 9)
    6.0
    """

    name = "pseudo_huber"
    takes = "values"
    delta: float = 1.0

    def _build(self) -> Kernel:
        delta = self._number("delta", open_low=True, open_high=False)
        return self._kernel("huber" if delta == math.inf else "", delta=delta)


class Pinball(ElementwiseLoss):
    """The quantile loss, max(−quantile·r, (1 − quantile)·r). The gradient at r = 0 is 0.

    The target has the prediction's shape, or is a scalar. With a list of quantiles, one for each
    column of the last axis, a target that lacks that axis serves every column.

    >>> import fusedloss as fl
    >>> fl.pinball([0.0, 2.0], [1.0, 1.0], quantile=0.75, reduction="none")
    array([0.75, 0.25])
    """

    name = "pinball"
    takes = "values"
    quantile: float | Sequence[float] = 0.5

    def _build(self) -> Kernel:
        rules = Rules(column_option="quantile")
        return self._kernel(rules=rules, quantile=self._per_column("quantile", 1))

    @property
    def has_kinks(self) -> bool:
        return True


class Expectile(ElementwiseLoss):
    """Asymmetric squared error: (1 − level)·r² for r > 0, and otherwise level·r².

    The target has the prediction's shape, or is a scalar. With a list of levels, one for each
    column of the last axis, a target that lacks that axis serves every column.

    >>> import fusedloss as fl
    >>> fl.expectile([0.0, 4.0], [2.0, 2.0], level=0.75, reduction="none")
    array([3., 1.])
    """

    name = "expectile"
    takes = "values"
    level: float | Sequence[float] = 0.5

    def _build(self) -> Kernel:
        return self._kernel(rules=Rules(column_option="level"), level=self._per_column("level", 1))


class LogCosh(ElementwiseLoss):
    """log cosh r: ½r² for small errors, and |r| − log 2 for large ones.

    The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> print(f"{fl.log_cosh([1e-10], [0.0]):.3g} {fl.log_cosh([1000.0], [0.0]):.3f}")
    5e-21 999.307
    """

    name = "log_cosh"
    takes = "values"

    def _build(self) -> Kernel:
        return self._kernel()


class MAPE(ElementwiseLoss):
    """Relative error, |r|/|target|, as a fraction. The gradient at r = 0 is 0.

    The target is never 0, and has the prediction's shape or is a scalar.

    >>> import fusedloss as fl
    >>> fl.mape([3.0, -1.0], [4.0, -2.0])
    0.375
    """

    name = "mape"
    takes = "values"
    quantile = 0.5  # no option: it is least at a median, weighted by its slopes

    def _build(self) -> Kernel:
        rule = "mape divides by the target; give such samples a sample_weight of 0, or use mae"
        return self._kernel(rules=Rules(target_values=rule))

    @property
    def has_kinks(self) -> bool:
        return True


class MSLE(ElementwiseLoss):
    """Squared logarithmic error, (log(1 + prediction) − log(1 + target))².

    Both are above −1. The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> round(fl.msle([3.0], [1.0]), 4)  # (log 2)²
    0.4805
    """

    name = "msle"
    takes = "values"
    lowest_prediction = -1.0

    def _build(self, formula: str = "msle") -> Kernel:
        rule = "msle takes the logarithm of 1 + it, so it must be above -1"
        return self._kernel(formula, Rules(target_values=rule, prediction_values=rule))

    @property
    def extended(self) -> Loss:
        return _ExtendedMSLE()

    def _best_constant(self, fit: ConstantFit) -> Vector:
        return np.expm1(fit.mean(np.log1p(fit.target)))


class _ExtendedMSLE(MSLE):
    """From a prediction within 1e-6 of −1 down, it follows its tangent."""

    def _build(self, formula: str = "extended_msle") -> Kernel:
        return super()._build(formula)


_SHORT_TWEEDIES = {
    1: "poisson",
    1.5: "tweedie_three_halves",
    2: "gamma_deviance",
    3: "inverse_gaussian",
}


class Tweedie(ElementwiseLoss):
    """Half the Tweedie unit deviance of a target y ≥ 0 at the mean μ = exp(prediction).

    With p = power, it is y^(2−p)/((1−p)(2−p)) − y·μ^(1−p)/(1−p) + μ^(2−p)/(2−p). Its limit at
    power 1 is the Poisson loss, and at power 2 the gamma loss. From 2 on it needs y > 0.
    The target has the prediction's shape, or is a scalar.

    >>> import fusedloss as fl
    >>> round(fl.tweedie([0.0], [3.0], power=1), 4)  # 3·log 3 − 3 + 1
    1.2958
    """

    name = "tweedie"
    takes = "log_means"
    power: float = 1.5

    def _build(self) -> Kernel:
        power = self._number("power", 1)
        rule = "positive; a power below 2 allows zeros" if power >= 2 else "not negative"
        formula = _SHORT_TWEEDIES.get(power, "tweedie")
        rules = Rules(target_values=f"with power={power:g} a target must be finite and {rule}")
        return self._kernel(formula, rules, power=power)

    @property
    def curvature(self) -> Curvature:
        if self.power > 2:  # the Hessian is negative for small targets
            return Curvature("unit_step")
        # Both boosters damp Poisson steps, by taking the Hessian at a score 0.7 higher.
        return Curvature("hessian", math.exp(0.7) if self.power == 1 else 1.0)

    def _best_constant(self, fit: ConstantFit) -> Vector:
        mean = fit.target_mean()
        return np.log(mean) if mean.all() else super()._best_constant(fit)


class GaussianNLL(ClassLoss):
    """The normal distribution's negative log-likelihood, ½((μ − y)/σ)² + log σ + ½·log 2π.

    The prediction has μ and log σ along `axis`. The target y lacks that axis, or is a scalar.

    >>> import fusedloss as fl
    >>> round(fl.gaussian_nll([[3.0, 0.0]], [1.0]), 4)  # 2 + ½·log 2π
    2.9189
    """

    name = "gaussian_nll"
    takes = "values"
    targets = ("values",)

    def _build(self) -> Kernel:
        return self._kernel()

    @property
    def columns(self) -> int:
        return 2

    @property
    def curvature(self) -> Curvature:
        return Curvature("hessian", least=(0.0, 4.0))  # twice the expected Hessian of log σ

    def _best_constant(self, fit: ConstantFit) -> Vector:
        mean = fit.target_mean()
        farthest = abs(fit.target - mean).max()
        if not farthest:
            return np.array([mean, -FAR_LOGIT])
        variance = fit.mean(np.square((fit.target - mean) / farthest))
        return np.array([mean, np.log(farthest) + np.log(variance) / 2])


mse = one_line(MSE)
mae = one_line(MAE)
huber = one_line(Huber)
pseudo_huber = one_line(PseudoHuber)
pinball = one_line(Pinball)
expectile = one_line(Expectile)
log_cosh = one_line(LogCosh)
mape = one_line(MAPE)
msle = one_line(MSLE)
tweedie = one_line(Tweedie)
gaussian_nll = one_line(GaussianNLL)
