"""Race fusedloss against the fastest other ways to do its work. Run it on an idle machine."""

import argparse
import ast
import os
import sys
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path

from benchmarks import losses
from benchmarks.environment import peer_settings

FOLDER = Path(__file__).parent


class Tee(StringIO):
    """Prints, and keeps the text."""

    def write(self, text: str) -> int:
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def feature_suites() -> dict[str, str]:
    """Each module here that has a `main` is a suite. They are read, as importing them is slow."""
    sources = {path.stem: path.read_text("utf-8") for path in sorted(FOLDER.glob("[a-z]*.py"))}
    return {
        name: (ast.get_docstring(ast.parse(source)) or name).splitlines()[0]
        for name, source in sources.items()
        if "\ndef main(" in source
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    suites = parser.add_subparsers(dest="suite", metavar="SUITE", required=True)
    losses.add_suites(suites)
    features = feature_suites()
    for name, summary in features.items():
        suites.add_parser(name, help=summary.replace("%", "%%"), add_help=False, allow_abbrev=False)
    for suite in suites.choices.values():
        suite.add_argument("--save", action="store_true", help="write benchmarks/results/SUITE.md")

    words = sys.argv[1:] or ["quick"]
    args, rest = parser.parse_known_args(words)
    with redirect_stdout(Tee()) as printed:
        if args.suite in features:  # which parse their own options
            sys.argv = [f"{parser.prog} {args.suite}", *rest]
            import_module(f"benchmarks.{args.suite}").main()
        else:
            losses.run(parser.parse_args(words))
    if args.save:
        (FOLDER / "results" / f"{args.suite}.md").write_text(printed.getvalue(), "utf-8")


if __name__ == "__main__":
    # The libraries, and glibc itself, read their settings as the process starts.
    if missing := {name: x for name, x in peer_settings().items() if name not in os.environ}:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | missing)
    main()
