"""Tables with named columns: pandas, polars and Arrow. Columns go by name, and rows by position."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import as_array

Names = list[Hashable]


def column_names(values: Any) -> Names | None:
    """None for anything but a table."""
    names = getattr(values, "column_names", None) or getattr(values, "columns", None)
    return None if names is None else list(names)


def match_names(
    prediction: Any,
    target: Any,
    sample_weight: Any = None,
    class_axis: int | None = None,
    arguments: tuple[str, str] = ("prediction", "target"),
) -> tuple[Any, Any, Any]:
    """The three inputs, rearranged so that they can be read by position.

    Call this before converting or slicing them, which loses the names. The prediction keeps its
    order, and becomes an array if it is a table. Input without names comes back untouched.
    """
    names = column_names(prediction)
    if class_axis is None and sample_weight is not None:
        table, owner = (prediction, arguments[0]) if names else (target, arguments[1])
        sample_weight = in_order_of(table, sample_weight, owner, "sample_weight")
    if names is None:
        return prediction, target, sample_weight
    if class_axis in (1, -1) and np.shape(target)[1:] in ((), (1,)) and len(names) > 1:
        target = _as_positions(target, names, sample_weight, *arguments)
    else:
        target = in_order_of(prediction, target, *arguments)
    return as_array(prediction, arguments[0]), target, sample_weight


def in_order_of(model: Any, table: Any, model_argument: str, argument: str) -> Any:
    """`table` with its columns in the order of `model`'s, if both are tables."""
    wanted, given = column_names(model), column_names(table)
    if wanted is None or given is None:
        return table
    positions = _positions(wanted, model_argument)
    if _positions(given, argument).keys() == positions.keys():
        if given == wanted:
            return table
        order = np.argsort([positions[name] for name in given]).tolist()
        if hasattr(table, "column_names"):
            return table.select(order)
        return getattr(table, "iloc", table)[:, order]
    for position, name in enumerate(given):
        if positions.get(name, position) != position:
            raise ValueError(
                f"{name!r} is column {positions[name]} of {model_argument} and column {position}"
                f" of {argument}, whose other names differ; give both the same names, or pass"
                " np.asarray of one to go by position"
            )
    return table


def _positions(names: Names, argument: str) -> dict[Hashable, int]:
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names):
        raise ValueError(
            f"the name {Counter(names).most_common(1)[0][0]!r} is repeated in {argument}'s columns,"
            " so they cannot be matched by name; rename them, or pass np.asarray of the table to"
            " go by position"
        )
    return positions


def _as_positions(
    target: Any, names: Names, sample_weight: Any, owner: str, argument: str
) -> NDArray[Any]:
    return as_array(target, argument)
