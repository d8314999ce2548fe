"""Inputs for any loss in the catalogue: ordinary ones, hard ones, and the ways to lay them out."""

import numpy as np

from fusedloss import reference


def ordinary(case, shape, dtype=np.float64, *, soft=False, seed=0):
    """A valid prediction and target of moderate size, with any classes on the last axis."""
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, shape)
    if case.predictions == "probabilities":
        z = reference.softmax(z / 2) if case.has_classes else rng.uniform(0.02, 0.98, shape)
    elif case.predictions == "sizes":
        z = np.expm1(z / 2)
    if case.has_spread:
        z, y = rng.normal(0, [2, 0.5], (*shape[:-1], 2)), np.asarray(rng.normal(0, 2, shape[:-1]))
    elif case.targets in ("values", "teacher"):
        y = rng.normal(0, 2, shape)
    elif case.targets in ("amounts", "sizes"):
        y = rng.gamma(2, 1, shape) + 0.01
    elif soft and case.takes_soft_targets:
        y = reference.softmax(rng.normal(size=shape)) if case.has_classes else rng.random(shape)
    elif case.has_classes:
        return z.astype(dtype), np.asarray(rng.integers(0, shape[-1], shape[:-1]))
    else:
        y = rng.integers(0, 2, shape)
    return z.astype(dtype), y.astype(dtype)


def _reach(dtype):
    """A little past the logit whose exponential leaves the type's range."""
    return 1.2 * np.log(np.finfo(dtype).max)


def _spread(rng, size, low, high):
    """Magnitudes spread evenly in their logarithm."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def hard_elements(case, dtype, size=400, seed=0):
    """Pairs across the type's range: tails, kinks, near-cancellations and plain values."""
    rng, quarter = np.random.default_rng(seed), size // 4
    marks = [0, 1, 1 + 2**-20, 1 - 2**-20, 0.5, 20, 1e-20, 1e4, 1e15]
    body = [rng.uniform(0, high, quarter) for high in (3, 25, _reach(dtype))]
    z = np.concatenate([*body, _spread(rng, quarter, 1e-12, 3)]) * rng.choice([-1, 1], 4 * quarter)
    z = np.concatenate([z, np.repeat(marks, 4), -np.repeat(marks, 4)])
    size, kind = len(z), np.arange(len(z)) % 4
    if case.predictions == "probabilities":
        z = reference.softmax(np.stack([z, 0 * z], -1))[:, 0]
        z[z < np.finfo(dtype).tiny] = 0
    if case.targets == "values":
        y = np.where(kind < 2, 0, rng.normal(0, 5, size))
        z = z + y
        if case.has_spread:  # mostly, a spread that suits the residual
            fitting = np.log(np.abs(z - y) + 1e-30) + rng.normal(size=size)
            z = np.stack([z, np.where(rng.random(size) < 0.7, fitting, rng.permutation(z))], -1)
    elif case.targets == "sizes":
        sizes = [_spread(rng, size, 1e-9, 1e9), _spread(rng, size, 1e-6, 0.9) - 1]
        y = np.choose(kind, [*sizes, rng.uniform(0, 5, size), _spread(rng, size, 1e-30, 1e37)])
        apart = y + z * np.minimum(np.abs(y), 1 + y)
        z = np.where((apart > -0.999) & (apart < 1e38), apart, rng.permutation(y))
    elif case.targets == "amounts":
        z = np.clip(z, -_reach(dtype) / 1.5, _reach(dtype) / 1.5)
        near = np.exp(z.astype(dtype) + rng.normal(size=size) * _spread(rng, size, 1e-9, 1))
        counts = rng.poisson(1, size) + case.needs_positive_targets
        y = np.choose(kind, [near, counts, _spread(rng, size, 1e-6, 1e6), counts])
    elif case.targets == "signs":
        y = rng.choice([-1, 0, 1, 1], size)
    else:
        edge = _spread(rng, size, 1e-9, 0.5)
        y = np.choose(kind, [0, 1, rng.random(size), np.where(z > 0, 1 - edge, edge)])
    return z.astype(dtype), y.astype(dtype)


DISTINCT_LOGITS = 12  # in a row, since the oracle's time goes by distinct columns


def hard_rows(case, dtype, classes, rows, *, soft=False, seed=0):
    """Rows that are flat, ordinary, confidently right, confidently wrong, or far from 0."""
    rng, index = np.random.default_rng([seed, classes]), np.arange(rows)
    pool = min(classes, DISTINCT_LOGITS)
    columns = rng.permuted(np.tile(np.arange(classes) % pool, (rows, 1)), axis=1)

    def noise(scales):
        scale = rng.permutation(np.resize(scales, rows))[:, None]
        return np.take_along_axis(rng.normal(size=(rows, pool)), columns, 1) * scale

    z = noise([1, 1e-3, 3, 10, 0.3, _reach(dtype) / 4])
    labels = rng.integers(0, classes, rows)
    labels[::5] = classes - 1
    winners = np.where(index % 4 == 2, rng.integers(0, classes, rows), labels)
    lead = np.where(index % 4 == 3, 0, _spread(rng, rows, 2, _reach(dtype)))
    z[index, winners] = np.where(lead > 0, z.max(axis=1) + lead, z[index, winners])
    z += np.resize([0, 0, 1e3, 0, -50, 0, 1e6], rows)[:, None]
    if case.targets == "teacher":
        y = (z + noise([1e-3, 1, 0.03, 5, 0])).astype(dtype)
    elif soft:
        y = reference.softmax(z * (index % 2)[:, None] + noise([1, 1e-3, 5])).astype(dtype)
    else:
        y = labels
    if case.predictions == "probabilities":
        z = reference.softmax(z)
        z[z < np.finfo(dtype).tiny] = 0
    return z.astype(dtype), y


def _inside(x, shape, index):
    """A copy of `x` that is a view into a larger array, which has rubbish everywhere else."""
    larger = np.full(shape, np.nan if x.dtype.kind == "f" else 99).astype(x.dtype)
    view = larger[(*index, ...)]
    view[...] = x
    return view


def strided(x):
    return _inside(x, [2 * n for n in x.shape], [slice(None, None, 2)] * x.ndim)


def shifted(x):
    return _inside(x, [n + 1 for n in x.shape], [slice(1, None)] * x.ndim)


def backwards(x):
    return _inside(x, x.shape, [slice(None, None, -1)] * x.ndim)


def fortran(x):
    return np.array(x, order="F")


def rotated(x):
    """The last axis second in memory, as in a batch of images with its channels moved last."""
    return np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1) if x.ndim > 1 else x.copy()


def unaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def record_field(x):
    """Strides that are no multiple of the item size."""
    records = np.zeros(x.shape, [("flag", np.uint8), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


WRITABLE_LAYOUTS = [np.copy, fortran, strided, shifted, backwards, rotated, unaligned, record_field]
LAYOUTS = [*WRITABLE_LAYOUTS, byte_swapped, read_only]
