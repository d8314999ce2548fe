"""Every case's speed-up in one picture."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from benchmarks.measure import SHARE_OF_LIMIT, SPEED_UP, Result

VERDICTS = {
    "met": ("#0072b2", "o", "meets its target"),
    "at limit": ("#009e73", "s", f"bound by memory (≥ {SHARE_OF_LIMIT:.0%} of a bare pass)"),
    "MISSED": ("#d55e00", "X", "neither"),
}


def draw(results: Sequence[Result], path: Path) -> None:
    """Draw a row for each function and a mark for each case, values left and gradients right."""
    results = [result for result in results if result.verdict in VERDICTS]
    functions = list(dict.fromkeys(result.case.function for result in results))
    figure = Figure(figsize=(9, 1.7 + 0.24 * len(functions)), dpi=150, layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for result in results:
        color, marker, _ = VERDICTS[result.verdict]
        row = functions.index(result.case.function)
        panel = panels[int(result.case.gradient)]
        panel.scatter(result.speed_up, row, c=color, marker=marker, alpha=0.7, lw=0, zorder=3)

    for panel, title in zip(panels, ("Value", "Value and gradient"), strict=True):
        panel.set_title(title, fontsize="medium")
        panel.axvline(1, color="black", lw=1)
        panel.axvline(SPEED_UP, color="gray", lw=1, ls=":")
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_locator(LogLocator(2))
        panel.xaxis.set_major_formatter("{x:.3g}×")
        panel.set_yticks(range(len(functions)), functions)
        panel.set_ylim(len(functions) - 0.5, -0.5)
        panel.grid(color="0.92")
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(left=False)

    mean = geometric_mean(result.speed_up for result in results)
    figure.suptitle(
        f"Speed-up over the fastest peer of each case: {mean:.1f}× "
        f"(geometric mean of {len(results)} cases)"
    )
    keys = [Line2D([], [], c=c, marker=m, ls="", label=label) for c, m, label in VERDICTS.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path)
