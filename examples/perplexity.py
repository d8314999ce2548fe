"""Score a text with distilgpt2 and with a quantised copy: what did the rounding cost, and where?

The first run downloads the model (354 MB). A text of any length is scored in windows of 1024
tokens, each of which starts afresh from the last token of the one before. The hidden states wait in
temporary files, which take 6 KB a token, and the logits are never held whole.
"""

import argparse
import io
import math
import tempfile
import timeit
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from gpt2 import GPT2, MODEL, Floats
from matplotlib.figure import Figure
from numpy.typing import NDArray
from texts import TooShort, windows, zen_of_python
from tqdm import tqdm

import fusedloss as fl

PASSAGE = 16  # tokens in a unit of the standard error, since neighbours are not independent
LEAD_IN = 8  # tokens shown before each surprising one
ROWS = 256  # of logits, where they are needed


class Run(NamedTuple):
    """Row i of each model's hidden states predicts `tokens[i + 1]`."""

    tokens: NDArray[np.int64]
    hidden: dict[str, Floats]
    passages: NDArray[np.int64]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="UTF-8 text (default: the Zen of Python)")
    add("--bits", type=int, choices=range(2, 17), default=8, metavar="N", help="default: 8")
    add("--picture", type=Path, default=Path("build/demo.png"), help="default: build/demo.png")
    options = parser.parse_args()
    path = options.file
    try:
        text = path.open(encoding="utf-8-sig") if path else io.StringIO(zen_of_python())
    except OSError as error:
        parser.exit(1, f"{path}: {error.strerror}\n")
    model = GPT2(MODEL)
    models = {"float32": model, f"int{options.bits}": model.quantised(options.bits)}
    try:
        with text:
            run = forward(models, windows(model, text))
    except UnicodeDecodeError:
        parser.exit(1, f"{path}: not UTF-8 text\n")
    except TooShort as error:
        parser.exit(1, f"{path}: {error}\n")

    loss = fl.LinearCrossEntropy().bind(model.embedding)  # a loss on hidden states
    print_comparison(loss, run)
    print_divergence(model, run)
    print_worst(model, loss, run)
    print_speed(model, run)
    draw(model, loss, run, options.picture)


