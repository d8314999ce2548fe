"""The speed targets, and how a run scores on each."""

from collections.abc import Callable, Iterator, Sequence
from math import inf, isfinite
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.cases import CROSS_ENTROPY, SOFTMAXES, Case
from benchmarks.cliffs import Ratio
from benchmarks.measure import Result


class Score(NamedTuple):
    what: str
    target: str
    mean: float
    worst: float
    met: str


class Target(NamedTuple):
    what: str
    target: str
    covers: Callable[[Result], bool]
    ratio: Callable[[Result], float]  # not finite where the run did not measure it
    is_met: Callable[[Result], bool] | float  # for each case, or else the least geometric mean


def _speed_up(result: Result) -> float:
    return result.speed_up


def _over_rivals(result: Result) -> float:
    return min(result.rivals.values(), default=inf) / result.ours


def _over_onnx(result: Result) -> float:
    times = [time for peer, time in result.peers.items() if peer.startswith("onnx")]
    return min(times, default=inf) / result.ours


def _passes(result: Result) -> bool:
    return result.verdict in ("met", "at limit")


def _is_plain_cross_entropy(case: Case) -> bool:
    is_plain = case == Case(CROSS_ENTROPY, case.shape, case.dtype)
    return is_plain and 300 <= case.classes <= 5000


def _is_streaming(case: Case) -> bool:
    is_plain = case == Case(case.function, case.shape, case.dtype)
    return is_plain and case.is_large and case.function in ("mse", "huber", "hinge")


TARGETS = [
    Target("Cases where memory leaves room for 2×", "4× the fastest peer, on average",
           lambda r: r.has_room, _speed_up, 4.0),
    Target("The same, over 1,000 elements", "3.5× on average",
           lambda r: r.has_room and not r.case.is_tiny, _speed_up, 3.5),
    Target("Every case", "2× the fastest peer, or at the limit",
           lambda r: True, _speed_up, _passes),
    Target("Narrow rows in Fortran order; Poisson", "2× the fastest peer",
           lambda r: r.case.variant == "Poisson"
           or (r.case.layout == "Fortran" and r.case.classes <= 32),
           _speed_up, lambda r: r.speed_up >= 2),
    Target("Values of MSE, Huber and hinge, out of cache", "the fastest peer, and at the limit",
           lambda r: _is_streaming(r.case), _speed_up, lambda r: r.is_at_limit and r.speed_up >= 1),
    Target("`softmax`, `log_softmax`", "1.25× ONNX Runtime, or at the limit",
           lambda r: r.case.function in SOFTMAXES,
           _over_onnx, lambda r: _over_onnx(r) >= 1.25 or r.is_at_limit),
    Target("`log_loss`, `brier`, `accuracy`", "2× peers that read all input, or at the limit",
           lambda r: r.case.function in ("log_loss", "brier", "accuracy"), _over_rivals, _passes),
    Target("Cross-entropy value, 300 to 5,000 classes", "1.6× the baseline",
           lambda r: _is_plain_cross_entropy(r.case), lambda r: r.gain, lambda r: r.gain >= 1.6),
    Target("Every case", "the baseline, within 10%",
           lambda r: True, lambda r: r.gain, lambda r: r.gain >= 0.9),
]  # fmt: skip


def scorecard(results: Sequence[Result], ratios: Sequence[Ratio]) -> Iterator[Score]:
    """A score for each target that the run has something to say about."""
    for what, target, covers, ratio, is_met in TARGETS:
        covered = [result for result in results if covers(result) and isfinite(ratio(result))]
        if values := list(map(ratio, covered)):
            mean = geometric_mean(values)
            if callable(is_met):
                met = f"{sum(map(is_met, covered))} of {len(covered)}"
            else:
                met = f"{'yes' if mean >= is_met else 'no'}, over {len(covered)}"
            yield Score(what, target, mean, min(values), met)
    for what in dict.fromkeys(ratio.cliff.headline for ratio in ratios if ratio.cliff.headline):
        group = [ratio for ratio in ratios if ratio.cliff.headline == what]
        values, cliff = [ratio.value for ratio in group], group[0].cliff
        target = f"at most {cliff.limit:g}× the time of {cliff.against}"
        met = f"{sum(ratio.is_met for ratio in group)} of {len(group)}"
        yield Score(what, target, geometric_mean(values), max(values), met)
