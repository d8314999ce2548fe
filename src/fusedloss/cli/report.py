"""Write a result for people, or as JSON."""

import json
import math

from fusedloss.cli.worst import Sample
from fusedloss.evaluation import Result


def as_text(result: Result, worst: list[Sample] | None) -> str:
    fields = {name: value for name, value in result._asdict().items() if value is not None}
    lines = [f"{name:<12}{_readable(value)}" for name, value in fields.items()]
    if worst is not None:
        rows = [("worst", "loss"), *((str(s.position), _readable(s.loss)) for s in worst)]
        width = max(10, *(len(position) for position, _ in rows)) + 2
        lines += ["", *(position.ljust(width) + loss for position, loss in rows)]
    return "\n".join(lines)


def as_json(result: Result, worst: list[Sample] | None) -> str:
    fields: dict[str, object] = {name: _valid(value) for name, value in result._asdict().items()}
    if worst is not None:
        fields["worst"] = [{"index": s.position, "loss": _valid(s.loss)} for s in worst]
    return json.dumps(fields, allow_nan=False)


def _readable(value: float) -> str:
    return f"{value:,.0f}" if 1e6 <= value < 1e15 else f"{value:,.7g}"


def _valid(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, and null is taken. Python and JavaScript parse these names."""
    return value if value is None or math.isfinite(value) else json.dumps(value)
