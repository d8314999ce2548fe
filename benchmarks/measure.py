"""Race one case, and judge it against the targets."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, nan
from time import perf_counter
from typing import Any

import numpy as np

import fusedloss
from benchmarks.cases import ROW_FUNCTIONS, Call, Case, Inputs
from benchmarks.memory import bare_passes
from benchmarks.peers import prepare
from benchmarks.timing import race
from fusedloss.losses import BY_NAME

SPEED_UP = 2.0  # a case must beat its fastest peer by this much,
SHARE_OF_LIMIT = 0.85  # or, unless it is tiny, come this close to a bare pass

TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
SLOW_CALL = 0.06  # seconds
HOPELESS = 4  # a slow peer this many times behind another is timed only once


@dataclass(frozen=True)
class Result:
    """Seconds a call."""

    case: Case
    forms: dict[str, float]
    peers: dict[str, float]
    limit: float
    disagreements: dict[str, float]  # relative distance from our answer

    @property
    def ours(self) -> float:
        """The slower of our forms, since a target holds for both."""
        return max(self.forms.values())

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__, default="")

    @property
    def speed_up(self) -> float:
        return self.peers.get(self.best_peer, nan) / self.ours

    @property
    def share_of_limit(self) -> float:
        return self.limit / self.ours

    @property
    def has_room(self) -> bool:
        """Whether memory would let anything reach the target speed-up."""
        return self.speed_up / self.share_of_limit >= SPEED_UP

    @property
    def verdict(self) -> str:
        if self.disagreements:
            return "DISAGREES"
        if self.speed_up >= SPEED_UP:
            return "met"
        if self.share_of_limit >= SHARE_OF_LIMIT and not self.case.is_tiny:
            return "at limit"
        return "MISSED" if self.peers else ""


def our_forms(case: Case, inputs: Inputs) -> dict[str, Call]:
    one_line = {"one-line": case.bind(getattr(fusedloss, case.function), inputs)}
    if case.function in ROW_FUNCTIONS:
        return one_line
    loss = BY_NAME[case.function](**case.keywords)
    if case.gradient:
        return {"object": inputs.bind(loss.value_and_grad)}
    return {"object": inputs.bind(loss), **one_line}


def measure(case: Case, peers: Iterable[str], seconds: float) -> Result:
    inputs = case.inputs()
    ours, passes = our_forms(case, inputs), bare_passes(case, inputs)
    theirs = {peer: call for peer in peers if (call := prepare(peer, case, inputs))}

    answer = next(iter(ours.values()))()
    once, distances = {}, {}
    for name, call in (ours | theirs).items():
        start = perf_counter()
        other = call()
        once[name] = perf_counter() - start
        distances[name] = distance(answer, other)
        del other  # or the next contender is charged for freeing it

    cutoff = max(SLOW_CALL, HOPELESS * min((once[peer] for peer in theirs), default=inf))
    rivals = {peer: call for peer, call in theirs.items() if once[peer] < cutoff}
    times = once | race(ours | passes | rivals, seconds=seconds)
    return Result(
        case,
        forms={form: times[form] for form in ours},
        peers={peer: times[peer] for peer in theirs},
        limit=min(times[name] for name in passes),
        disagreements={name: d for name, d in distances.items() if not d <= TOLERANCE[case.dtype]},
    )


def distance(ours: Any, theirs: Any) -> float:
    """Relative distance in the 1-norm, where a rare tie at a kink counts for little."""
    if isinstance(ours, tuple):
        return float(np.max([distance(*pair) for pair in zip(ours, theirs, strict=True)]))
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return inf
    gap = np.abs(ours - theirs).sum()
    return float(gap / np.abs(theirs).sum()) if gap else 0.0
