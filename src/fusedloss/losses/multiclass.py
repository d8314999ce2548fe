"""Losses over a class axis, with p the predicted distribution and t the target's."""

import numpy as np
from numpy.typing import ArrayLike

from .._errors import flag
from .._kernels import Kernel, Rules
from .._softmax import LEAST_TEMPERATURE, logsumexp
from .base import ClassLoss
from .constant_fit import ConstantFit, Vector
from .constant_search import FAR_LOGIT, root
from .curvature import Curvature
from .one_line import one_line

LEAST_SOFTCAP = 1e-150  # the Hessian divides by its square
FOR_LOGITS = "for logits, use softmax_cross_entropy (the class SoftmaxCrossEntropy)"


def _binary(function: str, loss: str) -> str:
    return f"with one score for each sample, use the binary loss {function} (the class {loss})"


class SoftmaxCrossEntropy(ClassLoss):
    """Cross-entropy on logits z: −Σₖ wₖ·qₖ·log pₖ, with p = softmax(z / temperature).

    The prediction has K classes along `axis`. The target holds class indices, in the prediction's
    shape without that axis, or distributions t, in the prediction's shape. Then w is
    `class_weight`, and q = (1 − ε)·t + ε/K for `label_smoothing` ε. A sample labelled
    `ignore_index` counts for nothing. Under class weights, a sample adds Σₖ wₖ·tₖ to the mean's
    denominator.

    `softcap` c first replaces z by c·tanh(z/c), though −inf still masks its class. `z_loss` λ adds
    λ·logsumexp(z / temperature)², times the sample's part of the denominator.

    >>> import fusedloss as fl
    >>> print(f"{fl.softmax_cross_entropy([[45.0, 0.0, -1.0]], [0]):.4e}")
    3.9156e-20
    """

    name = "softmax_cross_entropy"
    takes = "logits"
    class_weight: ArrayLike | None = None
    label_smoothing: float = 0.0
    ignore_index: int | None = None
    temperature: float = 1.0
    softcap: float | None = None
    z_loss: float = 0.0

    def _build(self) -> Kernel:
        softcap = 0.0 if self.softcap is None else self._number("softcap", LEAST_SOFTCAP)
        z_loss = self._number("z_loss")
        return self._kernel(
            "extended_cross_entropy" if softcap or z_loss else "softmax_cross_entropy",
            Rules(for_one_score=_binary("logistic", "Logistic")),
            class_weight=None
            if self.class_weight is None
            else self._keep_per_class("class_weight"),
            label_smoothing=self._number("label_smoothing", 0, 1),
            temperature=self._number("temperature", LEAST_TEMPERATURE),
            softcap=softcap,
            z_loss=z_loss,
        )

    @property
    def is_log_likelihood(self) -> bool:
        return self.class_weight is None and self.label_smoothing == self.z_loss == 0

    @property
    def curvature(self) -> Curvature:
        return Curvature("hessian" if self.softcap is None else "unit_step")  # a cap is not convex

    def _best_constant(self, fit: ConstantFit) -> Vector:
        """Under a cap, each logit is the logarithm of its class's mass plus one offset, clipped."""
        if self.softcap is None:
            return super()._best_constant(fit)
        shares, smoothing = fit.target_mean(), self.label_smoothing
        weight = 1.0 if self.class_weight is None else np.asarray(self.class_weight)
        mass = weight * ((1 - smoothing) * shares + smoothing / fit.columns)
        reach, pull = self.softcap / self.temperature, 2 * self.z_loss * np.sum(weight * shares)

        def scaled_logits(offset: Vector) -> Vector:
            return np.asarray(np.log(mass) + offset).clip(-reach, reach)

        def relative_gradient(offset: Vector) -> Vector:
            log_z = logsumexp(scaled_logits(offset))
            ratio: Vector = np.exp(offset - log_z) * (mass.sum() + pull * log_z)
            return np.round(ratio - 1, 12)

        tanh = scaled_logits(root(relative_gradient)) / reach
        return np.asarray(self.softcap * np.arctanh(tanh.clip(1e-12 - 1, 1 - 1e-12)))


class SoftmaxFocal(ClassLoss):
    """The focal loss on logits z: −Σₖ tₖ·αₖ·(1 − pₖ)^gamma·log pₖ, with p = softmax(z).

    The target holds class indices, in the prediction's shape without `axis`, or distributions, in
    the prediction's shape. `alpha` is a number or one for each class, and does not enter the mean's
    denominator. A sample labelled `ignore_index` counts for nothing.

    >>> import fusedloss as fl
    >>> round(fl.softmax_focal([[0.0, 0.0]], [1], gamma=2.0), 4)  # ¼·log 2
    0.1733
    """

    name = "softmax_focal"
    takes = "logits"
    gamma: float = 2.0
    alpha: float | ArrayLike | None = None
    ignore_index: int | None = None

    def _build(self) -> Kernel:
        alpha, per_class = 1.0, None
        if np.iterable(self.alpha) and not isinstance(self.alpha, str):
            per_class = self._keep_per_class("alpha")
        elif self.alpha is not None:
            alpha = self._number("alpha")
        return self._kernel(
            gamma=self._number("gamma"),
            alpha=alpha,
            rules=Rules(
                class_weight="alpha", for_one_score=_binary("sigmoid_focal", "SigmoidFocal")
            ),
            class_weight=per_class,
        )


