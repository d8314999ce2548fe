"""Results as tables. They are printed in Markdown, which also reads well in a terminal."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import isnan, nan
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchmarks import ROOT
from benchmarks.measure import Result
from benchmarks.targets import Score

Row = TypeVar("Row")


class Column(NamedTuple):
    title: str
    width: int  # negative to align left
    cell: Callable[[Any], str]


def milliseconds(seconds: float) -> str:
    digits = np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")
    return "" if isnan(seconds) else digits


def times(ratio: float) -> str:
    return "" if isnan(ratio) else f"{ratio:.2f}×"


def case_columns(peers: Sequence[str], has_baseline: bool, each_peer: bool) -> list[Column]:
    columns = [
        Column("Case", -58, lambda r: r.case.name),
        Column("fusedloss", 9, lambda r: milliseconds(r.ours)),
        Column("Bare pass", 9, lambda r: milliseconds(r.limit)),
        Column("Of limit", 8, lambda r: f"{r.share_of_limit:.0%}"),
    ]
    if has_baseline:
        columns += [
            Column("Baseline", 8, lambda r: milliseconds(r.baseline)),
            Column("Gain", 6, lambda r: times(r.gain)),
        ]
    if peers:
        columns += [
            Column("Fastest peer", -14, lambda r: r.best_peer),
            Column("Its time", 8, lambda r: milliseconds(r.peers.get(r.best_peer, nan))),
            Column("Speed-up", 8, lambda r: times(r.speed_up)),
            Column("Target", -8, lambda r: r.verdict),
        ]
    for peer in peers if each_peer else []:
        columns.append(Column(peer, 8, lambda r, peer=peer: milliseconds(r.peers.get(peer, nan))))
    return columns


CLIFF_COLUMNS = [
    Column("Case", -76, lambda r: r.cliff.name),
    Column("Time", 8, lambda r: milliseconds(r.time)),
    Column("Against", -20, lambda r: r.cliff.against),
    Column("Its time", 8, lambda r: milliseconds(r.other_time)),
    Column("Ratio", 6, lambda r: times(r.value)),
    Column("At most", 7, lambda r: f"{r.cliff.limit:g}×"),
    Column("Target", -6, lambda r: "met" if r.is_met else "MISSED"),
]
SCORE_COLUMNS = [
    Column("What", -44, lambda s: s.what),
    Column("Target", -46, lambda s: s.target),
    Column("Mean", 6, lambda s: times(s.mean)),
    Column("Worst", 6, lambda s: times(s.worst)),
    Column("Cases met", 13, lambda s: s.met),
]


def table(
    columns: Sequence[Column], rows: Iterable[Row], write: Callable[[str], object] = print
) -> list[Row]:
    """Writes each row as it comes, and returns them all."""

    def line(cells: Iterable[str]) -> str:
        padded = (
            cell.ljust(-column.width) if column.width < 0 else cell.rjust(column.width)
            for cell, column in zip(cells, columns, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    done: list[Row] = []
    for row in rows:
        if not done:
            write("\n" + line(column.title for column in columns))
            write(line("---" if column.width < 0 else "--:" for column in columns))
        write(line(column.cell(row) for column in columns))
        done.append(row)
    return done


def publish(results: Sequence[Result], scores: Sequence[Score], setting: str) -> None:
    """Writes the chart, and the part of the performance page between its two marks."""
    from benchmarks.chart import draw

    draw(results, ROOT / "docs" / "performance.png")
    lines = [setting]
    table(
        [column._replace(width=np.sign(column.width)) for column in SCORE_COLUMNS],
        scores,
        lines.append,
    )
    page = ROOT / "docs" / "performance.md"
    before, _, after = re.split(
        r"(?s)(?<=<!-- figures -->\n)(.*)(?=<!-- end -->)", page.read_text("utf-8")
    )
    page.write_text(before + "\n".join(lines) + "\n\n" + after, "utf-8")
