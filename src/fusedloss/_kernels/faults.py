"""Puts into words what the engine found wrong with a call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import as_numbers
from .._errors import WEIGHT_RULE, BadValue


class Rules(NamedTuple):
    """What a function calls its arguments, and the advice that goes with each fault."""

    prediction: str = "prediction"
    target: str = "target"
    class_weight: str = "class_weight"
    column_option: str = ""
    target_values: str = ""  # completes "target[3] is 7, but ..."
    prediction_values: str = ""  # the same, unless it is a probability
    for_logits: str = ""  # for a prediction that is no probability
    for_one_score: str = ""  # for binary scores that were taken for classes
    for_target: str = "normalise it, or give a teacher's logits to softmax_kl"


def no_such_axis(rules: Rules, prediction: NDArray[Any], axis: int) -> ValueError:
    return ValueError(
        f"axis={axis} is out of range for {rules.prediction}, whose shape is {prediction.shape}"
    )


def too_few_classes(rules: Rules, prediction: NDArray[Any], axis: int, least: int) -> ValueError:
    return ValueError(
        f"{rules.prediction} has shape {prediction.shape}, but its class axis (axis={axis}) needs"
        f" a length of at least {least}{_advice(rules.for_one_score)}"
    )


def no_mean_and_spread(rules: Rules, prediction: NDArray[Any], axis: int) -> ValueError:
    return ValueError(
        f"{rules.prediction} has shape {prediction.shape}, but it needs a length of 2 along"
        f" axis={axis}, for the mean and the logarithm of the standard deviation"
    )


def class_weights_misfit(rules: Rules, weights: int, classes: int) -> ValueError:
    return ValueError(
        f"{rules.class_weight} has {weights} entries, but {rules.prediction} has {classes} classes;"
        " give one for each class, or check axis"
    )


def columns_misfit(rules: Rules, entries: int, prediction: NDArray[Any]) -> ValueError:
    return ValueError(
        f"{rules.column_option} has {entries} entries, but {rules.prediction} has shape"
        f" {prediction.shape}; give one for each column of its last axis, or a single number"
    )


def target_misfit(
    rules: Rules,
    prediction: NDArray[Any],
    target: NDArray[Any],
    class_axis: int,
    takes_labels: bool,
    takes_rows: bool,
) -> ValueError:
    shape = prediction.shape
    fits = [f"{shape}"] if class_axis < 0 or takes_rows else []
    if not (fits or takes_labels):
        fits = [f"{shape[:class_axis] + shape[class_axis + 1 :]}"]
    if takes_labels:
        fits = [f"{shape[:class_axis] + shape[class_axis + 1 :]} for class indices"] + [
            f"{fit} for distributions" for fit in fits
        ]
    advice = ""
    if takes_labels and shape and target.shape[:-1] == shape:
        advice = f"{rules.prediction} is the first argument, and {rules.target} the second"
    elif takes_labels and target.shape == shape:
        advice = _for_multi_hot(rules)
    elif takes_labels:
        advice = "if the classes lie along another axis, pass axis"
    elif class_axis < 0 and shape == (*target.shape, 2):
        advice = "if the two columns are classes, pass one score for each sample"
    return ValueError(
        f"{rules.target} has shape {target.shape}, which does not fit {rules.prediction}'s shape"
        f" {shape}; it needs {' or '.join(fits)}{_advice(advice)}"
    )


def weight_misfit(weight: NDArray[Any], samples: Sequence[int]) -> ValueError:
    return ValueError(
        f"sample_weight has shape {weight.shape}, which does not fit the per-sample losses' shape"
        f" {tuple(samples)}; it needs their leading axes, or all their axes with length 1 where"
        " it repeats"
    )


def weights_out_of_range(total: float) -> ValueError:
    return ValueError(
        f"the weights sum to {total:g}, which a mean cannot divide by; rescale sample_weight"
        " or class_weight"
    )


def bad_weight(weight: NDArray[Any], sample: Sequence[int]) -> BadValue:
    return _at("sample_weight", weight, sample, WEIGHT_RULE)


def bad_prediction(
    rules: Rules, prediction: NDArray[Any], sample: Sequence[int], class_axis: int
) -> BadValue:
    if rules.prediction_values:
        return _at(rules.prediction, prediction, sample, rules.prediction_values)
    advice = _for_distribution(rules, prediction, rules.for_logits)
    return _no_probability(rules.prediction, prediction, sample, class_axis, advice)


def bad_target(
    rules: Rules, target: NDArray[Any], sample: Sequence[int], class_axis: int, classes: int
) -> BadValue:
    """`class_axis` is −1 unless the target is a distribution, and `classes` 0 unless a label."""
    if class_axis >= 0:
        advice = _for_distribution(rules, target, rules.for_target)
        if rules.for_one_score and np.isin(_row(target, sample, class_axis), (0, 1)).all():
            advice = f"{_for_multi_hot(rules)}; otherwise, {rules.for_target}"
        return _no_probability(rules.target, target, sample, class_axis, advice)
    if not classes:
        return _at(rules.target, target, sample, rules.target_values)
    problem = f"with {classes} classes a label must be a whole number from 0 to {classes - 1}"
    label = _at(rules.target, target, sample, problem).value
    if label == classes:
        problem += "; if the labels start at 1, subtract 1"
    if float(label).is_integer():
        problem += f"; if it marks padding, pass ignore_index={int(label)}"
    elif 0 < label < 1:
        problem += _advice(rules.for_one_score)
    return _at(rules.target, target, sample, problem)


def _for_multi_hot(rules: Rules) -> str:
    return (
        "a multi-hot target makes each column a binary sample, as logistic takes it, and"
        f" {rules.for_one_score}"
    )


def _for_distribution(rules: Rules, array: NDArray[Any], advice: str) -> str:
    """Two 1-D arrays are read as one sample, but more often they are a binary problem."""
    binary = array.ndim == 1 and rules.for_one_score
    return f"{advice}; or, {binary}" if binary else advice


def _no_probability(
    name: str, array: NDArray[Any], sample: Sequence[int], class_axis: int, advice: str
) -> BadValue:
    problem = "a probability must lie in [0, 1]" + _advice(advice)
    if class_axis < 0:
        return _at(name, array, sample, problem)
    before, after = sample[:class_axis], sample[class_axis:]
    row = _row(array, sample, class_axis)
    outside = np.flatnonzero(~((row >= 0) & (row <= 1)))
    if outside.size:
        return _at(name, array, (*before, outside[0], *after), problem)
    total = row.sum(dtype=np.float64)
    problem = f"the distribution that starts there sums to {total:.6g}, not 1" + _advice(advice)
    return _at(name, array, (*before, 0, *after), problem)


def _row(array: NDArray[Any], sample: Sequence[int], class_axis: int) -> NDArray[Any]:
    index = (*sample[:class_axis], slice(None), *sample[class_axis:])
    return as_numbers(array[_own_index(array, index)].reshape(-1))


def _own_index(array: NDArray[Any], index: Sequence[Any]) -> tuple[Any, ...]:
    """A sample's index in an array that may repeat along some axes, or lack the last ones."""
    padded = (*index, 0)
    return tuple(0 if length == 1 else padded[axis] for axis, length in enumerate(array.shape))


def _at(name: str, array: NDArray[Any], sample: Sequence[int], problem: str) -> BadValue:
    index = tuple(map(int, _own_index(array, sample)))
    return BadValue(name, index, as_numbers(array[(*index, None)])[0], problem)


def _advice(text: str) -> str:
    return f"; {text}" if text else ""
