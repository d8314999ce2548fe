"""Chooses how many threads a test runs on, and of which kind."""

import contextlib

import pytest

import fusedloss as fl
from fusedloss._kernels import threads

every_kind = pytest.mark.parametrize("kind", ["openmp", "pool"])


@contextlib.contextmanager
def using_threads(count, kind=None):
    """Given a kind, the threads are not stood down, however crowded the cores are."""
    fl.set_num_threads(count)
    threads.insist_on(kind)
    try:
        yield
    finally:
        fl.set_num_threads(None)
        threads.insist_on(None)
