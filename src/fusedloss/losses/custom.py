"""A loss from a user's NumPy function."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Array, as_array, as_numbers, working_type
from .._kernels.faults import weights_out_of_range
from .._kernels.outputs import as_output, refuse_overlap
from .._kernels.results import PerSample, Tally
from .._kernels.tallies import tally_of
from .._samples import aligned
from .._tables import match_names
from .base import ElementwiseLoss, Takes
from .regression import MSE

Formula = Callable[[Array, Array], tuple[ArrayLike, ArrayLike, ArrayLike]]

BLOCK = 1 << 14  # a formula's temporary arrays then stay in the cache
_MSE = MSE()


class Custom(ElementwiseLoss):
    """What `custom` returns."""

    function: Formula
    takes: Takes = "values"

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(getattr(self.function, "__name__", "custom")).strip("<>")

    def _build(self) -> "NumPyKernel":
        if not callable(self.function):
            raise TypeError(f"function must be callable, not {self.function!r}")
        if self.takes not in get_args(Takes):
            raise ValueError(f"takes must be one of {get_args(Takes)}, not {self.takes!r}")
        return NumPyKernel(self.function, self._threshold)


def custom(function: Formula, *, takes: Takes = "values") -> Custom:
    """An elementwise loss from a NumPy function, for every tool but the command.

    `function(prediction, target)` gets two 1-D float64 blocks, with no sample of weight 0 in them,
    and returns each sample's value, gradient and Hessian. `takes` says what the prediction is:
    "values", "log_means", "logits", "margins" or "probabilities". The loss pickles if the
    function does.

    >>> import fusedloss as fl
    >>> def quartic(prediction, target):
    ...     r = prediction - target
    ...     return r**4, 4 * r**3, 12 * r**2
    >>> fl.custom(quartic).value_and_grad([1.0, 2.0], [0.0, 0.0])
    (8.5, array([ 2., 16.]))
    """
    return Custom(function=function, takes=takes)


class NumPyKernel:
    """A compiled kernel's methods, for a formula in NumPy."""

    def __init__(self, formula: Formula, threshold: float) -> None:
        self.formula, self.threshold = formula, threshold

    def check(self, prediction: Any, target: Any, weight: Any, reduction: str) -> float:
        # MSE has no rules of its own, so it refuses what every elementwise loss does.
        return _MSE.check(prediction, target, weight, reduction=reduction)

    def value(self, prediction: Any, target: Any, weight: Any, reduction: str) -> Any:
        return self.derivatives(prediction, target, weight, reduction, 0)[0]

    def derivatives(
        self,
        prediction: Any,
        target: Any,
        weight: Any,
        reduction: str,
        order: int,
        grad_out: Any = None,
        hess_out: Any = None,
    ) -> tuple[Any, ...]:
        inputs = _arrays(prediction, target, weight)
        denominator = _MSE.check(*inputs, reduction=reduction)
        if reduction == "mean" and denominator and not 0 < 1 / denominator < np.inf:
            raise weights_out_of_range(denominator)
        given = {"grad_out": grad_out, "hess_out": hess_out}
        outputs = _outputs(inputs, dict(list(given.items())[:order]))
        terms, scale = [1, 2][:order], 1 / denominator if reduction == "mean" and denominator else 1
        if reduction == "none":
            losses = np.empty_like(inputs[0], working_type(inputs[0].dtype))
            terms, outputs = [*terms, 0], [*outputs, losses]
        sums = []
        for z, y, w, counted, blocks in _blocks(inputs, outputs):
            results = self._results(z, y)
            sums.append(np.sum(w * results[0]))
            for term, block in zip(terms, blocks, strict=True):
                block[...] = 0
                block[counted] = w * scale * results[term]

        value: Any = float(np.sum(sums))
        if reduction == "mean":
            value = value / denominator if denominator else np.nan
        elif reduction == "none":  # a column against a flat target has flat losses
            value = losses[..., 0] if 0 < inputs[1].ndim < losses.ndim else losses
        pairs = zip(outputs[:order], given.values(), strict=False)
        return value, *(output if own is None else own for output, own in pairs)

    def tally(
        self, prediction: Any, target: Any, weight: Any, threads: int = 0, hits: bool = True
    ) -> Tally:
        inputs = _arrays(prediction, target, weight)
        _MSE.check(*inputs, reduction="sum")
        return tally_of((self._terms(z, y, w, hits) for z, y, w, _, _ in _blocks(inputs, [])), hits)

    def per_sample(
        self, prediction: Any, target: Any, weight: Any, threads: int = 0, hits: bool = True
    ) -> PerSample:
        inputs = _arrays(prediction, target, weight)
        _MSE.check(*inputs, reduction="sum")
        outputs = [np.empty_like(inputs[0], np.float64) for _ in range(2 + hits)]
        for z, y, w, counted, blocks in _blocks(inputs, outputs):
            terms = self._terms(z, y, w, hits)
            for block, term in zip(blocks, terms, strict=False):
                block[...] = 0
                block[counted] = term
        if 0 < inputs[1].ndim < inputs[0].ndim:  # a column against a flat target has flat losses
            outputs = [output[..., 0] for output in outputs]
        weights = None if weight is None else outputs[1]
        return PerSample(outputs[0], weights, outputs[2] if hits else None, weights)

    def _terms(self, z: Array, y: Array, w: Array, hits: bool) -> PerSample:
        hit = np.where(np.isnan(z), np.nan, (z > self.threshold) == (y > 0.5)) if hits else None
        return PerSample(w * self._results(z, y)[0], w, hit, w)

    def _results(self, z: Array, y: Array) -> list[NDArray[Any]]:
        results: Any = self.formula(z, y) if len(z) else (z, z, z)
        parts = results if isinstance(results, tuple | list) else [results]
        shapes = [np.shape(part) for part in parts]
        if shapes != [z.shape] * 3:
            name = getattr(self.formula, "__name__", self.formula)
            raise ValueError(
                f"{name} must return (value, gradient, Hessian), each in the shape of its"
                f" arguments, {z.shape}, but it returned shapes {shapes[:4]}"
            )
        return [np.asarray(part) for part in parts]


