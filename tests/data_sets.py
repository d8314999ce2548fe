"""Small data sets and fixtures for the tests of evaluation and of the command."""

import numpy as np
import pytest

import fusedloss as fl
from fusedloss.evaluation import batch, driver


def _layouts():
    """(loss, prediction, target, sample_weight), in each way that the three can line up."""
    rng = np.random.default_rng(0)
    logits, values = rng.normal(size=(7, 5, 6)), rng.normal(size=(7, 6))
    ce, channels = fl.SoftmaxCrossEntropy(), fl.SoftmaxCrossEntropy(axis=1)
    labels, pixels = rng.integers(6, size=(7, 5)), rng.integers(5, size=(7, 6))
    padded = np.where(np.arange(7)[:, None] < 3, -100, labels)
    weighted = fl.SoftmaxCrossEntropy(class_weight=rng.random(6), ignore_index=-100)
    soft = rng.dirichlet(np.ones(5), size=(7, 6)).transpose(0, 2, 1)
    column = rng.normal(size=(40, 1))
    return {
        "labels": (ce, logits, labels, None),
        "labels in a column": (ce, logits, labels[..., None], None),
        "padding and class weights": (weighted, logits, padded, rng.random((7, 5))),
        "middle axis": (channels, logits, pixels, rng.random((7, 6))),
        "first axis": (
            fl.SoftmaxFocal(axis=0),
            logits,
            rng.integers(7, size=(5, 6)),
            rng.random(5),
        ),
        "square": (ce, values[:6], rng.integers(6, size=6), rng.random(6)),
        "one row": (ce, values[0], np.array(2), None),
        "soft targets": (channels, logits, soft, rng.random(7)),
        "soft targets in a column": (channels, logits, soft[..., None], None),
        "scalar label": (ce, logits, np.array(1), np.array(2.0)),
        "one distribution": (fl.LogLoss(), soft[0, :, 0], soft[1, :, 0], None),
        "teacher": (fl.SoftmaxKL(temperature=2.0), logits, logits[::-1], None),
        "Fortran order": (ce, np.asfortranarray(logits), labels, rng.random(7)),
        "big-endian": (ce, logits.astype(">f8"), labels.astype(">i2"), None),
        "weights repeat on rows": (ce, logits, labels, rng.random((1, 5))),
        "weights repeat on columns": (ce, logits, labels, rng.random((7, 1))),
        "some weights are 0": (ce, logits, labels, np.arange(7) % 2),
        "elementwise": (fl.Huber(), values, values[::-1], rng.random(7)),
        "binary": (fl.Logistic(), values, values[::-1] > 0, rng.random((7, 6))),
        "scalar target": (fl.MSE(), values, np.array(0.5), None),
        "column against vector": (fl.MSE(), column, rng.normal(size=40), rng.random(40)),
        "vector against column": (fl.MSE(), rng.normal(size=40), column, rng.random(40)),
    }


LAYOUTS = _layouts()


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture(params=[(1, 1), (13, 2), (70, 4)], ids=str)
def small_batches(request, monkeypatch):
    """Cut small arrays as if they were large."""
    elements, samples = request.param
    monkeypatch.setattr(driver, "BATCH_SIZE", elements)
    monkeypatch.setattr(driver, "FILE_BATCH_SIZE", elements)
    monkeypatch.setattr(batch, "BLOCK_SAMPLES", samples)
    monkeypatch.setattr(batch, "SPLIT_ENTRIES", 2)


def close(expected, rel=1e-13):
    """Match a number, an array, or a tuple of those and None, to the rounding of float64 sums."""
    if isinstance(expected, tuple):
        return tuple(close(part, rel) for part in expected)
    if expected is None or np.asarray(expected).dtype == object:  # keys of text
        return expected if expected is None else pytest.approx(list(expected))
    return pytest.approx(expected, rel=rel, abs=0, nan_ok=True)


def keys_for(layout):
    """A key for each of a layout's samples, and a cluster for each entry of their first axis."""
    loss, prediction, target, _ = layout
    rng, shape = np.random.default_rng(0), np.shape(loss(prediction, target, reduction="none"))
    return rng.integers(3, size=shape), rng.integers(4, size=shape[:1])
