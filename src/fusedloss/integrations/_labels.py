"""From an estimator's own labels to the columns of its scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def positions(labels: Array, classes: Array, weight: Array | None = None) -> Array:
    """The position of each label in `classes`, which need not be sorted."""
    if "O" in (labels.dtype.kind, classes.dtype.kind):  # text and missing values have no order
        column_of = {label: column for column, label in enumerate(classes.tolist())}
        columns: Array = np.array([column_of.get(label, -1) for label in labels.tolist()])
        unknown = columns < 0
    else:
        order = np.argsort(classes)
        columns = order.take(np.searchsorted(classes[order], labels), mode="clip")
        unknown = classes[columns] != labels
    if weight is not None:
        unknown &= weight != 0
    if unknown.any():
        row = int(unknown.argmax())
        raise ValueError(
            f"y[{row}] is {labels.item(row)!r}, which is not among the estimator's classes "
            f"{classes}: stratify the splits, so that every class is seen in training"
        )
    return columns
