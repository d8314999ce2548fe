"""Cut a text of any length into windows of tokens, reading it piece by piece."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from typing import TextIO

from gpt2 import GPT2

PIECE = 1 << 16  # characters read at a time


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
