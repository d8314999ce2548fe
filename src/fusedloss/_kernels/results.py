"""What a kernel returns to the tools that summarise a data set."""

from typing import NamedTuple

from .._arrays import Array


class Tally(NamedTuple):
    """Sums over the samples, with a a sample's weighted loss and b its part of the denominator."""

    sum: float
    denominator: float
    """Of the mean."""
    count: float  # type: ignore[assignment]  # hides tuple.count
    """The samples that were not ignored and had a weight above 0."""
    hits: float
    """The sample weight of those classified right."""
    weight: float
    """The sample weight of all."""
    moments: tuple[float, float, float]
    """Σ(a − mean·b)², Σ b·(a − mean·b) and Σ b²."""


class PerSample(NamedTuple):
    """Arrays in the samples' shape, with 0 for a sample that does not count."""

    loss: Array
    """Times the sample's weight."""
    denominator: Array | None
    """Its part of the mean's denominator, or None if that is 1 throughout."""
    hit: Array | None
    """1 if it is classified right, and NaN for NaN. None unless hits were asked for."""
    weight: Array | None
    """Its sample weight, or None if that is 1 throughout."""
