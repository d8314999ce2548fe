"""The command line: one subcommand a loss, with a flag for each of its options."""

import argparse
import inspect
from dataclasses import Field, fields
from typing import Any, NoReturn

import numpy as np

from fusedloss.cli.files import FileError, open_array
from fusedloss.losses import BY_NAME, Loss

FILE = "FILE.npy, FILE.safetensors:NAME or FILE.npz:NAME"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="fusedloss", description="Fused, numerically stable losses for the CPU.")
    summary = "evaluate a loss on arrays in files, which may be larger than memory"
    commands = top.add_subparsers(metavar="COMMAND", required=True)
    evaluate = commands.add_parser("eval", help=summary, description=summary)
    losses = evaluate.add_subparsers(dest="loss", metavar="LOSS", required=True)
    for name, kind in BY_NAME.items():
        summary = (inspect.getdoc(kind) or "").partition("\n")[0]
        command = losses.add_parser(name, help=summary.replace("%", "%%"), description=summary)
        _add_arguments(command, kind)
    return top


def chosen_loss(arguments: argparse.Namespace) -> Loss:
    kind = BY_NAME[arguments.loss]
    return kind(**{option.name: getattr(arguments, option.name) for option in fields(kind)})


def in_terms_of_flags(message: str, loss: Loss) -> str:
    """Turn the library's advice, such as "pass ignore_index=-100", into the command's."""
    for option in fields(loss):
        flag = _flag(option)
        message = message.replace(f"{option.name}=", f"{flag} ")
        message = message.replace(f"pass {option.name}", f"pass {flag}")
    return message


def _flag(option: Field[Any]) -> str:
    return "--" + option.name.replace("_", "-")


def _add_arguments(command: argparse.ArgumentParser, kind: type[Loss]) -> None:
    command.add_argument("prediction", help=f"{kind.takes.replace('_', ' ')}, in {FILE}")
    command.add_argument("target", help="the targets, in a file likewise")
    command.add_argument("--sample-weight", metavar="FILE", help="a weight for each sample")
    command.add_argument("--worst", type=_count, metavar="N", help="list the N largest losses")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    group = command.add_argument_group(f"options of fusedloss.{kind.__name__}")
    for option in fields(kind):
        group.add_argument(_flag(option), default=option.default, **_reading(option))


def _reading(option: Field[Any]) -> dict[str, Any]:
    """Return how argparse is to read an option, from its annotation."""
    default = f"default: {option.default}"
    if option.type is bool:
        return {"action": argparse.BooleanOptionalAction, "help": default}
    for number, metavar in ((int, "N"), (float, "X")):
        if option.type in (number, number | None):
            return {"type": number, "metavar": metavar, "help": default}
    return {"type": _numbers, "metavar": "X,X,...", "help": f"numbers, or a file; {default}"}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _numbers(text: str) -> Any:
    try:
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        pass
    try:
        return np.array(open_array(text)[...])
    except FileError as error:
        raise argparse.ArgumentTypeError(f"expected numbers, or a file: {error}") from error
