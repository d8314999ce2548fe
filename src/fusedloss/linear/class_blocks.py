"""A label's loss from a block of classes at a time, so that tiles stay tall for any vocabulary.

p(label) = p(its block) · p(label | its block), and the first factor is the softmax of the blocks'
logsumexps. Both terms of the loss are positive, so their sum keeps its digits.
"""

import math

import numpy as np

from .._arrays import Array, as_numbers
from .._kernels import PerSample
from .._softmax import row_statistics
from ..losses.multiclass import SoftmaxCrossEntropy
from .layer import Layer
from .tiling import Samples, Tile

WIDEST = 4096  # classes
FEW_ROWS = 64  # which fit in a tile whole


def are_faster(loss: SoftmaxCrossEntropy, layer: Layer, samples: Samples) -> bool:
    is_large = layer.classes > 2 * WIDEST and math.prod(samples.shape) > FEW_ROWS
    return is_large and samples.has_labels and not loss.label_smoothing


def width(layer: Layer) -> int:
    classes: int = layer.classes
    return math.ceil(classes / math.ceil(classes / WIDEST))


def score(loss: SoftmaxCrossEntropy, layer: Layer, tile: Tile, room: Array) -> PerSample:
    (height, step), threads = room.shape, layer.threads
    labels = as_numbers(tile.target).astype(np.intp)
    own_block, within = np.divmod(labels, step)
    starts = range(0, layer.classes, step)
    logsumexps, maxima = np.empty((2, height, len(starts)))
    log_prob, rank = np.empty((2, height))
    for block, start in enumerate(starts):
        classes = slice(start, min(start + step, layer.classes))
        logits = layer.forward(tile.rows, room[:, : classes.stop - start], classes)
        own = own_block == block
        stats = row_statistics(
            logits, within * own, -1, loss.temperature, loss.softcap, None, threads
        )
        logsumexps[:, block] = stats.logsumexp
        maxima[:, block] = logits[np.arange(height), stats.top_class]
        log_prob[own], rank[own] = stats.log_prob[own], stats.rank[own]  # type: ignore[index]

    of_blocks = SoftmaxCrossEntropy(z_loss=loss.z_loss).per_sample(
        logsumexps, own_block, threads=threads, hits=False
    )
    parts = tile.weights * (1 if loss.class_weight is None else np.take(loss.class_weight, labels))
    losses = parts * (of_blocks.loss - log_prob)
    hit = ((rank == 0) & (maxima.argmax(axis=1) == own_block)).astype(np.float64)
    # Only the kernel knows the limits at infinity, so it is given such rows whole.
    unusual = np.flatnonzero(~np.isfinite(losses) | np.isposinf(logsumexps).any(axis=1))
    at_once = math.ceil(height / len(starts) / 2)
    for first in range(0, len(unusual), at_once):
        rows = unusual[first : first + at_once]
        logits = layer.forward(tile.rows[rows], np.empty((len(rows), layer.classes), room.dtype))
        whole = loss.per_sample(logits, labels[rows], tile.weights[rows], threads=threads)
        losses[rows], hit[rows] = whole.loss, whole.hit
    return PerSample(losses, parts, hit, tile.weights)
