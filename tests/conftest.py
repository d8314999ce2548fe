"""Fixtures and Hypothesis profiles. `--hypothesis-profile=long` makes a long, unseeded run."""

import gc
import os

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


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """With a process for each core, the libraries' threads would only wait for one another."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests and the libraries last to the end, so the garbage collector may pass them over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(params=ISAS)
def isa(request):
    """Run the test on each instruction set that this CPU has."""
    with using_isa(request.param):
        yield request.param
