"""Race whole-set evaluation against what a user would write."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

import fusedloss as fl
from benchmarks import evaluation_tools as tools
from benchmarks.evaluation_tools import CE, Array, Cases, Contenders, classified
from benchmarks.peers.on_torch import torch
from benchmarks.timing import race

NUMPY_SCRIPT = """
import json, sys, numpy as np
logits, labels = (np.load(path, mmap_mode="r") for path in sys.argv[1:])
total = hits = 0.0
for start in range(0, len(labels), 256):
    z, y = logits[start : start + 256], labels[start : start + 256]
    z = z - z.max(1, keepdims=True)
    total += float((np.log(np.exp(z).sum(1)) - z[np.arange(len(y)), y]).sum())
    hits += int((z.argmax(1) == y).sum())
print(json.dumps({"mean": total / len(labels), "accuracy": hits / len(labels)}))
"""
TORCH_SCRIPT = """
import json, sys, torch, safetensors.torch
run = safetensors.torch.load_file(sys.argv[1])
total = hits = 0.0
for z, y in zip(run["logits"].split(256), run["labels"].split(256)):
    z = z.float()
    total += torch.nn.functional.cross_entropy(z, y, reduction="sum").item()
    hits += (z.argmax(1) == y).sum().item()
print(json.dumps({"mean": total / len(run["labels"]), "accuracy": hits / len(run["labels"])}))
"""


def scores(result: fl.Result) -> tuple[float, ...]:
    return result.mean, result.accuracy or 0.0


def evaluated(loss: fl.Loss, prediction: Any, target: Any) -> tuple[float, ...]:
    return scores(fl.evaluate(loss, prediction, target))


def evaluate_cases() -> Cases:
    """`evaluate`, which also finds the accuracy and the standard error, beside the loss alone."""

    def pair(loss: fl.Loss, prediction: Array, target: Array) -> Contenders:
        return {
            "evaluate": lambda: evaluated(loss, prediction, target),
            "the loss alone": lambda: (loss(prediction, target),),
        }

    for rows, classes in [
        (64, 10),
        (10**6, 2),
        (10**6, 10),
        (10**5, 100),
        (16384, 1000),
        (1024, 50257),
    ]:
        yield f"cross-entropy, {rows} × {classes}", pair(CE, *classified(rows, classes))
    logits, labels = classified(16384, 1000)
    yield "soft targets, 16384 × 1000", pair(CE, logits, fl.softmax(logits[::-1]))
    yield "Fortran order, 16384 × 1000", pair(CE, np.asfortranarray(logits), labels)
    yield "multiclass hinge, 16384 × 1000", pair(fl.MulticlassHinge(), logits, labels)
    yield "Brier, 16384 × 1000", pair(fl.Brier(), fl.softmax(logits), labels)
    yield (
        "sequences, 16 × 1024 × 1000",
        pair(CE, logits.reshape(16, 1024, -1), labels.reshape(16, -1)),
    )
    for loss, target in ((fl.Logistic(), logits[::-1] > 0), (fl.MSE(), logits[::-1].copy())):
        for shape in ((16384000,), (16384, 1000), (4096000, 4)):
            case = f"{loss.name}, {' × '.join(map(str, shape))}"
            yield case, pair(loss, logits.reshape(shape), target.reshape(shape))


def accumulated(batches: list[tuple[Array, Array]]) -> tuple[float, ...]:
    total = fl.Accumulator(CE)
    for logits, labels in batches:
        total.update(logits, labels)
    return scores(total.result())


def torch_loop(batches: list[tuple[torch.Tensor, torch.Tensor]]) -> tuple[float, ...]:
    total = hits = count = 0.0
    for logits, labels in batches:
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
        hits += (logits.argmax(1) == labels).sum().item()
        count += len(labels)
    return total / count, hits / count


def batch_cases() -> Cases:
    for count, rows, classes in [(1000, 64, 10), (64, 256, 1000), (4, 256, 50257)]:
        logits, labels = classified(count * rows, classes)
        batches = list(zip(np.split(logits, count), np.split(labels, count), strict=True))
        tensors = [(torch.from_numpy(z), torch.from_numpy(y)) for z, y in batches]
        yield (
            f"{count} batches of {rows} × {classes}",
            {
                "Accumulator": partial(accumulated, batches),
                "a PyTorch loop": partial(torch_loop, tensors),
            },
        )


def dask_expression(logits: Any, labels: Any) -> tuple[float, ...]:
    shifted = logits - logits.max(1, keepdims=True)
    picked = da.map_blocks(
        np.take_along_axis,
        shifted,
        labels[:, None],
        1,
        chunks=(labels.chunks[0], 1),
        dtype=logits.dtype,
    )
    mean = (da.log(da.exp(shifted).sum(1)) - picked[:, 0]).mean()
    return tuple(da.compute(mean, (logits.argmax(1) == labels).mean()))


def dask_cases() -> Cases:
    arrays = [da.from_array(array, chunks={0: 8192}) for array in classified(131072, 1000)]
    yield (
        "131072 × 1000 in 16 blocks, threaded scheduler",
        {
            "evaluate": partial(evaluated, CE, *arrays),
            "dask.array operations": partial(dask_expression, *arrays),
        },
    )


def printed(*arguments: str | Path) -> tuple[float, ...]:
    fields = json.loads(
        subprocess.check_output([sys.executable, *arguments], stderr=subprocess.PIPE)
    )
    return fields["mean"], fields["accuracy"]


def command_cases() -> Cases:
    """Whole processes, start-up included, on files in the page cache."""
    from safetensors.torch import save_file  # imports PyTorch, which must be set up first

    logits, labels = classified(262144, 1000)
    ours = partial(printed, "-m", "fusedloss", "eval", CE.name, "--json")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "logits.npy"), Path(folder, "labels.npy")]
        np.save(files[0], logits)
        np.save(files[1], labels)
        yield (
            "262144 × 1000 in .npy (1 GB)",
            {
                "fusedloss eval": partial(ours, *files),
                "a NumPy script": partial(printed, "-c", NUMPY_SCRIPT, *files),
            },
        )
        run = Path(folder, "run.safetensors")
        save_file(
            {"logits": torch.from_numpy(logits).bfloat16(), "labels": torch.tensor(labels)}, run
        )
        yield (
            "the same in bfloat16 .safetensors",
            {
                "fusedloss eval": partial(ours, f"{run}:logits", f"{run}:labels"),
                "a PyTorch script": partial(printed, "-c", TORCH_SCRIPT, run),
            },
        )


GROUPS = {
    "evaluate": evaluate_cases,
    "stats": tools.stats_cases,
    "groups": tools.group_cases,
    "compare": tools.comparison_cases,
    "calibration": tools.calibration_cases,
    "temperature": tools.temperature_cases,
    "batches": batch_cases,
    "dask": dask_cases,
    "command": command_cases,
}


def row(case: str, contenders: Contenders) -> str:
    (name, ours), (other_name, other) = contenders.items()
    for got, expected in zip(ours(), other(), strict=False):
        if not math.isclose(got, expected, rel_tol=1e-4):
            raise SystemExit(f"{case}: {name} gives {got}, but {other_name} gives {expected}")
    mine, theirs = race(contenders, seconds=0.3).values()
    cells = (
        case,
        name,
        f"{mine * 1e3:.4g}",
        other_name,
        f"{theirs * 1e3:.4g}",
        f"{mine / theirs:.2f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=list(GROUPS))
    print("| Case | fusedloss | ms | Against | ms | Ratio of times |\n|---|---|--:|---|--:|--:|")
    for group in parser.parse_args().only:
        for case, contenders in GROUPS[group]():
            print(row(case, contenders), flush=True)