def _arrays(prediction: Any, target: Any, weight: Any) -> list[NDArray[Any]]:
    prediction, target, weight = match_names(prediction, target, weight, None)
    return [
        as_array(prediction, "prediction"),
        as_array(target, "target"),
        as_array(1.0 if weight is None else weight, "sample_weight"),
    ]


def _outputs(inputs: list[NDArray[Any]], given: dict[str, Any]) -> list[NDArray[Any]]:
    """The arrays for the derivatives: the caller's, once checked, or new ones."""
    prediction, dtype = inputs[0], working_type(inputs[0].dtype)
    arrays = dict(zip(("prediction", "target", "sample_weight"), inputs, strict=True))
    for name, own in given.items():
        if own is None:
            arrays[name] = np.empty_like(prediction, dtype)
            continue
        output = as_output(own, name, prediction.shape, dtype)
        in_place = output.__array_interface__ == prediction.__array_interface__
        for other_name, other in arrays.items():
            if not (in_place and (name, other_name) == ("grad_out", "prediction")):
                refuse_overlap(output, name, other, other_name)
        arrays[name] = output
    return [arrays[name] for name in given]


def _blocks(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> Iterator[tuple[Any, ...]]:
    """The inputs of the samples that count, where those lie in the block, and the outputs."""
    inputs = [aligned(array, inputs[0].ndim) for array in inputs]
    modes: Any = [["readonly"]] * 3 + [["writeonly"]] * len(outputs)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([*inputs, *outputs], flags, modes, buffersize=BLOCK) as walk:
        for blocks in walk:
            z, y, w = (as_numbers(block).astype(np.float64) for block in blocks[:3])
            counted = slice(None) if w.all() else w != 0
            yield z[counted], y[counted], w[counted], counted, blocks[3:]
