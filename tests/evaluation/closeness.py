import pytest


def close(expected):
    """Match a number, or a tuple of numbers and None, to the rounding of float64 sums."""
    if isinstance(expected, tuple):
        return tuple(map(close, expected))
    return None if expected is None else pytest.approx(expected, rel=1e-13, abs=0, nan_ok=True)
