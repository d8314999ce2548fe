"""Losses with one term an element: r is prediction − target, z a logit and y the target."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ._frame import (
    Array,
    elementwise,
    elementwise_grad,
    per_column,
    regression,
    regression_grad,
    times,
)


@regression
def mse(r: Array) -> Array:
    """r², with no ½."""
    return np.square(r)


@regression_grad
def mse_grad(r: Array) -> Array:
    """2r."""
    return 2 * r


@regression
def mae(r: Array) -> Array:
    """|r|."""
    return np.abs(r)


@regression_grad
def mae_grad(r: Array) -> Array:
    """The sign of r."""
    return np.sign(r)


@regression
def huber(r: Array, *, delta: float = 1.0) -> Array:
    """½r² up to |r| = δ, and δ(|r| − ½δ) beyond."""
    size = np.abs(r)
    if delta == math.inf:
        return 0.5 * size * size
    slope = np.minimum(size, delta)
    return slope * (size - 0.5 * slope)


@regression_grad
def huber_grad(r: Array, *, delta: float = 1.0) -> Array:
    """r, held within ±δ."""
    return np.clip(r, -delta, delta)


@regression
def pseudo_huber(r: Array, *, delta: float = 1.0) -> Array:
    """δ²(√(1 + (r/δ)²) − 1), as r²/(1 + √(1 + (r/δ)²)) to keep a small r."""
    return np.where(np.isinf(r), np.inf, r * (r / (1 + np.hypot(1, r / delta))))


@regression_grad
def pseudo_huber_grad(r: Array, *, delta: float = 1.0) -> Array:
    """r/√(1 + (r/δ)²)."""
    return np.where(np.isinf(r), np.sign(r) * delta, r / np.hypot(1, r / delta))


def _side_weight(r: Array, level: ArrayLike) -> Array:
    below, above = per_column(level, r)
    return np.where(r > 0, above, below)


@regression
def pinball(r: Array, *, quantile: ArrayLike = 0.5) -> Array:
    """max(−q·r, (1 − q)·r)."""
    return _side_weight(r, quantile) * np.abs(r)


@regression_grad
def pinball_grad(r: Array, *, quantile: ArrayLike = 0.5) -> Array:
    """−q below the target, 1 − q above it, and 0 on it."""
    return _side_weight(r, quantile) * np.sign(r)


@regression
def expectile(r: Array, *, level: ArrayLike = 0.5) -> Array:
    """(1 − τ)r² above the target, and τr² below it."""
    return _side_weight(r, level) * r * r


@regression_grad
def expectile_grad(r: Array, *, level: ArrayLike = 0.5) -> Array:
    """2(1 − τ)r above the target, and 2τr below it."""
    return 2 * _side_weight(r, level) * r


@regression
def log_cosh(r: Array) -> Array:
    """log cosh r, as log(1 + 2·sinh²(r/2)) to keep a small r. Past 20 it is a straight line."""
    size = np.abs(r)
    curved = np.minimum(size, 20)
    return np.log1p(2 * np.sinh(curved / 2) ** 2) + (size - curved)


@regression_grad
def log_cosh_grad(r: Array) -> Array:
    """tanh r."""
    return np.tanh(r)


@elementwise
def mape(z: Array, y: Array) -> Array:
    """|z − y|/|y|."""
    return np.abs((z - y) / y)


@elementwise_grad
def mape_grad(z: Array, y: Array) -> Array:
    """The sign of z − y, over |y|."""
    return np.sign(z - y) / np.abs(y)


def _log1p_gap(z: Array, y: Array) -> Array:
    """log(1 + z) − log(1 + y), as one logarithm, to keep its digits where z is near y."""
    return np.sign(z - y) * np.log1p(np.abs(z - y) / (1 + np.minimum(z, y)))


@elementwise
def msle(z: Array, y: Array) -> Array:
    """(log(1 + z) − log(1 + y))²."""
    return np.square(_log1p_gap(z, y))


@elementwise_grad
def msle_grad(z: Array, y: Array) -> Array:
    """2(log(1 + z) − log(1 + y))/(1 + z)."""
    return times(2 / (1 + z), _log1p_gap(z, y))


def _expm1_over(a: float, d: Array) -> Array:
    """(e^(a·d) − 1)/a, which is d at a = 0."""
    return np.expm1(a * d) / a if a else d


@elementwise
def tweedie(z: Array, y: Array, *, power: float = 1.5) -> Array:
    """Half the unit deviance at mean eᶻ, in a form that holds at powers 1 and 2 and near them."""
    a, b, d = 2 - power, 1 - power, z - np.log(y)
    losses = y ** (a / 2) * (_expm1_over(a, d) - _expm1_over(b, d)) * y ** (a / 2)
    if power > 2:  # far below the target, only a factor may have overflowed
        losses = np.where(d * b > 40, np.exp(a * z) / a - np.exp(b * z + np.log(y)) / b, losses)
    overflowed = np.isnan(losses) & ~np.isnan(z + y)
    return np.where(y == 0, np.exp(a * z) / a, np.where(overflowed, np.inf, losses))


@elementwise_grad
def tweedie_grad(z: Array, y: Array, *, power: float = 1.5) -> Array:
    """μ^(2 − power) − y·μ^(1 − power), at the mean μ = eᶻ."""
    if power > 2:  # one exponential, so that nothing overflows before the result does
        d = z - np.log(y)
        return np.sign(d) * np.exp(
            (2 - power) * z + np.maximum(-d, 0) + np.log(-np.expm1(-np.abs(d)))
        )
    rising, falling = (np.exp(k * z) if k else 1 for k in (2 - power, 1 - power))
    return np.where(np.isnan(z), z, rising - times(y, falling))


def _sigmoids(z: Array) -> tuple[Array, Array]:
    """p = σ(z) and q = 1 − p, each found on its own so that neither loses its tail."""
    return 1 / (1 + np.exp(-z)), 1 / (1 + np.exp(z))


def _logistic(z: Array, positive: Array, negative: Array) -> Array:
    """−positive·log σ(z) − negative·log σ(−z)."""
    size = np.abs(z)
    wrong_side = np.where(z < 0, positive, negative)
    return times(wrong_side, size) + (positive + negative) * np.log1p(np.exp(-size))


def _sides(y: Array, pos_weight: ArrayLike, smoothing: float) -> tuple[Array, Array]:
    """The weights on log p and on log(1 − p)."""
    pos_weight = np.asarray(pos_weight, y.dtype)
    if smoothing:
        positive, negative = (side * (1 - smoothing) + smoothing / 2 for side in (y, 1 - y))
        return pos_weight * positive, negative
    return pos_weight * y, 1 - y


@elementwise
def logistic(
    z: Array, y: Array, *, pos_weight: ArrayLike = 1.0, label_smoothing: float = 0.0
) -> Array:
    """−w₊·y·log p − (1 − y)·log(1 − p), with p = σ(z)."""
    return _logistic(z, *_sides(y, pos_weight, label_smoothing))


@elementwise_grad
def logistic_grad(
    z: Array, y: Array, *, pos_weight: ArrayLike = 1.0, label_smoothing: float = 0.0
) -> Array:
    """(1 − y)·p − w₊·y·(1 − p), which is p − y at w₊ = 1."""
    (p, q), (positive, negative) = _sigmoids(z), _sides(y, pos_weight, label_smoothing)
    return negative * p - positive * q


def _balance(y: Array, alpha: ArrayLike | None) -> Array | float:
    if alpha is None:
        return 1.0
    positive, negative = per_column(alpha, y)
    return y * positive + (1 - y) * negative


@elementwise
def sigmoid_focal(
    z: Array, y: Array, *, gamma: float = 2.0, alpha: ArrayLike | None = None
) -> Array:
    """α_t·(1 − p_t)^γ times the logistic loss."""
    p, q = _sigmoids(z)
    miss = y * q + (1 - y) * p
    return _balance(y, alpha) * miss**gamma * _logistic(z, y, 1 - y)


@elementwise_grad
def sigmoid_focal_grad(
    z: Array, y: Array, *, gamma: float = 2.0, alpha: ArrayLike | None = None
) -> Array:
    """The product rule, with (1 − p_t)^γ kept outside so that γ < 1 divides by no zero."""
    p, q = _sigmoids(z)
    miss = y * q + (1 - y) * p
    focusing = times((1 - 2 * y) * p * q, gamma * _logistic(z, y, 1 - y) / miss)
    return _balance(y, alpha) * miss**gamma * (focusing + (1 - y) * p - y * q)


@elementwise
def sigmoid_mse(z: Array, y: Array) -> Array:
    """(p − y)², with p = σ(z)."""
    p, q = _sigmoids(z)
    return np.square((1 - y) * p - y * q)


@elementwise_grad
def sigmoid_mse_grad(z: Array, y: Array) -> Array:
    """2(p − y)·p·(1 − p)."""
    p, q = _sigmoids(z)
    return 2 * ((1 - y) * p - y * q) * p * q


def _shortfall(z: Array, y: Array) -> Array:
    return np.maximum(1 - np.where(y == 1, z, -z), 0)


@elementwise
def hinge(z: Array, y: Array, *, squared: bool = False) -> Array:
    """max(0, 1 − s·z) or its square, with s = +1 for label 1, and −1 for label 0 or −1."""
    return np.square(_shortfall(z, y)) if squared else _shortfall(z, y)


@elementwise_grad
def hinge_grad(z: Array, y: Array, *, squared: bool = False) -> Array:
    """−s inside the margin, times twice the shortfall if squared."""
    slope = 2 * _shortfall(z, y) if squared else np.sign(_shortfall(z, y))
    return np.where(y == 1, -slope, slope)


@elementwise
def binary_log_loss(p: Array, y: Array, *, eps: float = 0.0) -> Array:
    """−y·log p − (1 − y)·log(1 − p), with p and 1 − p each raised to at least eps."""
    floor = math.log(eps) if eps else -math.inf
    log_p, log_q = np.maximum(np.log(p), floor), np.maximum(np.log1p(-p), floor)
    return times(y, -log_p) + times(1 - y, -log_q)


@elementwise_grad
def binary_log_loss_grad(p: Array, y: Array, *, eps: float = 0.0) -> Array:
    """(1 − y)/(1 − p) − y/p, without the terms that were clipped."""
    return times((1 - y) * ~(1 - p < eps), 1 / (1 - p)) - times(y * ~(p < eps), 1 / p)
