"""Write results for people, or as JSON."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from fusedloss.evaluation import Comparison, Groups, Result, Worst

Report = dict[str, Any]
"""What the JSON holds."""


def of_evaluation(result: Result, groups: Groups | None, worst: Worst | None) -> Report:
    report = result._asdict()
    if groups is not None:
        columns = [[None] * len(groups.key) if c is None else c.tolist() for c in groups]
        rows = zip(*columns, strict=True)
        report["groups"] = [dict(zip(Groups._fields, row, strict=True)) for row in rows]
    if worst is not None:
        samples = zip(worst.index.tolist(), worst.loss.tolist(), strict=True)
        report["worst"] = [{"index": index, "loss": loss} for index, loss in samples]
    return report


def of_comparison(comparison: Comparison) -> Report:
    return comparison._asdict() | {"a": comparison.a._asdict(), "b": comparison.b._asdict()}


def as_json(report: Report) -> str:
    return json.dumps(_valid(report), allow_nan=False)


def _valid(value: Any) -> Any:
    """JSON has no NaN or infinity, and null is taken. Python and JavaScript parse these names."""
    if isinstance(value, dict):
        return {name: _valid(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return list(map(_valid, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_text(report: Report) -> str:
    if "difference" in report:
        a, b = report["a"], report["b"]
        both = [["", "a", "b"], *([f, _number(a[f]), _number(b[f])] for f in _fields(a))]
        paired = {name: report[name] for name in ("difference", "stderr")} | {"units": a["units"]}
        return f"{_table(both)}\n\n{_table([name, _number(x)] for name, x in paired.items())}"
    fields = _fields(report)
    tables = [_table([field, _number(report[field])] for field in fields)]
    if "groups" in report:
        rows = ([_key(g["key"]), *(_number(g[f]) for f in fields)] for g in report["groups"])
        tables.append(_table([["key", *fields], *rows]))
    if "worst" in report:
        rows = ([str(sample["index"]), _number(sample["loss"])] for sample in report["worst"])
        tables.append(_table([["worst", "loss"], *rows]))
    return "\n\n".join(tables)


def _fields(result: Report) -> list[str]:
    return [field for field in Result._fields if result[field] is not None]


def _table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    # One long key would otherwise pad every line.
    widths = [min(max(10, *map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e6 <= value < 1e15 else f"{value:,.7g}"


def _key(key: object) -> str:
    """Quoted if it would be hard to see, or if a terminal would obey it."""
    text = str(key)
    return text if text and text == text.strip() and text.isprintable() else repr(text)


def one_line(message: str) -> str:
    """An error, in which names from files cannot act on a terminal."""
    line = "fusedloss: " + " ".join(message.splitlines())
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
