"""Time several contenders fairly in one run."""

import gc
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter, process_time, sleep

ROUNDS = 3
SAMPLES = 3  # at least, in a turn, so that one disturbed turn cannot move the median
WARM_UP = 0.3  # the share of a turn that is not timed
SHORTEST_SAMPLE = 1e-4  # seconds; quicker calls are timed in batches, to hide the clock's cost
TRIAL = 0.005  # seconds
LONG_CALL = 0.1  # seconds; waking threads and filling caches is noise beside a call this long


def race(
    contenders: Mapping[str, Callable[[], object]], *, seconds: float = 0.1
) -> dict[str, float]:
    """Return each contender's median seconds a call, timing each for about `seconds`.

    The contenders take turns in short bursts, so that a drift in the machine's speed touches
    all alike. Each is called once beforehand, which leaves compilation out of the timings.
    """
    for call in contenders.values():
        call()
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    gc.disable()
    try:
        for _ in range(ROUNDS):
            for name, call in contenders.items():
                _await_idle_threads()
                samples[name] += _burst(call, seconds / ROUNDS)
    finally:
        gc.enable()
    return {name: median(times) for name, times in samples.items()}


def contenders_within(
    factor: float, contenders: Mapping[str, Callable[[], object]]
) -> tuple[list[str], dict[str, float]]:
    """The names of those that may be fastest, and each one's best time in a brief trial."""
    times = {}
    for name, call in contenders.items():
        _await_idle_threads()
        end, times[name] = perf_counter() + TRIAL, _time(call, 1)
        while times[name] < LONG_CALL / 4:  # at least once more, since the first call was cold
            times[name] = min(times[name], _time(call, 1))
            if perf_counter() > end:
                break
    cutoff = factor * min(times.values(), default=0)
    return [name for name in sorted(times, key=times.__getitem__) if times[name] <= cutoff], times


def _await_idle_threads(patience: float = 0.3, nap: float = 0.003) -> None:
    """Wait out the last contender's thread pool, which spins on the cores after its work ends."""
    deadline = perf_counter() + patience
    while perf_counter() < deadline:
        used = process_time()
        sleep(nap)
        if process_time() - used < nap / 4:
            return


def _burst(call: Callable[[], object], seconds: float) -> list[float]:
    """Call back to back for about `seconds`, and return the times of all but the first calls."""
    warm = perf_counter() + WARM_UP * seconds
    latest = _time(call, 1)
    if latest > max(LONG_CALL, seconds):
        return [latest]
    while perf_counter() < warm:
        latest = _time(call, 1)
    batch = 1 + int(SHORTEST_SAMPLE / max(latest, 1e-7))
    end = warm + (1 - WARM_UP) * seconds
    samples: list[float] = []
    while len(samples) < SAMPLES or perf_counter() < end:
        samples.append(_time(call, batch))
    return samples


def _time(call: Callable[[], object], repeats: int) -> float:
    start = perf_counter()
    for _ in range(repeats):
        call()
    return (perf_counter() - start) / repeats
