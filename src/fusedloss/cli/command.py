"""Run `fusedloss eval`."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from fusedloss._errors import BadValue
from fusedloss.cli import report
from fusedloss.cli.arguments import chosen_loss, in_terms_of_flags, parser
from fusedloss.cli.files import FileError, open_array
from fusedloss.cli.worst import Worst
from fusedloss.evaluation.batching import ARGUMENTS, batches
from fusedloss.evaluation.totals import Totals
from fusedloss.losses import Loss


def main() -> int:
    """Run the command as a process, which Ctrl-C or a closed pipe ends at once and quietly."""
    # Python's own handler would wait for a kernel, and so for a slow disk, and print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the help's formulas need more than ASCII
        sys.stdout.reconfigure(errors="replace")
    return run(sys.argv[1:])


def run(argv: Sequence[str]) -> int:
    """Return the exit status: 0, 1 for bad data, or 2 for a bad command line."""
    arguments = parser().parse_args(argv)
    try:
        loss = chosen_loss(arguments)
    except (ValueError, TypeError) as error:
        return _fail(str(error), status=2)
    files = {name: file for name in ARGUMENTS if (file := getattr(arguments, name)) is not None}
    try:
        output = _evaluate(loss, list(files.values()), arguments)
    except FileError as error:
        return _fail(str(error))
    except (ValueError, TypeError, OSError) as error:
        culprits = [files[error.argument]] if isinstance(error, BadValue) else files.values()
        return _fail(f"{', '.join(culprits)}: {in_terms_of_flags(str(error), loss)}")
    print(output)
    return 0


def _evaluate(loss: Loss, files: list[str], arguments: argparse.Namespace) -> str:
    arrays = [open_array(file) for file in files]
    shapes = [array.shape for array in arrays]
    worst = Worst(loss, shapes, arguments.worst) if arguments.worst else None
    totals = Totals()
    for batch in batches(loss, arrays, _can_draw_bar()):
        totals += batch.tally(loss)
        if worst:
            worst.update(batch)
    write = report.as_json if arguments.json else report.as_text
    return write(totals.result(loss), worst.samples() if worst else None)


def _can_draw_bar() -> bool:
    if not sys.stderr.isatty():
        return False
    if find_spec("tqdm") is None:
        print("fusedloss: for a progress bar, install tqdm (the `cli` extra)", file=sys.stderr)
        return False
    return True


def _fail(message: str, status: int = 1) -> int:
    print("fusedloss:", *message.splitlines(), file=sys.stderr)
    return status
