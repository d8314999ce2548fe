"""Columns of a Parquet file, read a batch of rows at a time."""

import math
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fusedloss._arrays import as_array, as_cells
from fusedloss.cli.stored import File, FileArray, choose

READ_SIZE = 2**16  # elements decoded at a time


class ParquetColumns(FileArray):
    """One column of numbers, text or lists, or with `a,b,c` a table of several."""

    def __init__(self, file: File, name: str | None) -> None:
        self.file = file
        with file.open() as stream:
            table = pq.ParquetFile(stream)
            schema, length = table.schema_arrow, table.metadata.num_rows
        wanted = [name] if name is None or name in schema.names else name.split(",")
        self._columns = [choose(column, schema.names, file, "column") for column in wanted]
        if len(self._columns) > 1:
            self.column_names = list(self._columns)
        with closing(self._batches(1)) as rows:  # only a row that is there shows a list's length
            first = next((row for row in rows if row.size), None)
        if first is None:
            first = self._converted(schema.empty_table())
        super().__init__(file, (length, *first.shape[1:]))
        self._reader: Generator[NDArray[Any], None, None] | None = None
        self._start, self._rows = 0, first[:0].copy()  # the rows that have been read and not passed

    def _batches(self, rows: int) -> Generator[NDArray[Any], None, None]:
        with self.file.open() as stream:
            # By default a whole row group, or even the whole file, would be read ahead.
            table = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            for batch in table.iter_batches(rows, columns=self._columns, use_threads=False):
                yield self._converted(batch)

    def _converted(self, batch: Any) -> NDArray[Any]:
        if self.column_names:
            return as_array(batch.select(self._columns), "table")
        column = batch.column(self._columns[0])
        if column.null_count and pa.types.is_int64(column.type) | pa.types.is_uint64(column.type):
            return np.array(column.to_pylist(), object)  # as floats, large ids would be rounded
        return as_cells(column, f"column {self._columns[0]!r}")

    def _read(self, index: tuple[slice, ...]) -> NDArray[Any]:
        start, stop, _ = index[0].indices(self.shape[0])
        if self._reader is None or start < self._start:
            self.release()
            self._reader = self._batches(READ_SIZE // max(math.prod(self.shape[1:]), 1) or 1)
        end = self._start + len(self._rows)
        pieces = [self._rows[start - self._start :]]
        while end < stop:
            rows = self._in_shape(next(self._reader), end)
            pieces.append(rows[max(start - end, 0) :])
            end += len(rows)
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        self._rows = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
        self._start = end - len(self._rows)
        return self._rows[(slice(stop - start), *index[1:])]

    def _in_shape(self, rows: NDArray[Any], first: int) -> NDArray[Any]:
        if rows.shape[1:] == self.shape[1:]:
            return rows
        if not rows.size and rows.dtype.kind == "f":  # every list is missing
            return np.full((len(rows), *self.shape[1:]), np.nan, rows.dtype)
        raise ValueError(
            f"the lists at row {first} have shape {rows.shape[1:]}, and those before"
            f" {self.shape[1:]}; pad them to one length"
        )

    def release(self) -> None:
        self._reader, self._start, self._rows = None, 0, self._rows[:0].copy()
