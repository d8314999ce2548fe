"""Tables with named columns. Columns are matched by name, and rows by position."""

import re
from collections import Counter
from collections.abc import Hashable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import as_array, as_cells, as_numbers
from ._columnar import Names, column_names
from ._errors import BadValue

__all__ = ["column_names", "in_order_of", "match_names", "match_target"]

_ARGUMENTS = ("prediction", "target")
_WHOLE_NUMBER = re.compile(r"-?\d+(\.0*)?")  # polars and Arrow hold every name as text


def match_names(
    prediction: Any,
    target: Any,
    sample_weight: Any = None,
    class_axis: int | None = None,
    arguments: tuple[str, str] = _ARGUMENTS,
) -> tuple[Any, Any, Any]:
    """The three inputs, rearranged so that they can be read by position.

    Call this before converting or slicing them, which loses the names. The prediction keeps its
    order, and becomes an array if it is a table. Input without names comes back untouched.
    """
    names = column_names(prediction)
    if sample_weight is not None:
        model, owner = (prediction, arguments[0]) if names else (target, arguments[1])
        sample_weight = in_order_of(model, sample_weight, owner, "sample_weight")
    if names is None:
        return prediction, target, sample_weight
    prediction = as_array(prediction, arguments[0])
    if target is not None:
        are_classes = class_axis in (1, 1 - prediction.ndim)
        target = match_target(
            names, target, column_names(target), are_classes, sample_weight, arguments
        )
    return prediction, target, sample_weight


def match_target(
    names: Names,
    target: Any,
    target_names: Names | None,
    are_classes: bool,
    sample_weight: Any = None,
    arguments: tuple[str, str] = _ARGUMENTS,
) -> NDArray[Any]:
    """The target as numbers, for a prediction whose columns have these names."""
    cells = as_cells(target, arguments[1])
    if are_classes and len(names) > 1 and cells.shape[1:] in ((), (1,)):
        return _label_positions(cells, names, sample_weight, *arguments)
    return _reordered(as_array(cells, arguments[1]), target_names, names, *arguments)


def in_order_of(model: Any, table: Any, model_argument: str, argument: str) -> Any:
    """`table` as an array with the columns in `model`'s order. Untouched unless both are tables."""
    wanted, given = column_names(model), column_names(table)
    if wanted is None or given is None:
        return table
    return _reordered(as_array(table, argument), given, wanted, model_argument, argument)


def _reordered(
    array: NDArray[Any], given: Names | None, wanted: Names, model_argument: str, argument: str
) -> NDArray[Any]:
    if given is None or len(given) != len(wanted):  # the rules for shapes decide
        return array
    wanted_at, given_at = _positions(wanted, model_argument), _positions(given, argument)
    if given_at.keys() == wanted_at.keys():
        return array if given == wanted else array[:, [given_at[name] for name in wanted]]
    for name, position in given_at.items():
        if wanted_at.get(name, position) != position:
            raise ValueError(
                f"{name!r} is column {wanted_at[name]} of {model_argument} but column {position}"
                f" of {argument}, and their other names differ; give both the same names, or pass"
                " np.asarray of one to go by position"
            )
    return array


def _positions(names: Names, argument: str) -> dict[Hashable, int]:
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names):
        raise ValueError(
            f"the name {Counter(names).most_common(1)[0][0]!r} is repeated in {argument}'s columns,"
            " so they cannot be matched by name; rename them, or pass np.asarray of the table to"
            " go by position"
        )
    return positions


def _label_positions(
    labels: NDArray[Any], names: Names, sample_weight: Any, owner: str, argument: str
) -> NDArray[Any]:
    """Text names a column, and a number is a position."""
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    cells = labels.ravel().tolist() if labels.dtype.kind in "OUT" else []
    if not any(isinstance(cell, str) for cell in cells):
        _refuse_numbered_columns(names, owner, argument)
        return as_array(labels, argument)

    column_of = {name: k for name, k in _positions(names, owner).items() if isinstance(name, str)}
    positions = np.fromiter(map(column_of.get, cells, repeat(-1)), np.int64, len(cells))
    if positions.min() >= 0:
        return positions.reshape(labels.shape)

    weights = as_numbers(as_array(1 if sample_weight is None else sample_weight, "sample_weight"))
    counts = np.resize(weights != 0, len(cells))
    mixed = positions.astype(object)
    for i in np.flatnonzero(positions < 0).tolist():
        if not isinstance(cells[i], str):  # a missing label, or ignore_index
            mixed[i] = cells[i]
        elif counts[i]:
            index = tuple(map(int, np.unravel_index(i, labels.shape)))
            problem = (
                f"no column of {owner} is named {cells[i]!r}; its columns are {_listed(names)}"
            )
            raise BadValue(argument, index, cells[i], problem)
    return as_array(mixed.reshape(labels.shape), argument)


def _refuse_numbered_columns(names: Names, owner: str, argument: str) -> None:
    """A label of 1 could mean the column named 1, or the column at position 1."""
    texts = [str(int(name) if isinstance(name, bool) else name) for name in names]
    if all(map(_WHOLE_NUMBER.fullmatch, texts)) and any(
        float(text) != position for position, text in enumerate(texts)
    ):
        raise ValueError(
            f"{owner}'s columns are named {_listed(names)}, so {argument}'s numbers could be names"
            f" or positions. If they are positions, pass np.asarray({owner}), or its .to_numpy()."
            f" If they are names, make both text, as in {owner}.rename(columns=str) and"
            f" np.asarray({argument}).astype(str)"
        )


def _listed(names: Names, most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + ", …" * (len(names) > most)
