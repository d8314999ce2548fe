"""Score a text with distilgpt2: its perplexity, and the tokens that surprise the model most.

The first run downloads the model (354 MB). A text of any length is read piece by piece and scored
in windows of 1024 tokens. Each window starts afresh from the last token of the one before.
"""

import argparse
import codecs
import contextlib
import heapq
import io
import math
import re
import timeit
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple, TextIO

import numpy as np
from gpt2 import GPT2, Floats
from numpy.typing import NDArray
from tqdm import tqdm

import fusedloss
from fusedloss import reference

MODEL = "distilbert/distilgpt2"
PIECE = 1 << 16  # characters read at a time
SHOWN = 10  # surprising tokens
LEAD_IN = 8  # tokens shown before each


class Surprise(NamedTuple):
    nats: float
    tokens: list[int]  # the surprising one comes last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help="UTF-8 text (default: the Zen of Python)"
    )
    path = parser.parse_args().file
    try:
        text = path.open(encoding="utf-8-sig") if path else io.StringIO(zen_of_python())
    except OSError as error:
        parser.exit(1, f"{path}: {error.strerror}\n")
    with text:
        model = GPT2(MODEL)
        try:
            report(model, windows(model, text))
        except UnicodeDecodeError:
            parser.exit(1, f"{path}: not UTF-8 text\n")
        except TooShort as error:
            parser.exit(1, f"{path}: {error}\n")


class TooShort(ValueError):
    """The text leaves nothing to predict."""


def zen_of_python() -> str:
    with contextlib.redirect_stdout(None):  # importing it prints it
        import this
    return codecs.decode(this.s, "rot13")


def pieces(text: TextIO) -> Iterator[str]:
    """Cut the text where a word ends and white space begins, since no token spans that."""
    rest = ""
    while more := text.read(PIECE):
        words = re.match(r".*\S(?=[ \n])", rest + more, re.DOTALL)
        piece = words[0] if words else rest + more
        rest = (rest + more)[len(piece) :]
        yield piece
    yield rest


def windows(model: GPT2, text: TextIO) -> Iterator[list[int]]:
    """Yield runs of tokens that overlap by one, so that each token but the first is predicted."""
    tokens: list[int] = []
    for piece in pieces(text):
        tokens += model.tokenizer.encode(piece).ids
        while len(tokens) > model.context + 1:
            yield tokens[: model.context + 1]
            del tokens[: model.context]
    if len(tokens) < 2:
        found = "has only one token" if tokens else "is empty"
        raise TooShort(f"the text {found}; it takes two tokens to predict one")
    yield tokens


def report(model: GPT2, runs: Iterable[list[int]]) -> None:
    total, count, timing = 0.0, 0, ""
    worst: list[Surprise] = []
    for tokens in tqdm(runs, unit=" windows", delay=5, leave=False, disable=None):
        hidden, targets = model.hidden_states(tokens[:-1]), np.array(tokens[1:])
        if count:  # The logits would take 200 MB a window, and this never holds them.
            nats = fusedloss.linear_cross_entropy(
                hidden, model.embedding, targets, reduction="none"
            )
        else:
            nats, timing = score_and_time(hidden @ model.embedding.T, targets)
        total += nats.sum(dtype=float)
        count += len(targets)
        found = (Surprise(n, tokens[max(i - LEAD_IN, 0) : i + 1]) for i, n in enumerate(nats, 1))
        worst = heapq.nlargest(SHOWN, [*worst, *found])

    print(f"{MODEL}: perplexity {math.exp(total / count):.3f} on {count} predicted tokens")
    print("\nThe most surprising tokens:")
    decode = partial(model.tokenizer.decode, skip_special_tokens=False)
    for surprise in worst:
        before, token = decode(surprise.tokens[:-1]), decode(surprise.tokens[-1:])
        print(f"{surprise.nats / math.log(2):6.1f} bits  {token!r:16} after {before!r}")
    print(f"\n{timing}")


def score_and_time(logits: Floats, targets: NDArray[np.int64]) -> tuple[Floats, str]:
    """Return each token's loss, and lines that compare the kernel with the NumPy reference."""
    lines = [f"Cross-entropy of {logits.shape[0]} × {logits.shape[1]} logits:"]
    seconds = []
    for name, library in (("NumPy reference", reference), ("fusedloss", fusedloss)):
        loss = partial(library.softmax_cross_entropy, logits, targets)
        seconds.append(median(timeit.repeat(loss, number=1, repeat=7)))
        lines.append(f"  {name:16}{1e3 * seconds[-1]:8.2f} ms   loss {loss():.5f}")
    lines.append(f"  fusedloss is {seconds[0] / seconds[1]:.1f}× as fast")
    return fusedloss.softmax_cross_entropy(logits, targets, reduction="none"), "\n".join(lines)


if __name__ == "__main__":
    main()
