"""Plain NumPy forms of what the kernels are about to provide."""

from typing import Any, NamedTuple

import numpy as np

from fusedloss._arrays import as_array, as_numbers


class PerSample(NamedTuple):
    loss: Any
    denominator: Any
    hit: Any
    weight: Any


def _spread(x, shape):
    x = as_numbers(as_array(x, "x"))
    return np.broadcast_to(x.reshape((*x.shape, *[1] * len(shape))[: len(shape)]), shape)


def per_sample(loss):
    def run(prediction, target, sample_weight=None, threads=0, hits=True):
        a = np.asarray(loss(prediction, target, sample_weight=sample_weight, reduction="none"))
        z, y = (as_numbers(as_array(x, "x")) for x in (prediction, target))
        if hasattr(loss, "on_logits"):
            z = loss.logits(z)
        axis, w, hit = loss.class_axis, None, None
        is_row = axis is not None and y.size == z.size and y.ndim >= z.ndim - (z.shape[-1] == 1)
        if sample_weight is not None:
            w = _spread(sample_weight, a.shape).astype(np.float64)
        if loss.ignore_index is not None and not is_row:
            w = (_spread(y, a.shape) != loss.ignore_index) * (1.0 if w is None else w)
        b, counts = w, True if w is None else w > 0
        if loss.class_weight is not None:
            if is_row:
                c = np.moveaxis(y.reshape(z.shape), axis, -1) @ loss.class_weight
            else:
                c = loss.class_weight[np.where(counts, _spread(y, a.shape), 0).astype(int)]
            b = c if w is None else c * w
        if hits and loss.takes not in ("values", "log_means") and a.size:
            if axis is None:
                z = z.reshape(a.shape)
                right = (z > 0.5 * (loss.takes == "probabilities")) == (_spread(y, a.shape) > 0.5)
                nan = np.isnan(z)
            else:
                label = y.reshape(z.shape).argmax(axis) if is_row else _spread(y, a.shape)
                right, nan = z.argmax(axis) == label, np.isnan(z).any(axis)
            hit = np.where(counts, np.where(nan, np.nan, right), 0).astype(a.dtype)
        return PerSample(a, b, hit, w)

    return run


class Tally(NamedTuple):
    sum: float
    denominator: float
    count: float
    hits: float
    weight: float
    moments: Any


def tally(loss):
    def run(prediction, target, sample_weight=None, threads=0, hits=True):
        sums = loss.tally(prediction, target, sample_weight, threads=threads)[:5]
        a, b, _, _ = per_sample(loss)(prediction, target, sample_weight, hits=False)
        b = np.ones(a.shape) if b is None else b
        with np.errstate(all="ignore"):
            r = a - (sums[0] / sums[1] if sums[1] else 0) * b
            return Tally(*sums, ((r * r).sum(), (r * b).sum(), (b * b).sum()))

    return run


class Stats(NamedTuple):
    log_prob: Any
    top_class: Any
    top_log_prob: Any
    entropy: Any


def softmax_stats(
    logits, labels=None, *, axis=-1, temperature=1.0, softcap=None, ignore_index=None
):
    z = np.moveaxis(as_numbers(as_array(logits, "logits")), axis, -1)
    dtype = np.float32 if z.dtype.itemsize <= 4 else np.float64
    with np.errstate(all="ignore"):
        u = z.astype(np.float64)
        u = (u - u.max(-1, keepdims=True)) / temperature
        u -= np.log(np.exp(u).sum(-1, keepdims=True))
        entropy = -np.where(u == -np.inf, 0, np.exp(u) * u).sum(-1)
    top, picked = u.max(-1), u.max(-1)
    if labels is not None:
        labels = _spread(labels, top.shape)
        kept = labels != ignore_index
        picked = np.take_along_axis(u, np.where(kept, labels, 0).astype(int)[..., None], -1)[..., 0]
        picked, top, entropy = (np.where(kept, x, 0) for x in (picked, top, entropy))
    return Stats(picked.astype(dtype), z.argmax(-1), top.astype(dtype), entropy.astype(dtype))