class SoftmaxKL(ClassLoss):
    """The distillation loss KL(softmax(teacher / temperature) ‖ softmax(z / temperature)).

    The target holds the teacher's logits, in the prediction's shape. `reverse` swaps the two
    distributions. The result is not multiplied by temperature².

    >>> import fusedloss as fl
    >>> print(f"{fl.softmax_kl([[0.0, 1e-6]], [[0.0, 0.0]]):.3g}")
    1.25e-13
    """

    name = "softmax_kl"
    takes = "logits"
    targets = ("scores",)
    temperature: float = 1.0
    reverse: bool = False

    def _build(self) -> Kernel:
        reverse = self._keep("reverse", flag("reverse", self.reverse))
        return self._kernel(
            "reverse_softmax_kl" if reverse else "softmax_kl",
            Rules(for_one_score=_binary("logistic", "Logistic")),
            temperature=self._number("temperature", LEAST_TEMPERATURE),
        )

    def _best_constant(self, fit: ConstantFit) -> Vector:
        if not self.reverse:
            return super()._best_constant(fit)
        mean = fit.mean(fit.target - fit.target.max(axis=1, keepdims=True))
        allowed = mean > -np.inf  # by every teacher
        lowest = mean.min(initial=0, where=allowed)
        return np.where(allowed, mean, lowest - FAR_LOGIT * self.temperature)


class SoftmaxJS(ClassLoss):
    """The Jensen-Shannon divergence β·KL(t ‖ m) + (1 − β)·KL(p ‖ m), with m = βt + (1 − β)p.

    The target holds the teacher's logits, in the prediction's shape. Then t and p are the softmax
    of the teacher and of the prediction, each over `temperature`, and β is `beta`. The result is
    not multiplied by temperature².

    >>> import fusedloss as fl
    >>> round(fl.softmax_js([[0.0, -99.0]], [[-99.0, 0.0]]), 4)  # log 2
    0.6931
    """

    name = "softmax_js"
    takes = "logits"
    targets = ("scores",)
    beta: float = 0.5
    temperature: float = 1.0

    def _build(self) -> Kernel:
        return self._kernel(
            rules=Rules(for_one_score=_binary("logistic", "Logistic")),
            beta=self._number("beta", 0, 1, open_low=True, open_high=True),
            temperature=self._number("temperature", LEAST_TEMPERATURE),
        )


class MulticlassHinge(ClassLoss):
    """Crammer and Singer's hinge loss: max(0, 1 + the best rival's score − the label's score).

    The target holds class indices, in the prediction's shape without `axis`. The first of tied
    rivals takes the gradient. A sample labelled `ignore_index` counts for nothing.

    >>> import fusedloss as fl
    >>> fl.multiclass_hinge([[2.0, 1.5, -1.0]], [0])
    0.5
    """

    name = "multiclass_hinge"
    takes = "margins"
    targets = ("labels",)
    ignore_index: int | None = None

    def _build(self) -> Kernel:
        return self._kernel(rules=Rules(for_one_score=_binary("hinge", "Hinge")))

    @property
    def has_kinks(self) -> bool:
        return True

    @property
    def curvature(self) -> Curvature:
        return Curvature("constant")

    def _best_constant(self, fit: ConstantFit) -> Vector:
        return np.where(fit.target_mean() > 0.5, 1.0, 0.0)  # only a majority earns a margin


class LogLoss(ClassLoss):
    """Cross-entropy on probabilities: −Σₖ tₖ·log pₖ.

    The target holds class indices, in the prediction's shape without `axis`, or distributions, in
    the prediction's shape. Nothing is clipped by default, so probability 0 on the true class costs
    inf. `eps` raises p to at least eps, and a clipped term has no derivatives.
    `eps=np.finfo(p.dtype).eps` gives scikit-learn's number.

    >>> import fusedloss as fl
    >>> round(fl.log_loss([[0.7, 0.2, 0.1]], [0]), 4)
    0.3567
    """

    name = "log_loss"
    takes = "probabilities"
    eps: float = 0.0
    ignore_index: int | None = None

    def _build(self) -> Kernel:
        binary = _binary("binary_log_loss", "BinaryLogLoss")
        return self._kernel(
            eps=self._number("eps", 0, 0.5),
            rules=Rules(for_logits=FOR_LOGITS, for_one_score=binary),
        )

    @property
    def is_log_likelihood(self) -> bool:
        return True

    def _best_constant(self, fit: ConstantFit) -> Vector:
        # Under eps, giving up on the rarest classes may cost less than their frequencies do.
        shares = fit.target_mean()
        cuts = np.unique(np.append(shares[shares < min(np.e * self.eps, shares.max())], 0))
        kept = (np.where(shares > cut, shares, 0) for cut in cuts)
        candidates: list[Vector] = [p / p.sum() for p in kept]
        return min(candidates, key=lambda p: float(fit.values(p)))


class Brier(ClassLoss):
    """The Brier score of probabilities: Σₖ (pₖ − tₖ)².

    The target holds class indices, in the prediction's shape without `axis`, or distributions, in
    the prediction's shape. A sample labelled `ignore_index` counts for nothing.

    >>> import fusedloss as fl
    >>> fl.brier([[0.75, 0.25]], [0])
    0.125
    """

    name = "brier"
    takes = "probabilities"
    ignore_index: int | None = None

    def _build(self) -> Kernel:
        return self._kernel(rules=Rules(for_logits=FOR_LOGITS, for_one_score=_binary("mse", "MSE")))

    def _best_constant(self, fit: ConstantFit) -> Vector:
        shares = fit.target_mean()
        return shares / float(shares.sum())


softmax_cross_entropy = one_line(SoftmaxCrossEntropy)
softmax_focal = one_line(SoftmaxFocal)
softmax_kl = one_line(SoftmaxKL)
softmax_js = one_line(SoftmaxJS)
multiclass_hinge = one_line(MulticlassHinge)
log_loss = one_line(LogLoss)
brier = one_line(Brier)
