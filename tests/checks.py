"""Assertions that several test files share, and the switch between instruction sets."""

import contextlib

import numpy as np

from fusedloss import _kernels

ISAS = _kernels.available_isas()
PARTS = ("value", "gradient", "Hessian")


@contextlib.contextmanager
def using_isa(name):
    previous = _kernels.current_isa()
    _kernels.use_isa(name)
    try:
        yield
    finally:
        _kernels.use_isa(previous)


def assert_within(result, exact, bound, what="result", dtype=None):
    """Hold `result` to an error bound in epsilons: one number, or one for each sample."""
    errors = exact.errors(result, dtype)
    bound = np.broadcast_to(np.transpose(bound), errors.T.shape).T
    if (errors <= bound).all():
        return
    worst = np.unravel_index(np.argmax(np.where(errors <= bound, 0, errors)), errors.shape)
    raise AssertionError(
        f"{what}{list(map(int, worst))} is {np.asarray(result)[worst]!r}, not "
        f"{exact.high[worst]!r}: {errors[worst]:.3g} epsilons off, and {bound[worst]:.3g} allowed"
    )


def assert_all_within(results, exact, bound):
    """The same for a value and as many derivatives as `results` has."""
    for what, result, expected in zip(PARTS, results, exact, strict=False):
        assert_within(result, expected, bound, what)


def assert_close(result, expected, dtype=np.float64, floor=0.0):
    """Agreement to rounding, on ordinary input. `floor` is the size of terms that may cancel."""
    assert np.shape(result) == np.shape(expected)
    expected, tolerance = np.asarray(expected, np.float64), 64 * float(np.finfo(dtype).eps)
    size = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    atol = tolerance * (size + floor)
    with np.errstate(all="ignore"):
        if (np.abs(result - expected) < atol).all():  # stricter than what follows, and far quicker
            return
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=atol)


def assert_all_close(results, expected, dtype=np.float64):
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, dtype)
