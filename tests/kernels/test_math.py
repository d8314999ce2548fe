"""The elementary functions of `simd/math.pxd`, held to the errors in their docstrings."""

import mpmath as mp
import numpy as np
import pytest
from catalogue import every_float

from fusedloss._kernels.table import compiled

pytestmark = every_float

rng = np.random.default_rng(0)
UNIFORM = rng.random(600)


def sizes(low, high):
    """Half of them evenly spread, and half in every binade."""
    return np.concatenate([high * UNIFORM[:300], low * (high / low) ** UNIFORM[300:]])


def errors(name, exact, dtype, x, y=0.0):
    """In epsilons."""
    apply = compiled("probe", dtype == np.float32).apply
    pairs = np.broadcast_arrays(x.astype(dtype), y)
    with mp.workdps(40):
        found = [
            abs(apply(name, a, b) / exact(mp.mpf(a), mp.mpf(b)) - 1)
            for a, b in zip(*(p.tolist() for p in pairs), strict=True)
        ]
    return np.array(found, float) / np.finfo(dtype).eps


def reach(dtype):
    """Up to where exp(−x) is a normal number."""
    return -np.log(np.finfo(dtype).tiny) - 1


def exp(x, _):
    return mp.exp(x)


def test_exp(dtype, isa):
    x = sizes(1e-20, reach(dtype))
    assert errors("exp", exp, dtype, np.concatenate([-x, x + 2])).max() <= 1.5


def test_exp_nonpositive(dtype, isa):
    assert errors("exp_nonpositive", exp, dtype, -sizes(1e-20, reach(dtype))).max() <= 2


def test_exp_of_difference(dtype, isa):
    x = np.concatenate([-sizes(1e-20, reach(dtype)), sizes(1e-3, 80)])
    allowed = 2 + abs(x) * (0.6 if isa == "baseline" else 1 / 8)
    assert (errors("exp_of_difference", exp, dtype, x) <= allowed).all()


@pytest.mark.parametrize("offset", [0.0, 1.0])
def test_exp_minus(offset, dtype, isa):
    def exact(x, offset):
        return mp.expm1(x) if offset else mp.exp(x)

    assert errors("exp_minus", exact, dtype, -sizes(1e-20, 80), offset).max() <= 1.5


def test_tanh(dtype, isa):
    x = sizes(1e-20, 5)
    assert errors("tanh", lambda x, _: mp.tanh(x), dtype, np.append(x, -20 * x)).max() <= 3


def test_log(dtype, isa):
    x = np.concatenate([sizes(1e-44, 1e30), sizes(0.5, 2), 1 + sizes(1e-6, 0.1)])
    assert errors("log", lambda x, _: mp.log(x), dtype, x).max() <= 2


def test_log1p(dtype, isa):
    x = np.concatenate([sizes(1e-30, 1e30), sizes(1e-9, 3), -sizes(1e-30, 0.999)])
    assert errors("log1p", lambda x, _: mp.log1p(x), dtype, x).max() <= 2
    assert errors("log1p_unit", lambda x, _: mp.log1p(x), dtype, sizes(1e-30, 1)).max() <= 2


def test_log_ratio(dtype, isa):
    x = sizes(1e-30, 0.9)
    for y in (x[::-1], x * (1 + sizes(1e-6, 0.1))):
        found = errors("log_ratio", lambda x, y: mp.log(x / y), dtype, x, y.astype(dtype))
        assert found.max() <= 3


@pytest.mark.parametrize("exponent", [0.3, 0.5, 2.0, 2.7, 4.5, 7.0])
def test_power(exponent, dtype, isa):
    assert errors("power", mp.power, dtype, sizes(1e-5, 3), exponent).max() <= 2 + exponent


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        *[(name, -np.inf, 0) for name in ("exp", "exp_nonpositive", "exp_of_difference")],
        *[(name, 0, 1) for name in ("exp", "exp_nonpositive", "exp_of_difference")],
        *[(name, np.nan, np.nan) for name in ("exp", "exp_nonpositive", "tanh", "log1p")],
        ("exp", np.inf, np.inf),
        ("tanh", -np.inf, -1),
        ("log", 0, -np.inf),
        ("log", 1, 0),
    ],
)
def test_limits(name, x, expected, dtype, isa):
    np.testing.assert_equal(compiled("probe", dtype == np.float32).apply(name, x), expected)
