"""Each function as a user would write it, once for NumPy, PyTorch and JAX.

A library's subclass swaps in its own routines. A loss returns its per-sample values and a
function for their gradient, which only NumPy calls: the others differentiate for themselves. If
that function is None, NumPy sits out the cases with a gradient. Options default as fusedloss's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.cases import ELEMENTWISE, ROW_FUNCTIONS, Case

Tensor = Any
Terms = tuple[Tensor, Callable[[], Tensor] | None]


class Formulas:
    xp: Any = np

    def __init__(self, case: Case) -> None:
        self.function, self.axis = case.function, case.axis
        if case.variant in ("softcap", "z_loss"):  # no library's own function has these
            self.function = "extended_cross_entropy"
        self.options = {
            name: self.xp.asarray(np.array(x, case.dtype)) if type(x) is tuple else x
            for name, x in case.options.items()
        }

    def value(self, z: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        if self.function in ROW_FUNCTIONS:
            formula = getattr(self, self.function)
            return formula(z) if y is None else formula(z, y)
        return self.mean(self.terms(z, y)[0], weight)

    def value_and_grad(self, z: Tensor, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        losses, gradient = self.terms(z, y)
        grad = gradient()
        if weight is None:
            grad /= losses.size
        else:
            share = weight / weight.sum()
            grad *= share if self.function in ELEMENTWISE else self.column(share)
        return self.mean(losses, weight), grad

    def terms(self, z: Tensor, y: Tensor) -> Terms:
        return getattr(self, self.function)(z, y, **self.options)

    # Building blocks

    def mean(self, losses: Tensor, weight: Tensor) -> Tensor:
        return losses.mean() if weight is None else (losses * weight).sum() / weight.sum()

    def relu(self, x: Tensor) -> Tensor:
        return self.xp.maximum(x, 0)

    def sigmoid(self, z: Tensor) -> Tensor:
        return 1 / (1 + self.xp.exp(-z))

    def softplus(self, z: Tensor) -> Tensor:
        return self.relu(z) + self.xp.log1p(self.xp.exp(-abs(z)))

    def column(self, per_row: Tensor) -> Tensor:
        return per_row[..., None] if self.axis == -1 else per_row[:, None]

    def pick(self, z: Tensor, y: Tensor) -> Tensor:
        return self.xp.take_along_axis(z, self.column(y), self.axis).squeeze(self.axis)

    def is_label(self, z: Tensor, y: Tensor) -> Tensor:
        classes = self.xp.arange(z.shape[self.axis])
        return self.column(y) == (classes if self.axis == -1 else classes[:, None, None])

    def add_at(self, grad: Tensor, y: Tensor, amount: Tensor) -> Tensor:
        np.put_along_axis(grad, self.column(y), self.column(self.pick(grad, y) + amount), self.axis)
        return grad

    # Row functions

    def logsumexp(self, z: Tensor) -> Tensor:
        top = z.max(self.axis)
        return top + np.log(np.exp(z - self.column(top)).sum(self.axis))

    def softmax(self, z: Tensor) -> Tensor:
        odds = np.exp(z - z.max(self.axis, keepdims=True))
        odds /= odds.sum(self.axis, keepdims=True)
        return odds

    def log_softmax(self, z: Tensor) -> Tensor:
        return z - self.column(self.logsumexp(z))

    def accuracy(self, z: Tensor, y: Tensor) -> Tensor:
        return (z.argmax(self.axis) == y).mean(dtype=z.dtype)

    # Elementwise losses

    def mse(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        return r * r, lambda: 2 * r

    def mae(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        return abs(r), lambda: np.sign(r)

    def huber(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        clipped = self.xp.clip(r, -1, 1)
        return clipped * (r - 0.5 * clipped), lambda: clipped

    def pseudo_huber(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        root = self.xp.sqrt(1 + r * r)
        return root - 1, lambda: r / root

    def pinball(self, z: Tensor, y: Tensor, quantile: Tensor = 0.5) -> Terms:
        r = z - y
        return self.relu(r) - quantile * r, lambda: (r > 0) - r.dtype.type(quantile)

    def expectile(self, z: Tensor, y: Tensor, level: Tensor = 0.5) -> Terms:
        r = z - y
        half_slope = self.xp.where(r > 0, (1 - level) * r, level * r)
        return half_slope * r, lambda: 2 * half_slope

    def mape(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        return abs(r / y), lambda: np.sign(r) / abs(y)

    def msle(self, z: Tensor, y: Tensor) -> Terms:
        gap = self.xp.log((1 + z) / (1 + y))
        return gap * gap, lambda: 2 * gap / (1 + z)

    def log_cosh(self, z: Tensor, y: Tensor) -> Terms:
        r = z - y
        return self.xp.log(self.xp.cosh(r)), lambda: np.tanh(r)

    def tweedie(self, z: Tensor, y: Tensor, power: float = 1.5) -> Terms:
        if power == 1:
            mean = self.xp.exp(z)
            return mean - y * (1 + z - self.xp.log(self.xp.where(y > 0, y, 1))), lambda: mean - y
        a, b = 2 - power, 1 - power
        rising, falling = self.xp.exp(a * z), y * self.xp.exp(b * z)
        return y**a / (a * b) - falling / b + rising / a, lambda: rising - falling

    def logistic(self, z: Tensor, y: Tensor, pos_weight: Tensor = None) -> Terms:
        if pos_weight is None:
            return self.softplus(z) - z * y, lambda: self.sigmoid(z) - y
        positive = pos_weight * y
        both = positive + (1 - y)
        return both * self.softplus(z) - z * positive, lambda: both * self.sigmoid(z) - positive

    def sigmoid_focal(self, z: Tensor, y: Tensor, gamma: float = 2, alpha: Tensor = None) -> Terms:
        if alpha is not None:
            losses, unbalanced = self.sigmoid_focal(z, y, gamma)
            balance = (1 - alpha) + y * (2 * alpha - 1)
            return balance * losses, lambda: balance * unbalanced()
        plain, p, sign = self.logistic(z, y)[0], self.sigmoid(z), 1 - 2 * y
        miss = y + sign * p

        def gradient() -> Tensor:
            return miss ** (gamma - 1) * (miss * (p - y) + gamma * sign * p * (1 - p) * plain)

        return miss**gamma * plain, gradient

    def sigmoid_mse(self, z: Tensor, y: Tensor) -> Terms:
        p = self.sigmoid(z)
        r = p - y
        return r * r, lambda: 2 * r * p * (1 - p)

    def hinge(self, z: Tensor, y: Tensor) -> Terms:
        slope = 1 - 2 * y
        losses = self.relu(1 + slope * z)
        return losses, lambda: slope * (losses > 0)

    def binary_log_loss(self, p: Tensor, y: Tensor) -> Terms:
        q = 1 - p
        return -y * self.xp.log(p) - (1 - y) * self.xp.log(q), lambda: (p - y) / (p * q)

    # Losses over a class axis

    def extended_cross_entropy(
        self, z: Tensor, y: Tensor, softcap: float = 0, z_loss: float = 0
    ) -> Terms:
        if softcap:
            bent = self.xp.tanh(z * (1 / softcap))
            losses, gradient = self.softmax_cross_entropy(softcap * bent, y)
            return losses, lambda: gradient() * (1 - bent * bent)
        total = self.logsumexp(z)

        def pulled() -> Tensor:
            return np.exp(z - self.column(total)) * self.column(1 + 2 * z_loss * total)

        return total - self.pick(z, y) + z_loss * total**2, lambda: self.add_at(pulled(), y, -1)

    def softmax_cross_entropy(self, z: Tensor, y: Tensor, label_smoothing: float = 0) -> Terms:
        total = self.logsumexp(z)

        def p() -> Tensor:
            return np.exp(z - self.column(total))

        if y.ndim == z.ndim:
            return total - (y * z).sum(self.axis), lambda: p() - y
        if not label_smoothing:
            return total - self.pick(z, y), lambda: self.add_at(p(), y, -1)
        kept, spread = 1 - label_smoothing, label_smoothing / z.shape[self.axis]
        losses = total - kept * self.pick(z, y) - spread * z.sum(self.axis)
        return losses, lambda: self.add_at(p() - spread, y, -kept)

    def softmax_focal(self, z: Tensor, y: Tensor) -> Terms:
        plain, gradient = self.softmax_cross_entropy(z, y)
        p = self.xp.exp(-plain)
        miss = 1 - p
        return miss**2 * plain, lambda: gradient() * self.column(miss * (miss + 2 * p * plain))

    def softmax_kl(self, z: Tensor, teacher: Tensor, reverse: bool = False) -> Terms:
        log_p, log_t = self.log_softmax(z), self.log_softmax(teacher)
        if reverse:
            p, excess = self.xp.exp(log_p), log_p - log_t
            losses = (p * excess).sum(self.axis)
            return losses, lambda: p * (excess - self.column(losses))
        t = self.xp.exp(log_t)
        return (t * (log_t - log_p)).sum(self.axis), lambda: np.exp(log_p) - t

    def softmax_js(self, z: Tensor, teacher: Tensor) -> Terms:
        log_p, log_t = self.log_softmax(z), self.log_softmax(teacher)
        p, t = self.xp.exp(log_p), self.xp.exp(log_t)
        log_m = self.xp.log(0.5 * (p + t))
        own = (p * (log_p - log_m)).sum(self.axis)
        losses = 0.5 * (own + (t * (log_t - log_m)).sum(self.axis))
        return losses, lambda: 0.5 * p * (log_p - log_m - self.column(own))

    def gaussian_nll(self, z: Tensor, y: Tensor) -> Terms:
        mean, log_sigma = (z[..., k] if self.axis == -1 else z[:, k] for k in (0, 1))
        precision = self.xp.exp(-log_sigma)
        u = (mean - y) * precision
        losses = 0.5 * u * u + log_sigma + 0.5 * math.log(math.tau)
        return losses, lambda: np.stack([u * precision, 1 - u * u], self.axis)

    def multiclass_hinge(self, z: Tensor, y: Tensor) -> Terms:
        rivals = self.xp.where(self.is_label(z, y), -np.inf, z)
        losses = self.relu(1 + self.xp.amax(rivals, self.axis) - self.pick(z, y))

        def gradient() -> Tensor:
            active = np.sign(losses)
            grad = self.add_at(np.zeros(z.shape, z.dtype), y, -active)
            return self.add_at(grad, rivals.argmax(self.axis), active)

        return losses, gradient

    def log_loss(self, p: Tensor, y: Tensor) -> Terms:
        hit = self.pick(p, y)
        return -self.xp.log(hit), lambda: self.add_at(np.zeros(p.shape, p.dtype), y, -1 / hit)

    def dense_log_loss(self, p: Tensor, y: Tensor) -> Terms:
        """Reads every probability, as a loss that checks them must."""
        return -self.xp.log(self.xp.where(self.is_label(p, y), p, 0).sum(self.axis)), None

    def brier(self, p: Tensor, y: Tensor) -> Terms:
        losses = (p * p).sum(self.axis) - 2 * self.pick(p, y) + 1
        return losses, lambda: self.add_at(2 * p, y, -2)
