"""Agreement with an exact value, in epsilons."""

import numpy as np
from numpy.testing import assert_allclose


def assert_near(result, expected, epsilons, dtype=np.float64):
    assert_allclose(np.float64(result), expected, rtol=epsilons * float(np.finfo(dtype).eps))
