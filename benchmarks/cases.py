"""What is timed: a case, its input, and the selections of cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]  # returns the result, or (value, gradient)

REGRESSION = ("mse", "mae", "huber", "pinball", "log_cosh", "tweedie")
BINARY = ("logistic", "sigmoid_focal", "sigmoid_mse", "hinge", "binary_log_loss")
ELEMENTWISE = REGRESSION + BINARY
CROSS_ENTROPY = "softmax_cross_entropy"
MULTICLASS = (CROSS_ENTROPY, "softmax_focal", "softmax_kl", "multiclass_hinge", "log_loss", "brier")
ROW_FUNCTIONS = ("logsumexp", "softmax", "log_softmax", "accuracy")
FUNCTIONS = ELEMENTWISE + MULTICLASS + ROW_FUNCTIONS
HEADLINE = (CROSS_ENTROPY, "softmax_focal", "logistic", "sigmoid_focal", "huber")

OPTIONS = {
    "smoothed": {"label_smoothing": 0.1},
    "Poisson": {"power": 1},
    "power=1.2": {"power": 1.2},
    "gamma=1.3": {"gamma": 1.3},
}

DTYPES = ("float32", "float64")
LARGE_BYTES = 64_000_000  # a prediction of this size is out of most caches
TINY_SIZE = 1000


class Inputs(NamedTuple):
    prediction: Array
    target: Array | None = None
    sample_weight: Array | None = None

    def bind(self, function: Callable[..., Any], **keywords: Any) -> Call:
        if self.sample_weight is not None:
            keywords["sample_weight"] = self.sample_weight
        return partial(function, *(array for array in self[:2] if array is not None), **keywords)


@dataclass(frozen=True)
class Case:
    function: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    gradient: bool = False
    layout: Literal["C", "Fortran", "NCHW", "shifted"] = "C"
    variant: str = ""  # "soft", "weighted", or one of OPTIONS

    @property
    def name(self) -> str:
        words = (
            self.function,
            self.dtype,
            "x".join(map(str, self.shape)),
            "" if self.layout == "C" else self.layout,
            self.variant,
            "grad" if self.gradient else "value",
        )
        return " ".join(filter(None, words))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_tiny(self) -> bool:
        return self.size <= TINY_SIZE

    @property
    def is_large(self) -> bool:
        return self.size * np.dtype(self.dtype).itemsize > LARGE_BYTES / 2

    @property
    def axis(self) -> int:
        return 1 if self.layout == "NCHW" else -1

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from the defaults, but for the axis."""
        return OPTIONS.get(self.variant, {})

    @property
    def keywords(self) -> dict[str, Any]:
        """The options as fusedloss takes them."""
        return self.options if self.axis == -1 else {**self.options, "axis": self.axis}

    def bind(self, function: Callable[..., Any], inputs: Inputs) -> Call:
        """Bind a function that is called as fusedloss's one-line forms are."""
        return inputs.bind(function, **self.keywords)

    def inputs(self) -> Inputs:
        rng = np.random.default_rng(0)
        prediction = 2 * self._normal(rng)
        if self.function == "binary_log_loss":
            prediction = 1 / (1 + np.exp(-prediction))
        elif self.function in ("log_loss", "brier"):
            prediction = self._distribution(prediction)
        weight = rng.random(self._samples, self.dtype) if self.variant == "weighted" else None
        return Inputs(self._lay_out(prediction), self._target(rng), weight)

    @property
    def _samples(self) -> tuple[int, ...]:
        """The shape of the per-sample losses."""
        if self.function in ELEMENTWISE:
            return self.shape
        return tuple(np.delete(self.shape, self.axis))

    def _target(self, rng: np.random.Generator) -> Array | None:
        if self.function in ("logsumexp", "softmax", "log_softmax"):
            return None
        if self.function == "tweedie":
            return np.maximum(self._normal(rng), 0)  # half are zeros, as in insurance claims
        if self.function in BINARY:
            return rng.integers(2, size=self.shape, dtype=bool).astype(self.dtype)
        if self.function in (*REGRESSION, "softmax_kl"):
            return self._lay_out(self._normal(rng))
        if self.variant == "soft":
            return self._lay_out(self._distribution(self._normal(rng)))
        return rng.integers(self.shape[self.axis], size=self._samples)

    def _normal(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self.shape, self.dtype)

    def _distribution(self, logits: Array) -> Array:
        odds = np.exp(logits)
        return odds / odds.sum(self.axis, keepdims=True)

    def _lay_out(self, array: Array) -> Array:
        if self.layout == "shifted":
            return shifted(array)
        return np.asfortranarray(array) if self.layout == "Fortran" else array


