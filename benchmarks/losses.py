"""The suites that time the losses themselves: their options, and the run."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from benchmarks import cases, report
from benchmarks.cliffs import cliffs
from benchmarks.environment import load_build, machine
from benchmarks.measure import measure
from benchmarks.peers import PEERS
from benchmarks.targets import scorecard

SUITES = {
    "quick": "The headline cases.",
    "full": "Every function, type, size, width and layout at least once, and the cliffs.",
    "random": "Shapes drawn from a seed.",
    "case": "Any cases, by names such as 'softmax float32 700x345 Fortran value'.",
    "cliffs": "Awkward input against clean input, and other ratios of two times.",
}


def add_suites(suites: Any) -> None:
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("-k", "--filter", default="", metavar="REGEX", help="run the cases whose name matches")
    add("--list", action="store_true", help="print the cases' names, and time nothing")
    add("--baseline", type=Path, metavar="FOLDER", help="also time the fusedloss built in there")
    add("--peers", nargs="+", default=list(PEERS), choices=PEERS, help="race only these")
    add("--no-peers", dest="peers", action="store_const", const=[], help="race none")
    add("--each-peer", action="store_true", help="add a column for each peer's time")
    add("--seconds", type=float, default=0.1, help="time for each contender in a case (0.1)")
    parsers = {
        name: suites.add_parser(name, help=text, description=text, parents=[common])
        for name, text in SUITES.items()
    }
    parsers["random"].add_argument("--count", type=int, default=30, help="of cases (30)")
    parsers["random"].add_argument("--seed", type=int, default=0)
    parsers["case"].add_argument("cases", nargs="+", type=cases.Case.named, metavar="NAME")


def run(args: argparse.Namespace) -> None:
    """Exits with status 1 if answers disagree, whatever the speeds."""
    if args.save and (args.filter or args.list or args.peers != list(PEERS)):
        sys.exit("--save publishes a whole run, so it takes no filter and every peer")
    baseline = load_build(args.baseline) if args.baseline else None
    selection = {
        "quick": cases.quick,
        "full": cases.full,
        "random": lambda: cases.random(args.count, args.seed),
        "case": lambda: args.cases,
        "cliffs": list,
    }[args.suite]()
    pairs = cliffs(baseline, bool(args.peers)) if args.suite in ("full", "cliffs") else []
    chosen = [case for case in dict.fromkeys(selection) if re.search(args.filter, case.name)]
    pairs = [cliff for cliff in pairs if re.search(args.filter, cliff.name)]
    if not chosen + pairs:
        sys.exit(f"no case of {args.suite} matches {args.filter!r}; --list shows their names")
    if args.list:
        print(*(item.name for item in chosen + pairs), sep="\n")
        return

    setting = f"Measured on {machine()}"
    setting += f"; the baseline is fusedloss {baseline.__version__}." if baseline else "."
    print(setting, "Times are median milliseconds.")
    columns = report.case_columns(args.peers, bool(baseline), args.each_peer)
    results = report.table(
        columns, (measure(c, args.peers, baseline, args.seconds) for c in chosen)
    )
    ratios = report.table(report.CLIFF_COLUMNS, (cliff.measure(args.seconds) for cliff in pairs))
    scores = report.table(report.SCORE_COLUMNS, scorecard(results, ratios))
    disagreements = [
        f"{result.case.name}: {name} differs from us by {distance:.1e} of its answer"
        for result in results
        for name, distance in result.disagreements.items()
    ]
    if disagreements:
        sys.exit("\n".join(disagreements))
    if args.save and args.suite == "full":
        report.publish(results, scores, setting)
