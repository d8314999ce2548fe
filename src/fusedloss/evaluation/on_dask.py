"""Tally Dask arrays block by block where they lie, and add the totals in a tree."""

import itertools
import sys
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from fusedloss._arrays import as_array
from fusedloss.evaluation.batching import ARGUMENTS, Axes, Batch, line_up, sample_axes
from fusedloss.evaluation.totals import Totals
from fusedloss.losses import Loss

Chunks = tuple[tuple[int, ...], ...]


def tally(loss: Loss, given: Sequence[Any], progress: bool) -> Totals:
    arrays = list(map(_sized, given, ARGUMENTS))
    layout = line_up(loss, [array.shape for array in arrays])
    chunks = _whole_samples(arrays[0], layout[0])
    samples = sample_axes(layout)

    # Each block comes with its start on every sample axis, to report a bad value's true index.
    operands: list[Any] = []
    for axis in samples:
        operands += [da.from_array(np.cumsum((0, *chunks[axis][:-1])), chunks=1), [axis]]
    uncut = itertools.count(len(chunks))
    for array, axes in zip(arrays, layout, strict=True):
        own = tuple(
            (n,) if a is None else chunks[a] for n, a in zip(array.shape, axes, strict=True)
        )
        operands += [_chunked(array, own), [next(uncut) if a is None else a for a in axes]]

    totals = da.blockwise(
        partial(_tally_block, loss, layout),
        samples,
        *operands,
        token="fusedloss",
        align_arrays=False,
        adjust_chunks=dict.fromkeys(samples, 1),
        meta=np.empty((0,) * len(samples), object),
    )
    if progress:
        totals = _computed_with_bar(totals)
    result: Totals = totals.sum().compute()
    return result


def _sized(array: Any, name: str) -> Any:
    """Return a NumPy array, or a Dask array whose chunk sizes are known."""
    if not dask.is_dask_collection(array):
        return as_array(array, name)
    if isinstance(array, Delayed):
        raise TypeError(f"{name} is a Delayed, whose shape is unknown; use dask.array.from_delayed")
    array = da.asarray(array)
    # Filters and data frames leave sizes unknown. Finding them works in place, hence the copy.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _whole_samples(prediction: Any, axes: Axes) -> Chunks:
    """Choose the blocks: the prediction's own if they hold whole samples, as it is the largest."""
    if not isinstance(prediction, da.Array):
        prediction = da.empty(prediction.shape, dtype=np.float32)
    if any(a is None and n > 1 for a, n in zip(axes, prediction.numblocks, strict=True)):
        # Joining the classes makes blocks larger, so the samples are cut to Dask's chunk size.
        prediction = prediction.rechunk([-1 if axis is None else "auto" for axis in axes])
    chunks: Chunks = prediction.chunks
    return chunks


def _chunked(array: Any, chunks: Chunks) -> Any:
    if array.size == 0:  # which Dask may decline to rechunk
        return da.empty(array.shape, chunks=chunks, dtype=array.dtype)
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    # `da.from_array` copies its input, which would load a memory map whole.
    name = f"array-{uuid.uuid4().hex}"
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    views = (array[*index, ...] for index in da.core.slices_from_chunks(chunks))
    return da.Array(dict(zip(keys, views, strict=True)), name, chunks, dtype=array.dtype)


def _tally_block(loss: Loss, layout: Sequence[Axes], *operands: Any) -> NDArray[np.object_]:
    starts, blocks = operands[: -len(layout)], operands[-len(layout) :]
    start_of: dict[int | None, int] = {
        axis: start.item() for axis, start in zip(sample_axes(layout), starts, strict=True)
    }
    origins = [tuple(start_of.get(axis, 0) for axis in axes) for axes in layout]
    batch = Batch(list(map(_unwrapped, blocks)), origins)
    totals = batch.tally(loss, threads=1)  # Dask runs a task on every core
    return np.full((1,) * len(starts), totals, object)


def _unwrapped(block: Any) -> Any:
    """Dask nests a block in a list for each uncut axis; its `concatenate=True` would copy it."""
    return _unwrapped(block[0]) if isinstance(block, list) else block


def _computed_with_bar(totals: Any) -> Any:
    """A local scheduler reports through callbacks, and a cluster through futures."""
    from tqdm.auto import tqdm
    from tqdm.dask import TqdmCallback

    with TqdmCallback(unit="task", leave=False):
        totals = totals.persist()
    distributed = sys.modules.get("distributed")
    if distributed and (futures := distributed.futures_of(totals)):
        done = distributed.as_completed(futures)
        for future in tqdm(done, total=len(futures), unit="block", leave=False):
            if future.status == "error":
                future.result()
    return totals
