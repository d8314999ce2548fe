"""The command line: one subcommand a loss, with a flag for each of its options."""

import argparse
import inspect
from dataclasses import Field, fields
from typing import Any, NoReturn

import numpy as np

from fusedloss.cli.files import open_array
from fusedloss.cli.stored import FileError
from fusedloss.losses import BY_NAME, Loss

FILES = (
    "A FILE is x.npy, x.safetensors:NAME, x.npz:NAME, x.parquet:COLUMN or x.parquet:A,B,C, or a"
    " quoted pattern such as 'part-*.npy'."
)
COMMANDS = {
    "eval": "evaluate a loss on arrays in files, which may be larger than memory",
    "compare": "tell which of two predictions has the lower loss, and how surely",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="fusedloss", description="Fused, numerically stable losses for the CPU.")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command, purpose in COMMANDS.items():
        tool = commands.add_parser(command, help=purpose, description=purpose)
        losses = tool.add_subparsers(dest="loss", metavar="LOSS", required=True)
        for name, kind in BY_NAME.items():
            summary = (inspect.getdoc(kind) or "").partition("\n")[0]
            on_loss = losses.add_parser(
                name, help=summary.replace("%", "%%"), description=summary, epilog=FILES
            )
            _add_arguments(on_loss, command, kind)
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


def _add_arguments(parser: argparse.ArgumentParser, command: str, kind: type[Loss]) -> None:
    add, takes = parser.add_argument, kind.takes.replace("_", " ")
    if command == "eval":
        add("prediction", help=f"a FILE of {takes}")
    else:
        add("a", help=f"a FILE of one model's {takes}")
        add("b", help="a FILE of the other's")
    add("target", help="a FILE of targets")
    add("--sample-weight", metavar="FILE", help="a weight for each sample")
    add("--cluster", metavar="FILE", help="an id for each entry; equal ids are not independent")
    add("--shift", action="store_true", help="score position i against the target at i + 1")
    if command == "eval":
        add("--by", metavar="FILE", help="keys, each of which gets a result of its own")
        add("--worst", type=_count, metavar="N", help="list the N largest losses")
    add("--json", action="store_true", help="print one JSON object")
    group = parser.add_argument_group(f"options of fusedloss.{kind.__name__}")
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
        array = open_array(text)
        return np.array(array[(slice(None),) * len(array.shape)])
    except FileError as error:
        raise argparse.ArgumentTypeError(f"expected numbers, or a file: {error}") from error
