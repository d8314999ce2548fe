"""Losses with one term an element: r is prediction − target, z a logit and y the target."""

import math

import numpy as np

from ._frame import Array, elementwise, elementwise_grad, regression, regression_grad, times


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
def pinball(r: Array, *, quantile: float = 0.5) -> Array:
    """max(−q·r, (1 − q)·r)."""
    return np.maximum(-quantile * r, (1 - quantile) * r)


@regression_grad
def pinball_grad(r: Array, *, quantile: float = 0.5) -> Array:
    """−q below the target, 1 − q above it, and 0 on it."""
    side = np.sign(r)
    return side * np.maximum(-quantile * side, (1 - quantile) * side)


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


def _expm1_over(a: float, d: Array) -> Array:
    """(e^(a·d) − 1)/a, which is d at a = 0."""
    return np.expm1(a * d) / a if a else d


@elementwise
def tweedie(z: Array, y: Array, *, power: float = 1.5) -> Array:
    """Half the unit deviance at mean eᶻ, in a form that holds at powers 1 and 2 and near them."""
    a, b, d = 2 - power, 1 - power, z - np.log(y)
    losses = y**a * (_expm1_over(a, d) - _expm1_over(b, d))
    return np.where(y == 0, np.exp(a * z) / a, np.where(np.isinf(z), np.inf, losses))


@elementwise_grad
def tweedie_grad(z: Array, y: Array, *, power: float = 1.5) -> Array:
    """μ^(2 − power) − y·μ^(1 − power), at the mean μ = eᶻ."""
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


def _sides(y: Array, pos_weight: float, smoothing: float) -> tuple[Array, Array]:
    """The weights on log p and on log(1 − p)."""
    if smoothing:
        positive, negative = (side * (1 - smoothing) + smoothing / 2 for side in (y, 1 - y))
        return pos_weight * positive, negative
    return pos_weight * y, 1 - y


@elementwise
def logistic(z: Array, y: Array, *, pos_weight: float = 1.0, label_smoothing: float = 0.0) -> Array:
    """−w₊·y·log p − (1 − y)·log(1 − p), with p = σ(z)."""
    return _logistic(z, *_sides(y, pos_weight, label_smoothing))


@elementwise_grad
def logistic_grad(
    z: Array, y: Array, *, pos_weight: float = 1.0, label_smoothing: float = 0.0
) -> Array:
    """(1 − y)·p − w₊·y·(1 − p), which is p − y at w₊ = 1."""
    (p, q), (positive, negative) = _sigmoids(z), _sides(y, pos_weight, label_smoothing)
    return negative * p - positive * q


def _balance(y: Array, alpha: float | None) -> Array | float:
    return 1.0 if alpha is None else y * alpha + (1 - y) * (1 - alpha)


@elementwise
def sigmoid_focal(z: Array, y: Array, *, gamma: float = 2.0, alpha: float | None = None) -> Array:
    """α_t·(1 − p_t)^γ times the logistic loss."""
    p, q = _sigmoids(z)
    miss = y * q + (1 - y) * p
    return _balance(y, alpha) * miss**gamma * _logistic(z, y, 1 - y)


@elementwise_grad
def sigmoid_focal_grad(
    z: Array, y: Array, *, gamma: float = 2.0, alpha: float | None = None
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
