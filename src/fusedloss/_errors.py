"""The error for a bad element, and the checks of options."""

import math
import operator
from numbers import Real
from typing import Any

import numpy as np

WEIGHT_RULE = "weights must be finite and not negative"


class BadValue(ValueError):
    """One element of an argument is wrong."""

    def __init__(self, argument: str, index: tuple[int, ...], value: Any, problem: str) -> None:
        super().__init__(argument, index, value, problem)
        self.argument, self.index, self.value, self.problem = argument, index, value, problem

    def __str__(self) -> str:
        place = f"[{', '.join(map(str, self.index))}]" if self.index else ""
        return f"{self.argument}{place} is {self.value}, but {self.problem}"


def number(
    name: str,
    value: object,
    low: float,
    high: float,
    *,
    open_low: bool = False,
    open_high: bool = False,
) -> float:
    """An option as a float in the given range."""
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    checked = float(value)
    on_open_end = (open_low and checked == low) or (open_high and checked == high)
    if on_open_end or not low <= checked <= high:
        opening, closing = "(" if open_low else "[", ")" if open_high else "]"
        raise ValueError(f"{name} must lie in {opening}{low:g}, {high:g}{closing}, not {value!r}")
    return checked


def finite(name: str, value: object, *, open_low: bool = False) -> float:
    """An option as a finite float that is not negative."""
    return number(name, value, 0, math.inf, open_low=open_low, open_high=True)


def integer(name: str, value: Any, low: int | None = None) -> int:
    """An option as an int of at least `low`."""
    checked: int = value
    if type(value) is not int:
        try:
            checked = operator.index(value)
        except TypeError:
            is_integer = False
        else:
            is_integer = not isinstance(value, bool)
        if not is_integer:
            raise TypeError(f"{name} must be an integer, not {value!r}")
    if low is not None and checked < low:
        raise ValueError(f"{name} must be at least {low}, not {checked}")
    return checked


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
