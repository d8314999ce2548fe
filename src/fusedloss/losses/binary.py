"""Losses for yes-or-no targets y, with z a logit and p = σ(z)."""

import math
from collections.abc import Sequence

import numpy as np

from .._errors import flag
from .._kernels import Kernel, Rules
from .base import ElementwiseLoss
from .constant_fit import ConstantFit, Vector
from .curvature import Curvature
from .one_line import one_line

UNIT_TARGET = Rules(
    target_values="a binary target must lie in [0, 1]; map labels of ±1 with (y + 1) / 2, and give"
    " padding a sample_weight of 0"
)


class Logistic(ElementwiseLoss):
    """Binary cross-entropy on logits: −pos_weight·y·log p − (1 − y)·log(1 − p).

    The target lies in [0, 1], and has the prediction's shape or is a scalar. `label_smoothing` ε
    replaces y by y·(1 − ε) + ε/2. `pos_weight` does not enter the mean's denominator, and may
    be a list, with an entry for each column of the last axis.

    >>> import fusedloss as fl
    >>> print(f"{fl.logistic([0.0], [1]):.4f} {fl.logistic([50.0], [1]):.4g}")
    0.6931 1.929e-22
    """

    name = "logistic"
    takes = "logits"
    pos_weight: float | Sequence[float] = 1.0
    label_smoothing: float = 0.0

    def _build(self) -> Kernel:
        pos_weight, smoothing = (
            self._per_column("pos_weight"),
            self._number("label_smoothing", 0, 1),
        )
        return self._kernel(
            "weighted_logistic" if self.pos_weight != 1 or smoothing else "logistic",
            UNIT_TARGET._replace(column_option="pos_weight"),
            pos_weight=pos_weight,
            label_smoothing=smoothing,
        )

    @property
    def curvature(self) -> Curvature:
        return Curvature("hessian")

    def _best_constant(self, fit: ConstantFit) -> Vector:
        # The loss is linear in the target, so one row stands for all.
        return super()._best_constant(fit.averaged())


class SigmoidFocal(ElementwiseLoss):
    """The focal loss on logits: α_t·(1 − p_t)^gamma times the logistic loss.

    Here p_t = y·p + (1 − y)(1 − p), and α_t = y·alpha + (1 − y)(1 − alpha), or 1 with no alpha.
    `alpha` may be a list, with an entry for each column of the last axis.
    The target lies in [0, 1], and has the prediction's shape or is a scalar.

    >>> import fusedloss as fl
    >>> round(fl.sigmoid_focal([0.0], [1], gamma=2.0), 4)  # ¼·log 2
    0.1733
    """

    name = "sigmoid_focal"
    takes = "logits"
    gamma: float = 2.0
    alpha: float | Sequence[float] | None = None

    def _build(self) -> Kernel:
        gamma = self._number("gamma")
        return self._kernel(
            "sigmoid_focal_squared" if gamma == 2 else "sigmoid_focal",
            UNIT_TARGET._replace(column_option="alpha"),
            gamma=gamma,
            alpha=0.0 if self.alpha is None else self._per_column("alpha", 1),
            has_alpha=self.alpha is not None,
        )


class SigmoidMSE(ElementwiseLoss):
    """Squared error through a sigmoid, (p − y)².

    The target lies in [0, 1], and has the prediction's shape or is a scalar.

    >>> import fusedloss as fl
    >>> fl.sigmoid_mse([0.0], [1])
    0.25
    """

    name = "sigmoid_mse"
    takes = "logits"

    def _build(self) -> Kernel:
        return self._kernel(rules=UNIT_TARGET)


class Hinge(ElementwiseLoss):
    """The hinge loss max(0, 1 − s·z), or its square. Both derivatives are 0 at the kink.

    The sign s is +1 for label 1, and −1 for label 0 or −1. The target has the prediction's shape,
    or is a scalar.

    >>> import fusedloss as fl
    >>> fl.hinge([0.5, 0.5, 2.0], [1, 0, 1], reduction="none")
    array([0.5, 1.5, 0. ])
    """

    name = "hinge"
    takes = "margins"
    squared: bool = False

    def _build(self) -> Kernel:
        squared = self._keep("squared", flag("squared", self.squared))
        rule = "a label must be 1, 0 or -1; for more classes, use multiclass_hinge"
        return self._kernel("squared_hinge" if squared else "hinge", Rules(target_values=rule))

    @property
    def has_kinks(self) -> bool:
        return not self.squared

    @property
    def curvature(self) -> Curvature:
        return Curvature("constant", 2.0 if self.squared else 1.0)


class BinaryLogLoss(ElementwiseLoss):
    """Binary cross-entropy on probabilities: −y·log p − (1 − y)·log(1 − p).

    The target lies in [0, 1], and has the prediction's shape or is a scalar. Nothing is clipped by
    default, so probability 0 on the true class costs inf. `eps` raises p and 1 − p to at least eps,
    and a clipped term has no derivatives. `eps=np.finfo(p.dtype).eps` gives scikit-learn's number.

    >>> import fusedloss as fl
    >>> round(fl.binary_log_loss([0.9, 0.2], [1, 0]), 4)
    0.1643
    """

    name = "binary_log_loss"
    takes = "probabilities"
    eps: float = 0.0

    def _build(self) -> Kernel:
        eps = self._number("eps", 0, 0.5)
        return self._kernel(
            rules=UNIT_TARGET._replace(for_logits="for logits, use logistic (the class Logistic)"),
            eps=eps,
            log_eps=math.log(eps) if eps else -math.inf,
        )

    def _best_constant(self, fit: ConstantFit) -> Vector:
        # Under eps, giving up on a rare outcome may cost less than its true frequency does.
        fit = fit.averaged()
        mean = fit.target_mean()
        return np.where(fit.values(mean.round()) < fit.values(mean), mean.round(), mean)


logistic = one_line(Logistic)
sigmoid_focal = one_line(SigmoidFocal)
sigmoid_mse = one_line(SigmoidMSE)
hinge = one_line(Hinge)
binary_log_loss = one_line(BinaryLogLoss)
