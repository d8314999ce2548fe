"""Targets with a known signal, for the boosters."""

import numpy as np

_rng = np.random.default_rng(0)
X = _rng.standard_normal((2000, 3))
SIGNAL = X[:, 0] + 0.5 * X[:, 1]
COUNTS = _rng.poisson(200 * np.exp(0.4 * SIGNAL))
NOISY = SIGNAL + _rng.standard_normal(len(X))
LEVEL = 100 + 2 * SIGNAL + NOISY
BINARY = NOISY > 1
GRADES = np.digitize(NOISY, [-1, 1.5])


def split(y):
    """(X, y) for training, and the same held out."""
    return (X[:1200], y[:1200]), (X[1200:], y[1200:])


def asymmetric(prediction, target):
    r = prediction - target
    w = np.where(r < 0, 3.0, 1.0)
    return w * r**2, 2 * w * r, 2 * w