def shifted(array: Array) -> Array:
    """Return the same values as a view like `logits[:, :-1]`."""
    return np.concatenate([array, array[:, :1]], axis=1)[:, :-1]


def large(function: str, classes: int = 1000, dtype: str = "float32", **rest: Any) -> Case:
    """Return a case that is out of cache; elementwise losses have no use for `classes`."""
    size = LARGE_BYTES // np.dtype(dtype).itemsize
    shape = (size,) if function in ELEMENTWISE else (size // classes, classes)
    return Case(function, shape, dtype, **rest)


def tiny(function: str, **rest: Any) -> Case:
    return Case(function, (500,) if function in ELEMENTWISE else (64, 10), **rest)


def quick() -> Iterator[Case]:
    """The headline losses on large input, and cross-entropy's and logistic's other regimes."""
    for gradient in (False, True):
        for function in HEADLINE:
            yield large(function, gradient=gradient)
        yield large(CROSS_ENTROPY, 10, gradient=gradient)
        yield large(CROSS_ENTROPY, 50257, "float64", gradient=gradient)
        yield Case("logistic", (100_000,), "float64", gradient)
        yield tiny(CROSS_ENTROPY, gradient=gradient)
        yield tiny("huber", gradient=gradient)


def full() -> Iterator[Case]:
    """Every function, size, width and layout at least once: the product would take hours."""
    yield from quick()
    for function, dtype, gradient in product(FUNCTIONS, DTYPES, (False, True)):
        if not (gradient and function in ROW_FUNCTIONS):
            # Each type, and each of value and gradient, meets narrow rows and wide ones.
            classes = 10 if gradient == (dtype == "float32") else 1000
            yield large(function, classes, dtype, gradient=gradient)
    for function, dtype in zip(FUNCTIONS, cycle(DTYPES)):
        yield tiny(function, dtype=dtype)

    widths = (2, 3, 7, 17, 40, 100, 333, 32_000, 150_000, 260_000, 4_000_000)
    sizes = (50, 10_000, 1_000_000)
    for gradient, dtypes in ((False, DTYPES), (True, DTYPES[::-1])):
        for classes, dtype in zip(widths, cycle(dtypes)):
            yield large(CROSS_ENTROPY, classes, dtype, gradient=gradient)
        for size, dtype in zip(sizes, cycle(dtypes)):
            yield Case("logistic", (size,), dtype, gradient)
        yield Case("mse", (100_000,), dtypes[0], gradient)
        yield Case(CROSS_ENTROPY, (256, 1000), dtypes[0], gradient)
        yield Case(CROSS_ENTROPY, (4096, 10), dtypes[1], gradient)
        yield large(CROSS_ENTROPY, 10, dtypes[1], gradient=gradient, layout="Fortran")
        yield Case(CROSS_ENTROPY, (12, 21, 256, 256), gradient=gradient, layout="NCHW")
        yield Case(CROSS_ENTROPY, (4, 127, 32_000), gradient=gradient, layout="shifted")
        for variant in ("soft", "smoothed", "weighted"):
            yield large(CROSS_ENTROPY, 100, gradient=gradient, variant=variant)
        yield large("logistic", gradient=gradient, variant="weighted")
        yield large(CROSS_ENTROPY, 1000, dtypes[0], gradient=gradient, layout="Fortran")
        for variant, dtype in zip(("Poisson", "power=1.2"), dtypes, strict=True):
            yield large("tweedie", dtype=dtype, gradient=gradient, variant=variant)
        yield large("sigmoid_focal", dtype=dtypes[0], gradient=gradient, variant="gamma=1.3")
    yield Case("logistic", (10**8,))
    yield Case("huber", (10**8,), gradient=True)


def random(count: int, seed: int) -> Iterator[Case]:
    """Cases that nobody tuned for, with sizes and widths uniform in their logarithms."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(low * (high / low) ** rng.random())

    def one_of(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    for _ in range(count):
        function, size = one_of(*FUNCTIONS), between(50, 3e7)
        shape: tuple[int, ...] = (size,)
        layout = "C"
        if function not in ELEMENTWISE:
            classes = between(2, min(size, 300_000))
            rows = size // classes
            batch = between(1, rows)
            shapes = {
                "C": (rows, classes),
                "Fortran": (rows, classes),
                "NCHW": (batch, classes, 1, rows // batch),
                "shifted": (batch, rows // batch, classes),
            }
            layout = one_of("C", "C", *shapes)
            shape = shapes[layout]
        is_loss = function not in ROW_FUNCTIONS
        variants = ("soft", "smoothed") if function == CROSS_ENTROPY else ()
        variant = one_of("", "", "weighted", *variants) if is_loss else ""
        gradient = is_loss and one_of(False, True)
        yield Case(function, shape, one_of(*DTYPES), gradient, layout, variant)
