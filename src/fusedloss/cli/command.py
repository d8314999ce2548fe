"""Run `fusedloss eval` and `fusedloss compare`."""

import argparse
import io
import math
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

from fusedloss._errors import BadValue
from fusedloss.cli import report
from fusedloss.cli.arguments import chosen_loss, in_terms_of_flags, parser
from fusedloss.cli.bus_error import exit_on_bus_error
from fusedloss.cli.files import open_array
from fusedloss.cli.stored import FileError
from fusedloss.cli.views import shifted
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.comparison import PairedTotals
from fusedloss.evaluation.driver import Several, data_set, summarize
from fusedloss.evaluation.ranking import Ranking
from fusedloss.evaluation.totals import Totals
from fusedloss.losses import Loss

FILE_ARGUMENTS = ("prediction", "a", "b", "target", "sample_weight", "by", "cluster")


def main() -> int:
    """Run the command as a process, which Ctrl-C or a closed pipe ends at once and quietly."""
    # Python's own handler would wait for a kernel, and so for a slow disk, and print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.stdout is None:
        return _fail("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # keys and the help's formulas go beyond ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again on its way out
        return _fail(f"standard output: {error.strerror}")


def run(argv: Sequence[str]) -> int:
    """Return the exit status: 0, 1 for bad data, or 2 for a bad command line."""
    arguments = parser().parse_args(argv)
    try:
        loss = chosen_loss(arguments)
    except (ValueError, TypeError) as error:
        return _fail(str(error), status=2)
    if arguments.shift and "scores" in loss.targets:
        return _fail("--shift is for labels: a teacher's logits line up as they are", status=2)
    given = vars(arguments)
    files = {name: given[name] for name in FILE_ARGUMENTS if given.get(name) is not None}
    all_files = ", ".join(files.values())
    try:
        cut_short = report.one_line(f"{all_files}: a file was cut short while it was being read")
        with exit_on_bus_error(f"{cut_short}\n".encode()):
            found = _read(loss, files, arguments)
    except FileError as error:
        return _fail(in_terms_of_flags(str(error), loss))
    except (ValueError, TypeError, OSError, MemoryError) as error:
        return _fail(f"{all_files}: {in_terms_of_flags(str(error), loss)}")
    print(report.as_json(found) if arguments.json else report.as_text(found))
    means = [found.get(name, found).get("mean") for name in ("a", "b")]
    if math.inf in means and given.get("eps") == 0:
        _say("a true class has probability 0, which costs inf; to clip it, pass --eps 1e-15")
    return 0


def _read(loss: Loss, files: dict[str, str], arguments: argparse.Namespace) -> report.Report:
    arrays = {name: open_array(file) for name, file in files.items()}
    if arguments.shift:
        arrays = shifted(data_set(loss, **arrays))
    data = data_set(loss, **arrays)
    try:
        if arguments.command == "compare":
            return report.of_comparison(summarize(PairedTotals, data, _can_draw_bar()).result(loss))
        return _evaluate(data, arguments.worst)
    except BadValue as error:
        file, index = arrays[error.argument].locate(error.index)
        there = BadValue(error.argument, index, error.value, error.problem)
        raise FileError(f"{file.argument}: {there}") from None
    finally:
        for array in arrays.values():
            array.verify()


def _evaluate(data: Batch, worst: int | None) -> report.Report:
    totals, groups, ranking = Totals(), Totals(grouped=True), Ranking(worst or 1)
    wanted = {groups: "by" in data.arrays, totals: True, ranking: worst}
    summarize(partial(Several, *filter(wanted.get, wanted)), data, _can_draw_bar())
    return report.of_evaluation(
        totals.result(data.loss),
        groups.groups(data.loss) if wanted[groups] else None,
        ranking.result() if worst else None,
    )


def _can_draw_bar() -> bool:
    if not sys.stderr.isatty():
        return False
    if find_spec("tqdm") is None:
        _say("for a progress bar, install tqdm (the `cli` extra)")
        return False
    return True


def _say(message: str) -> None:
    print(report.one_line(message), file=sys.stderr)


def _fail(message: str, status: int = 1) -> int:
    _say(message)
    return status