def forward(models: dict[str, GPT2], runs: Iterable[list[int]]) -> Run:
    tokens: list[int] = []
    files = {name: tempfile.TemporaryFile() for name in models}  # noqa: SIM115
    for window in tqdm(runs, unit=" windows", delay=5, leave=False, disable=None):
        tokens[-1:] = window  # which starts with the last token so far
        for name, model in models.items():
            model.hidden_states(window[:-1]).tofile(files[name])
    rows = len(tokens) - 1
    hidden = {name: np.memmap(f, np.float32, "r").reshape(rows, -1) for name, f in files.items()}
    return Run(np.array(tokens), hidden, np.arange(rows) // PASSAGE)


def print_comparison(loss: fl.Loss, run: Run) -> None:
    (name, original), (copy_name, copy) = run.hidden.items()
    both = fl.compare(loss, copy, original, run.tokens[1:], cluster=run.passages)
    print(f"{MODEL} on {both.a.count:,} predicted tokens")
    for label, result in ((name, both.b), (copy_name, both.a)):
        print(
            f"  {label:8} perplexity {result.perplexity:8.3f}"
            f"   loss {result.mean:.4f} ± {result.stderr:.4f}   accuracy {result.accuracy:.1%}"
        )
    print(
        f"  {copy_name} − {name}: {both.difference:+.4f} ± {both.stderr:.4f} nats a token"
        f" (standard errors over {both.a.units:,} passages of {PASSAGE} tokens)"
    )


def logits(model: GPT2, run: Run, start: int = 0) -> list[Floats]:
    return [hidden[start : start + ROWS] @ model.embedding.T for hidden in run.hidden.values()]


def print_divergence(model: GPT2, run: Run) -> None:
    total = fl.Accumulator(fl.SoftmaxKL())
    for start in range(0, len(run.tokens) - 1, ROWS):
        original, copy = logits(model, run, start)
        total.update(copy, original)
    result = total.result()
    print(f"  mean KL {result.mean:.3e} nats, top-1 agreement {result.accuracy:.1%}")

    original, copy = logits(model, run)
    exact = usual_kl(copy.astype(np.float64), original.astype(np.float64))
    print(f"\nThe KL of each of the first {len(exact)} tokens in float32, against float64:")
    print(f"  {'':18}{'mean':>14}{'median error':>15}{'worst error':>14}")
    for name, kl in (
        ("the usual formula", usual_kl(copy, original)),
        ("fusedloss", fl.softmax_kl(copy, original, reduction="none")),
    ):
        errors = abs(kl / exact - 1)
        print(
            f"  {name:18}{kl.mean(dtype=float):14.6e}{np.median(errors):15.1e}{errors.max():14.1e}"
        )
    print(f"  {'float64':18}{exact.mean():14.6e}")


def usual_kl(student: Floats, teacher: Floats) -> Floats:
    """Σ p·(log p − log q), as most code has it."""
    log_q, log_p = (z - z.max(-1, keepdims=True) for z in (student, teacher))
    for z in (log_q, log_p):
        z -= np.log(np.exp(z).sum(-1, keepdims=True))
    return (np.exp(log_p) * (log_p - log_q)).sum(-1)


def print_worst(model: GPT2, loss: fl.Loss, run: Run) -> None:
    print("\nThe most surprising tokens:")
    decode = partial(model.tokenizer.decode, skip_special_tokens=False)
    worst = fl.worst(loss, run.hidden["float32"], run.tokens[1:])
    for i, nats in zip(worst.index[:, 0] + 1, worst.loss, strict=True):
        *before, token = run.tokens[max(i - LEAD_IN, 0) : i + 1].tolist()
        print(f"{nats / math.log(2):6.1f} bits  {decode([token])!r:16} after {decode(before)!r}")


def print_speed(model: GPT2, run: Run) -> None:
    scores, _ = logits(model, run)
    print(f"\nCross-entropy of {scores.shape[0]} × {scores.shape[1]} logits:")
    seconds = []
    for name, library in (("NumPy reference", fl.reference), ("fusedloss", fl)):
        loss = partial(library.softmax_cross_entropy, scores, run.tokens[1 : len(scores) + 1])
        seconds.append(median(timeit.repeat(loss, number=1, repeat=7)))
        print(f"  {name:16}{1e3 * seconds[-1]:8.2f} ms   loss {loss():.5f}")
    print(f"  fusedloss is {seconds[0] / seconds[1]:.1f}× as fast")


def draw(model: GPT2, loss: fl.Loss, run: Run, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    by_position, reliability = figure.subplots(1, 2)
    targets = run.tokens[1:]
    octaves = np.log2(np.arange(len(targets)) % model.context + 1).astype(int)
    reliability.plot([0, 1], [0, 1], color="0.7", linewidth=1, label="calibrated")
    for side, (name, hidden) in zip((-1, 1), run.hidden.items(), strict=True):
        groups = fl.evaluate_by(loss, hidden, targets, octaves, cluster=run.passages)
        place = groups.key + 0.06 * side
        by_position.errorbar(place, groups.mean, groups.stderr, fmt="o-", capsize=3, label=name)
        curve = fl.calibration(loss, hidden, targets, bins=10)
        used, label = curve.weight > 0, f"{name}: error {curve.error:.3f}"
        reliability.plot(curve.predicted[used], curve.observed[used], "o-", label=label)
    lengths = [f"{2**octave}–{2 ** (octave + 1) - 1}" if octave else "1" for octave in groups.key]
    by_position.set_xticks(groups.key, lengths, fontsize=8)
    by_position.set(title="Loss by position", xlabel="tokens of context", ylabel="nats a token")
    reliability.set(
        title="Reliability", xlabel="probability of the top token", ylabel="share right"
    )
    by_position.legend()
    reliability.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
    print(f"\nThe loss by position and the reliability diagram are in {path}")


if __name__ == "__main__":
    main()
