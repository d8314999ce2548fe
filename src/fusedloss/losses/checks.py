"""Checks on the loss that a tool or an adapter is given."""

from .base import BY_NAME, Loss


def check_loss(loss: object) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a loss object, not {loss!r}; {_likely_fix(loss)}")


def _likely_fix(given: object) -> str:
    if getattr(given, "on_logits", None):
        return (
            "LinearCrossEntropy needs its output layer, so pass its .bind(weight) to evaluate"
            " hidden states, or SoftmaxCrossEntropy() where the model gives the logits"
        )
    given = getattr(given, "func", given)  # inside a functools.partial
    name = given if isinstance(given, str) else getattr(given, "__name__", None)
    for key, loss in BY_NAME.items():
        if name in (key, loss.__name__):
            return f"pass fusedloss.{loss.__name__}(), with any options in the brackets"
    return "pass one such as fusedloss.Huber(), or make one from a formula with fusedloss.custom"


def check_tabular_loss(loss: Loss) -> None:
    """For scores with a row a sample and a column a class."""
    check_loss(loss)
    _refuse_own_layer(loss)
    if loss.class_axis not in (None, 1, -1):
        raise ValueError(f"the model's classes are on the last axis, not axis={loss.class_axis}")


def check_takes_raw_scores(loss: Loss, model: str) -> None:
    _refuse_own_layer(loss)
    if loss.takes == "probabilities":
        instead = "Logistic" if loss.class_axis is None else "SoftmaxCrossEntropy"
        raise ValueError(
            f"{type(loss).__name__} takes probabilities, but {model} gives raw scores;"
            f" use a loss on logits, such as {instead}"
        )


def _refuse_own_layer(loss: Loss) -> None:
    if loss.on_logits:
        raise TypeError(
            "a bound LinearCrossEntropy takes hidden states, but this model gives the logits"
            " itself; pass SoftmaxCrossEntropy(), or the bound loss's .on_logits"
        )


def check_reduction(reduction: str) -> None:
    """For a reduction that may never reach the engine, which has its own check."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
