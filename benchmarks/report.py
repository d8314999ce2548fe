"""Results as tables. They are printed in Markdown, which also reads well in a terminal."""

import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import fusedloss
from benchmarks.cases import HEADLINE
from benchmarks.cliffs import Cliff
from benchmarks.measure import SHARE_OF_LIMIT, SPEED_UP, Result

MEAN_WITH_ROOM = 3.0  # the target where memory leaves room

# Each title has its width; negative widths align left.
CASE_COLUMNS = {
    "Case": -58,
    "Object": 8,
    "One-line": 8,
    "Fastest peer": -14,
    "Its time": 8,
    "Speed-up": 8,
    "Bare pass": 9,
    "Of limit": 8,
    "Target": -8,
}
CLIFF_COLUMNS = {"Case": -88, "This": 10, "Against": 10, "Ratio": 6, "At most": 7, "Target": -6}


class Table:
    """Prints each row as it comes, and keeps the text."""

    def __init__(self, columns: dict[str, int]) -> None:
        self.widths = list(columns.values())
        self.lines: list[str] = []
        self.row(list(columns))
        self.row(["-" * -width if width < 0 else "-" * (width - 1) + ":" for width in self.widths])

    def row(self, cells: Sequence[str]) -> None:
        padded = (
            cell.ljust(-width) if width < 0 else cell.rjust(width)
            for cell, width in zip(cells, self.widths, strict=True)
        )
        self.line(f"| {' | '.join(padded)} |")

    def line(self, text: str) -> None:
        print(text, flush=True)
        self.lines.append(text)

    def save(self, path: Path | None) -> None:
        if path:
            path.write_text("\n".join(self.lines) + "\n", encoding="utf-8")


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else _three_digits(1e3 * seconds)


def _three_digits(amount: float) -> str:
    return np.format_float_positional(amount, 3, fractional=False, trim="-")


def case_row(result: Result) -> list[str]:
    return [
        result.case.name,
        milliseconds(result.forms.get("object")),
        milliseconds(result.forms.get("one-line")),
        result.best_peer,
        milliseconds(result.peers.get(result.best_peer)),
        f"{result.speed_up:.2f}×" if result.peers else "",
        milliseconds(result.limit),
        f"{result.share_of_limit:.0%}",
        result.verdict,
    ]


def cliff_row(cliff: Cliff, this: float, against: float) -> list[str]:
    return [
        cliff.name,
        f"{_three_digits(this)} {cliff.unit}",
        f"{_three_digits(against)} {cliff.unit}",
        f"{this / against:.2f}",
        f"{cliff.limit:g}",
        _verdict(this / against <= cliff.limit),
    ]


def summary(results: Sequence[Result], peers: Sequence[str]) -> Iterator[str]:
    yield (
        f"- Times are median milliseconds; fusedloss ran on "
        f"{fusedloss.get_num_threads()} threads, {platform.machine()}."
    )
    for result in results:
        for name, distance in result.disagreements.items():
            yield f"- {result.case.name}: {name} DISAGREES, by {distance:.1e} of its answer."
    raced = [result for result in results if result.peers]
    if not raced:
        return
    yield f"- Peers: {', '.join(peers)}."
    met = sum(result.verdict in ("met", "at limit") for result in raced)
    yield (
        f"- {met} of {len(raced)} cases are {SPEED_UP:g}× the fastest peer, "
        f"or reach {SHARE_OF_LIMIT:.0%} of a bare pass's speed."
    )
    yield f"- All cases: {_mean([result.speed_up for result in raced])}."
    if roomy := [result.speed_up for result in raced if result.has_room]:
        yield (
            f"- Where memory leaves room for {SPEED_UP:g}×: {_mean(roomy)}. "
            f"Target {MEAN_WITH_ROOM:g}×: {_verdict(geometric_mean(roomy) >= MEAN_WITH_ROOM)}."
        )
    if headline := [r.speed_up for r in raced if r.case.is_large and r.case.function in HEADLINE]:
        is_met = geometric_mean(headline) >= SPEED_UP and min(headline) > 1
        yield (
            f"- Cross-entropy, logistic, focal and Huber on large input: {_mean(headline)}. "
            f"Target {SPEED_UP:g}×, and ahead in each: {_verdict(is_met)}."
        )


def _mean(speed_ups: Sequence[float]) -> str:
    return (
        f"geometric mean {geometric_mean(speed_ups):.2f}× over {len(speed_ups)} cases, "
        f"lowest {min(speed_ups):.2f}×"
    )


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
