"""Summarize Dask arrays block by block where they lie, and merge the summaries in a tree."""

import itertools
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.driver import S, Summary

Chunks = tuple[tuple[int, ...], ...]
Make = Callable[[], Summary]


def with_known_chunks(values: Any, name: str) -> Any:
    if isinstance(values, Delayed):
        raise TypeError(f"{name} is a Delayed, whose shape is unknown; use dask.array.from_delayed")
    array = da.asarray(values)
    # Filters and data frames leave sizes unknown. Finding them works in place, hence the copy.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def summarize(make: Callable[[], S], data: Batch, progress: bool) -> S:
    chunks, samples = _whole_samples(data), data.layout.samples

    # Each block comes with its start on every sample axis, to know its place in the whole.
    operands: list[Any] = [dask.delayed(_outline(data), name=_key(), traverse=False), None]
    for axis in samples:
        operands += [da.from_array(np.cumsum((0, *chunks[axis][:-1])), chunks=1), [axis]]
    uncut = itertools.count(len(chunks))
    for name, array in data.arrays.items():
        axes = data.layout.axes[name]
        own = tuple(
            (n,) if a is None else chunks[a] for n, a in zip(array.shape, axes, strict=True)
        )
        operands += [_chunked(array, own), [next(uncut) if a is None else a for a in axes]]

    summaries = da.blockwise(
        partial(_summarize_block, make),
        samples,
        *operands,
        token="fusedloss",
        align_arrays=False,
        adjust_chunks=dict.fromkeys(samples, 1),
        meta=np.empty((0,) * len(samples), object),
    )
    if progress:
        summaries = _computed_with_bar(summaries)
    if any(blocks > 1 for blocks in summaries.numblocks[1:]):
        summaries = _merged(make, summaries, tuple(range(1, len(samples))), ends_entries=True)
    result: S = _merged(make, summaries, None, ends_entries=False).compute().item()
    return result


def _key() -> str:
    return f"fusedloss-{uuid.uuid4().hex}"


def _outline(data: Batch) -> Batch:
    """The data set's loss, shapes and layout without its data, to be sent to each worker once."""
    shapes = {name: np.empty(array.shape, []) for name, array in data.arrays.items()}  # no bytes
    outline = replace(data, arrays=shapes)
    outline.layout = data.layout
    return outline


def _whole_samples(data: Batch) -> Chunks:
    """Choose the blocks: the prediction's own if they hold whole samples, as it is the largest."""
    prediction, cuttable = data.prediction, data.layout.cuttable
    if not isinstance(prediction, da.Array):
        prediction = da.empty(prediction.shape, dtype=np.float32)
    if any(a not in cuttable and n > 1 for a, n in enumerate(prediction.numblocks)):
        # Joining the classes makes blocks larger, so the samples are cut to Dask's chunk size.
        wanted = ["auto" if axis in cuttable else -1 for axis in range(prediction.ndim)]
        prediction = prediction.rechunk(wanted)
    chunks: Chunks = prediction.chunks
    return chunks


def _chunked(array: Any, chunks: Chunks) -> Any:
    if array.size == 0:  # which Dask may decline to rechunk
        return da.empty(array.shape, chunks=chunks, dtype=array.dtype)
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    # `da.from_array` copies its input, which would load a memory map whole.
    name = _key()
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    views = (array[*index, ...] for index in da.core.slices_from_chunks(chunks))
    return da.Array(dict(zip(keys, views, strict=True)), name, chunks, dtype=array.dtype)


def _summarize_block(make: Make, outline: Batch, *operands: Any) -> NDArray[np.object_]:
    samples = outline.layout.samples
    starts, blocks = operands[: len(samples)], map(_unwrapped, operands[len(samples) :])
    summary = make()
    summary.update(
        outline.part(
            dict(zip(outline.arrays, blocks, strict=True)),
            {axis: start.item() for axis, start in zip(samples, starts, strict=True)},
            threads=1,  # Dask runs a task on every core
        )
    )
    return np.full((1,) * len(samples), summary, object)


def _unwrapped(block: Any) -> Any:
    """Dask nests a block in a list for each uncut axis; its `concatenate=True` would copy it."""
    return _unwrapped(block[0]) if isinstance(block, list) else np.asanyarray(block)


def _merged(make: Make, summaries: Any, axes: tuple[int, ...] | None, ends_entries: bool) -> Any:
    return da.reduction(
        summaries,
        chunk=_keep,
        combine=partial(_merge, make, False),
        aggregate=partial(_merge, make, ends_entries),
        axis=axes,
        keepdims=True,
        dtype=object,
        meta=summaries._meta,
    )


def _keep(block: NDArray[Any], **_: object) -> NDArray[Any]:
    return block


def _merge(make: Make, ends_entries: bool, parts: NDArray[Any], **_: object) -> NDArray[Any]:
    summary = make()  # a new one, since Dask may need the parts again
    for part in parts.flat:
        summary.merge(part)
    if ends_entries:
        summary.end_entries()
    return np.full((1,) * parts.ndim, summary, object)


def _computed_with_bar(summaries: Any) -> Any:
    """A local scheduler reports through callbacks, and a cluster through futures."""
    from tqdm.auto import tqdm
    from tqdm.dask import TqdmCallback

    with TqdmCallback(unit="task", leave=False):
        summaries = summaries.persist()
    distributed = sys.modules.get("distributed")
    if distributed and (futures := distributed.futures_of(summaries)):
        done = distributed.as_completed(futures)
        for future in tqdm(done, total=len(futures), unit="block", leave=False):
            if future.status == "error":
                future.result()
    return summaries
