"""Fixtures and Hypothesis profiles. `--hypothesis-profile=long` makes a long, unseeded run."""

import pytest
from checks import ISAS, using_isa
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=2000, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.fixture(params=ISAS)
def isa(request):
    """Run the test on each instruction set that this CPU has."""
    with using_isa(request.param):
        yield request.param
