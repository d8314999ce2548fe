"""Checks on the loss that an adapter is given."""

from fusedloss.losses import ClassLoss, Loss


def check_loss(loss: object) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a loss object, such as fusedloss.Huber(), not {loss!r}")


def check_tabular_loss(loss: object) -> None:
    """For scores with a row a sample and a column a class."""
    check_loss(loss)
    if isinstance(loss, ClassLoss) and loss.axis not in (1, -1):
        raise ValueError(f"the model's classes are on the last axis, not axis={loss.axis}")
