"""Race fusedloss against the fastest other ways to compute each loss.

suites:
  quick   the headline cases, for daily use
  full    every function, type, size, width and layout at least once
  random  shapes drawn from a seed
  cliffs  awkward input against clean input, lower instruction sets, and scaling

Run it on an idle machine. The exit status is 1 if answers disagree, whatever the speeds.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import cases, report
from benchmarks.cliffs import Cliff, cliffs
from benchmarks.measure import measure
from benchmarks.peers import PEERS


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    suite = {
        "quick": cases.quick(),
        "full": cases.full(),
        "random": cases.random(args.count, args.seed),
        "cliffs": cliffs(),
    }[args.suite]
    chosen = [case for case in dict.fromkeys(suite) if re.search(args.filter, case.name)]
    if not chosen:
        parser.error(f"no case of {args.suite} matches {args.filter!r}; --list shows their names")
    if args.chart and (args.suite == "cliffs" or not args.peers):
        parser.error("--chart draws speed-ups over peers, and this run has none")
    for path in filter(None, (args.markdown, args.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    if args.list:
        print(*(case.name for case in chosen), sep="\n")
    elif args.suite == "cliffs":
        run_cliffs(chosen, args)
    else:
        run_cases(chosen, args)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suite", nargs="?", default="quick", choices=("quick", "full", "random", "cliffs"))
    add("-k", "--filter", default="", metavar="REGEX", help="run the cases whose name matches")
    add("--list", action="store_true", help="print the cases' names, and time nothing")
    add(
        "--peers",
        nargs="*",
        default=list(PEERS),
        choices=PEERS,
        metavar="PEER",
        help=f"any of {' '.join(PEERS)};\nwith no name, only fusedloss and the bare pass are timed",
    )
    add("--each-peer", action="store_true", help="add a column for each peer's time")
    add("--seconds", type=float, default=0.1, help="time for each contender in a case (0.1)")
    add("--count", type=int, default=30, help="number of random cases (30)")
    add("--seed", type=int, default=0, help="seed of the random cases (0)")
    add("--markdown", type=Path, metavar="FILE", help="save the table")
    add("--chart", type=Path, metavar="FILE", help="save a chart, as .png or .svg")
    return parser


def run_cases(chosen: Sequence[cases.Case], args: argparse.Namespace) -> None:
    shown = args.peers if args.each_peer else []
    table = report.Table(report.CASE_COLUMNS | {peer: max(len(peer), 7) for peer in shown})
    results = []
    for case in chosen:
        results.append(result := measure(case, args.peers, args.seconds))
        table.row(
            report.case_row(result) + [report.milliseconds(result.peers.get(p)) for p in shown]
        )
    for line in ("", *report.summary(results, args.peers)):
        table.line(line)
    table.save(args.markdown)
    if args.chart:
        from benchmarks.chart import draw

        draw(results, args.chart)
    sys.exit(any(result.disagreements for result in results))


def run_cliffs(chosen: Sequence[Cliff], args: argparse.Namespace) -> None:
    table = report.Table(report.CLIFF_COLUMNS)
    for cliff in chosen:
        table.row(report.cliff_row(cliff, *cliff.measure(cliff.case, args.seconds)))
    table.save(args.markdown)


def restart_with_huge_pages() -> None:
    """Give JAX's arrays the huge pages that NumPy's and PyTorch's have: it can double its speed.

    Only glibc can do that for JAX, and it reads its settings as the process starts.
    """
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


if __name__ == "__main__":
    restart_with_huge_pages()
    main()
