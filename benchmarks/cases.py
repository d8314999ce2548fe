"""What is timed: the functions, a case and its input, and the selections of cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]  # returns the result, or (value, gradient)

Draw = Callable[["Case", np.random.Generator], Array]


def normal(case: "Case", rng: np.random.Generator) -> Array:
    return rng.standard_normal(case.shape, case.dtype)


def scores(case: "Case", rng: np.random.Generator) -> Array:
    return 2 * normal(case, rng)


def chances(case: "Case", rng: np.random.Generator) -> Array:
    return 1 / (1 + np.exp(-scores(case, rng)))


def distributions(case: "Case", rng: np.random.Generator) -> Array:
    odds = np.exp(scores(case, rng))
    return odds / odds.sum(case.axis, keepdims=True)


def claims(case: "Case", rng: np.random.Generator) -> Array:
    """Half are zeros, as in insurance."""
    return np.maximum(normal(case, rng), 0)


def sizes(case: "Case", rng: np.random.Generator) -> Array:
    return np.exp(normal(case, rng))


def observations(case: "Case", rng: np.random.Generator) -> Array:
    return rng.standard_normal(case.samples, case.dtype)


def bits(case: "Case", rng: np.random.Generator) -> Array:
    return rng.integers(2, size=case.shape, dtype=bool).astype(case.dtype)


def labels(case: "Case", rng: np.random.Generator) -> Array:
    return rng.integers(case.classes, size=case.samples)


CROSS_ENTROPY = "softmax_cross_entropy"

# Each function, and how its prediction and its target are drawn. A new one needs a line here, which
# puts it in `full` and `random`, and its formula in peers/formulas.py.
ELEMENTWISE: dict[str, tuple[Draw, Draw]] = {
    "mse": (scores, normal),
    "mae": (scores, normal),
    "huber": (scores, normal),
    "pseudo_huber": (scores, normal),
    "pinball": (scores, normal),
    "expectile": (scores, normal),
    "log_cosh": (scores, normal),
    "mape": (sizes, sizes),
    "msle": (sizes, sizes),
    "tweedie": (scores, claims),
    "logistic": (scores, bits),
    "sigmoid_focal": (scores, bits),
    "sigmoid_mse": (scores, bits),
    "hinge": (scores, bits),
    "binary_log_loss": (chances, bits),
}
MULTICLASS: dict[str, tuple[Draw, Draw]] = {
    CROSS_ENTROPY: (scores, labels),
    "softmax_focal": (scores, labels),
    "softmax_kl": (scores, normal),
    "softmax_js": (scores, normal),
    "gaussian_nll": (normal, observations),
    "multiclass_hinge": (scores, labels),
    "log_loss": (distributions, labels),
    "brier": (distributions, labels),
}
ROW_FUNCTIONS: dict[str, tuple[Draw, Draw | None]] = {
    "logsumexp": (scores, None),
    "softmax": (scores, None),
    "log_softmax": (scores, None),
    "accuracy": (scores, labels),
}
FUNCTIONS = ELEMENTWISE | MULTICLASS | ROW_FUNCTIONS
SOFTMAXES = ("softmax", "log_softmax")
HEADLINE = (CROSS_ENTROPY, "softmax_focal", "logistic", "sigmoid_focal", "huber")

OPTIONS = {
    "smoothed": {"label_smoothing": 0.1},
    "Poisson": {"power": 1},
    "power=1.2": {"power": 1.2},
    "power=3": {"power": 3},
    "softcap": {"softcap": 30.0},
    "z_loss": {"z_loss": 1e-4},
    "reverse": {"reverse": True},
    "quantiles": {"quantile": (0.1, 0.5, 0.9)},
    "levels": {"level": tuple(k / 10 for k in range(1, 10))},
    "pos_weights": {"pos_weight": tuple(1 + k / 10 for k in range(80))},
    "alphas": {"alpha": tuple(k / 30 for k in range(1, 21))},
    "gamma=1.3": {"gamma": 1.3},
    "eps=1e-15": {"eps": 1e-15},
}
RARER_OPTIONS = (
    (CROSS_ENTROPY, "softcap"),
    (CROSS_ENTROPY, "z_loss"),
    ("softmax_kl", "reverse"),
    ("tweedie", "power=3"),
    ("pinball", "quantiles"),
    ("expectile", "levels"),
    ("logistic", "pos_weights"),
    ("sigmoid_focal", "alphas"),
)
# The columns that a function or a variant fixes.
COLUMNS = {"gaussian_nll": 2, "quantiles": 3, "levels": 9, "pos_weights": 80, "alphas": 20}
LAYOUTS = ("C", "Fortran", "NCHW", "shifted")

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
    layout: str = "C"  # one of LAYOUTS
    variant: str = ""  # "soft", "weighted", or one of OPTIONS

    @classmethod
    def named(cls, name: str) -> Self:
        """The inverse of `name`."""
        function, dtype, shape, *words, kind = name.split()
        layout = words.pop(0) if words and words[0] in LAYOUTS else "C"
        lengths = tuple(map(int, shape.split("x")))
        case = cls(function, lengths, dtype, kind == "grad", layout, *words)
        is_known = function in FUNCTIONS and case.variant in ("", "soft", "weighted", *OPTIONS)
        if not is_known or dtype not in DTYPES or case.name != name:
            raise ValueError(f"no case is named {name!r}")
        return case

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
    def classes(self) -> int:
        return self.shape[self.axis]

    @property
    def samples(self) -> tuple[int, ...]:
        """The shape of the per-sample losses."""
        if self.function in ELEMENTWISE:
            return self.shape
        return tuple(np.delete(self.shape, self.axis))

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
        prediction, target = FUNCTIONS[self.function]
        target = {"soft": distributions, "power=3": sizes}.get(self.variant, target)
        arrays = [self._lay_out(draw(self, rng)) if draw else None for draw in (prediction, target)]
        if self.variant in ("quantiles", "levels"):  # one target serves every column
            arrays[1] = arrays[1][..., :1].copy()
        weight = rng.random(self.samples, self.dtype) if self.variant == "weighted" else None
        return Inputs(*arrays, weight)

    def _lay_out(self, array: Array) -> Array:
        if array.shape != self.shape:
            return array
        if self.layout == "shifted":
            return shifted(array)
        return np.asfortranarray(array) if self.layout == "Fortran" else array


def shifted(array: Array) -> Array:
    """Return the same values as a view like `logits[:, :-1]`."""
    return np.concatenate([array, array[:, :1]], axis=1)[:, :-1]


def sized(function: str, size: int, classes: int, **rest: Any) -> Case:
    columns = COLUMNS.get(function) or COLUMNS.get(rest.get("variant", ""))
    if function in ELEMENTWISE and not columns:
        return Case(function, (size,), **rest)
    return Case(function, (size // (columns or classes), columns or classes), **rest)


def large(function: str, classes: int = 1000, dtype: str = "float32", **rest: Any) -> Case:
    """Return a case that is out of cache; elementwise losses have no use for `classes`."""
    size = LARGE_BYTES // np.dtype(dtype).itemsize
    return sized(function, size, classes, dtype=dtype, **rest)


def tiny(function: str, **rest: Any) -> Case:
    return sized(function, 500 if function in ELEMENTWISE else 640, 10, **rest)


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
    lengths = (50, 10_000, 1_000_000)
    for gradient, dtypes in ((False, DTYPES), (True, DTYPES[::-1])):
        for classes, dtype in zip(widths, cycle(dtypes)):
            yield large(CROSS_ENTROPY, classes, dtype, gradient=gradient)
        for size, dtype in zip(lengths, cycle(dtypes)):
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
        for (function, variant), dtype in zip(RARER_OPTIONS, cycle(dtypes)):
            yield large(function, dtype=dtype, gradient=gradient, variant=variant)
    for shape in ((700, 345), (9000, 1203), (2000, 5000), (16, 50_257), (1024, 50_257)):
        yield Case(CROSS_ENTROPY, shape)
    for shape in ((700, 345), (64, 4099), (3000, 4099)):
        yield Case(CROSS_ENTROPY, shape, "float64")
    for function, shape in product(SOFTMAXES, ((256, 1000), (20_000, 40), (16, 50_257))):
        yield Case(function, shape)
    for function in ("log_loss", "brier", "accuracy"):
        yield large(function, 10)
    for classes in (3, 10):
        yield large(CROSS_ENTROPY, classes, layout="Fortran")
    yield Case("mse", (3 * 10**7,))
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
            classes = COLUMNS.get(function) or between(2, min(size, 300_000))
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
