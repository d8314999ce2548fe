"""Reads pandas, polars and Arrow, where handing them to NumPy would lose a gap, a type or a shape.

None of them is imported: whoever holds one of their objects has done that.
"""

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Names = list[Hashable]

_NAMELESS = frozenset({np.ndarray, list, int, float, type(None)})  # the usual input, answered first


def is_instance(values: object, library: str, name: str) -> bool:
    return isinstance(values, getattr(sys.modules.get(library), name, ()))


def column_names(values: Any) -> Names | None:
    """None for anything but a table."""
    if type(values) in _NAMELESS:
        return None
    table = _unnested(values)
    if is_instance(table, "pandas", "Series"):  # whose index would answer for any attribute
        return None
    names = getattr(table, "column_names", None) or getattr(table, "columns", None)
    return None if names is None else list(names)


def mixed_columns(values: Any) -> list[Any]:
    """The columns of a table that must be read one by one; empty if NumPy can take it whole.

    Whole, pandas makes a number of a missing category, and polars of a date.
    """
    table = _unnested(values)
    if is_instance(table, "pyarrow", "Table") or is_instance(table, "pyarrow", "RecordBatch"):
        return list(table.columns)
    if is_instance(table, "pandas", "DataFrame"):
        plain = all(
            isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(table.dtypes)
        )
        return [] if plain else [column for _, column in table.items()]
    if is_instance(table, "polars", "DataFrame"):
        plain = all(dtype.is_numeric() for dtype in table.dtypes)
        return [] if plain else table.get_columns()
    return []


def _unnested(values: Any) -> Any:
    """A polars column of structs is a table."""
    is_struct = is_instance(values, "polars", "Series") and hasattr(values.dtype, "fields")
    return values.struct.unnest() if is_struct else values


def to_numpy(values: Any) -> NDArray[Any]:
    """As `np.asarray`, but a column that is held in Arrow's format keeps its meaning."""
    if is_instance(getattr(values, "dtype", None), "pandas", "ArrowDtype"):
        values = sys.modules["pyarrow"].array(values)
    elif is_instance(values, "polars", "Series") and hasattr(values.dtype, "ext_name"):
        values = values.to_arrow()
    if is_instance(values, "pyarrow", "Array") or is_instance(values, "pyarrow", "ChunkedArray"):
        return _from_arrow(values)
    return np.asarray(values.as_py() if is_instance(values, "pyarrow", "Scalar") else values)


def _from_arrow(column: Any) -> NDArray[Any]:
    arrow = sys.modules["pyarrow"]
    if isinstance(column, arrow.ChunkedArray):  # read whole, a dictionary's gaps would be filled
        chunks = [chunk for chunk in column.chunks if len(chunk)] or [column.combine_chunks()]
        parts = list(map(_from_arrow, chunks))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]
    if isinstance(column.type, arrow.FixedShapeTensorType):
        shape = column.type.shape  # as it is stored
        axes = column.type.permutation or range(len(shape))
        tensors = _from_arrow(column.storage).reshape(len(column), *shape)
        return tensors.transpose(0, *(axis + 1 for axis in axes))
    if hasattr(column, "value_lengths"):
        return _from_lists(column)
    return np.asarray(column)


def _from_lists(column: Any) -> NDArray[Any]:
    """A row for each list, in which a missing list is all NaN."""
    lengths = column.value_lengths().drop_null().unique().to_pylist()
    if len(lengths) > 1:
        raise ValueError(f"its lists have lengths from {min(lengths)} to {max(lengths)}")
    length = lengths[0] if lengths else getattr(column.type, "list_size", 0)
    cells = _from_arrow(column.flatten())
    rows = cells.reshape(len(column) - column.null_count, length, *cells.shape[1:])
    if not column.null_count:
        return rows
    dtype = np.float64 if rows.dtype.kind in "iub" else rows.dtype
    filled = np.full((len(column), *rows.shape[1:]), np.nan, dtype)
    filled[np.asarray(column.is_valid())] = rows
    return filled
