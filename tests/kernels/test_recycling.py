"""The memory of large outputs is used again, but never while in use, nor where it is scarce."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh import linux_only, run

import fusedloss as fl

pytestmark = linux_only

LARGE = 2**22 + 1000  # float64 values: just over 32 MiB


def filled(value, size=LARGE):
    return fl.mae(np.broadcast_to(float(value), size), 0, reduction="none")


PRELUDE = f"""
    import resource, numpy as np, fusedloss as fl
    fl.set_num_threads(1)

    def output(size={LARGE}):
        return fl.mae(np.broadcast_to(1.0, size), 0, reduction="none")

    def mapped():
        return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

    start = mapped()

    def show_blocks():
        print(round((mapped() - start) / (8 * {LARGE})))
"""


def test_the_last_two_blocks_are_kept_until_another_size_is_wanted():
    script = f"""
        outputs = [output() for _ in range(4)]
        show_blocks()
        del outputs
        show_blocks()
        outputs = output(), output()
        show_blocks()
        del outputs
        other = output(3 * {LARGE})
        show_blocks()
    """
    assert run(PRELUDE, script) == ["4", "2", "2", "3"]


@pytest.mark.parametrize(("blocks", "is_marked"), [(1, False), (4, True)])
def test_the_largest_blocks_are_offered_to_the_system(blocks, is_marked):
    script = f"""
        output({blocks} * {LARGE})
        print(open("/proc/self/smaps_rollup").read().partition("LazyFree:")[2].split()[0])
    """
    (kibibytes,) = run(PRELUDE, script)
    assert (int(kibibytes) > 30_000 * blocks) == is_marked


def test_the_arrays_of_others_are_not_kept():
    assert run(PRELUDE, f"kept = output(); np.ones({LARGE}); show_blocks()") == ["1"]


def test_a_block_is_reused_only_once_its_last_view_is_gone():
    first = filled(1)
    address, view = first.ctypes.data, first[5:]
    del first
    second = filled(2)
    assert (view == 1).all()
    del view
    third = filled(3)
    assert third.ctypes.data == address
    assert (second == 2).all()
    assert (third == 3).all()


def test_an_output_can_be_resized():
    output = filled(1)
    output.resize(LARGE + 10, refcheck=False)
    assert output.sum() == LARGE
    del output
    assert (filled(2, LARGE + 10) == 2).all()


def test_threads_never_get_the_same_block():
    def keeps_its_value(value):
        return all((filled(value)[::512] == value).all() for _ in range(4))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keeps_its_value, range(4)))


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_nothing_is_kept_under_a_limit_on_address_space(limit):
    script = f"""
        resource.setrlimit(resource.{limit}, (start + 12 * {LARGE}, resource.RLIM_INFINITY))
        output()
        show_blocks()
        print(np.ones({LARGE}).size)
    """
    assert run(PRELUDE, script) == ["0", str(LARGE)]
