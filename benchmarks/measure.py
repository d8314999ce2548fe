"""Race one case, and judge it."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, nan
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np

import fusedloss
from benchmarks.cases import ROW_FUNCTIONS, SOFTMAXES, Call, Case, Inputs
from benchmarks.memory import bare_passes
from benchmarks.peers import prepare
from benchmarks.timing import contenders_within, race

SPEED_UP = 2.0  # a case must beat its peers by this much,
SHARE_OF_LIMIT = 0.85  # or, unless it is tiny, come this close to a bare pass
OVER_ONNX_SOFTMAX = 1.25  # which is a fused kernel too

TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
SLOW_CALL = 0.03  # seconds; a peer this slow, and far behind another, is called only once
SMALL_SIZE = 100_000  # up to here, the way of calling a loss can show in its time


@dataclass(frozen=True)
class Result:
    """Seconds a call."""

    case: Case
    ours: float
    baseline: float  # NaN without one
    peers: dict[str, float]
    limit: float
    disagreements: dict[str, float]  # relative distance from our answer

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__, default="")

    @property
    def speed_up(self) -> float:
        return self.peers.get(self.best_peer, nan) / self.ours

    @property
    def gain(self) -> float:
        return self.baseline / self.ours

    @property
    def share_of_limit(self) -> float:
        return self.limit / self.ours

    @property
    def has_room(self) -> bool:
        """Whether memory would let anything reach the target speed-up."""
        return self.speed_up / self.share_of_limit >= SPEED_UP

    @property
    def is_at_limit(self) -> bool:
        return self.share_of_limit >= SHARE_OF_LIMIT and not self.case.is_tiny

    @property
    def rivals(self) -> dict[str, float]:
        """The peers that read the whole input. Most read one entry a row for the log loss."""
        dense = {peer: time for peer, time in self.peers.items() if peer.endswith("_dense")}
        return dense if dense and not self.case.is_tiny else self.peers

    @property
    def verdict(self) -> str:
        if self.disagreements:
            return "DISAGREES"
        if not self.peers:
            return ""
        if all(time / self.ours >= self._target(peer) for peer, time in self.rivals.items()):
            return "met"
        return "at limit" if self.is_at_limit else "MISSED"

    def _target(self, peer: str) -> float:
        is_fused = peer.startswith("onnx") and self.case.function in SOFTMAXES
        return OVER_ONNX_SOFTMAX if is_fused else SPEED_UP


def forms(case: Case, inputs: Inputs, build: ModuleType = fusedloss) -> list[Call]:
    """The ways to call a build: a loss's object, and its one-line function."""
    one_line = case.bind(getattr(build, case.function), inputs)
    if case.function in ROW_FUNCTIONS:
        return [one_line]
    loss = build.losses.BY_NAME[case.function](**case.keywords)
    if case.gradient:
        return [inputs.bind(loss.value_and_grad)]
    return [inputs.bind(loss), one_line] if case.size <= SMALL_SIZE else [inputs.bind(loss)]


def baseline_forms(case: Case, inputs: Inputs, baseline: ModuleType | None) -> list[Call]:
    try:
        return forms(case, inputs, baseline) if hasattr(baseline, case.function) else []
    except (TypeError, ValueError):  # an option that it does not have yet
        return []


def measure(
    case: Case, peers: Iterable[str], baseline: ModuleType | None, seconds: float
) -> Result:
    inputs = case.inputs()
    ours = {f"form {i}": call for i, call in enumerate(forms(case, inputs))}
    before = {f"baseline {i}": f for i, f in enumerate(baseline_forms(case, inputs, baseline))}
    theirs = {peer: call for peer in peers if (call := prepare(peer, case, inputs))}
    passes = bare_passes(case, inputs)

    answer = ours["form 0"]()
    once, distances = {}, {}
    for name, call in (ours | before | theirs).items():
        start = perf_counter()
        other = call()
        once[name] = perf_counter() - start
        distances[name] = distance(answer, other)
        del other  # or the next contender is charged for freeing it
    del answer
    # ONNX Runtime's float32 mean drifts over millions of rows. Where another peer bears us out, it
    # is the wrong one, and leaves the race.
    wrong = {peer for peer in theirs if not distances[peer] <= TOLERANCE[case.dtype]}
    if wrong < theirs.keys() and all(peer.startswith("onnx") for peer in wrong):
        for peer in wrong:
            del theirs[peer], distances[peer]

    hopeless = max(SLOW_CALL, 3 * min((once[peer] for peer in theirs), default=inf))
    close_peers, trials = contenders_within(2, {p: theirs[p] for p in theirs if once[p] < hopeless})
    close_passes = contenders_within(1.2, passes)[0][:3]
    finalists = {name: (theirs | passes)[name] for name in close_peers + close_passes}
    times = once | trials | race(ours | before | finalists, seconds=seconds)
    return Result(
        case,
        ours=max(times[name] for name in ours),  # a target holds for both forms
        baseline=max((times[name] for name in before), default=nan),
        peers={peer: times[peer] for peer in theirs},
        limit=min(times[name] for name in close_passes),
        disagreements={name: d for name, d in distances.items() if not d <= TOLERANCE[case.dtype]},
    )


def distance(ours: Any, theirs: Any) -> float:
    """Relative distance in the 1-norm, where a rare tie at a kink counts for little."""
    if isinstance(ours, tuple):
        return float(np.max([distance(*pair) for pair in zip(ours, theirs, strict=True)]))
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return inf
    if ours.size > 2**20:  # a sample of the rows, to save the run a minute
        ours, theirs = ours[::17], theirs[::17]
    gap = np.abs(ours - theirs).sum()
    return float(gap / np.abs(theirs).sum()) if gap else 0.0
