"""SuperBench's summary table: statistics over the nodes, of the keys that summary rules select."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean, quantiles, stdev

from benchloom._analysis.superbench.results import Results, all_keys
from benchloom._core.errors import InputError
from benchloom._core.tables import Table, escaped
from benchloom._formats.superbench.baseline import pools, rounded
from benchloom._formats.superbench.rules import Rule


def summary_table(results: Results, rules: Sequence[Rule]) -> Table:
    """Compute the table. Unlike in SuperBench, a later rule does not replace an earlier one of its category."""
    categories = list(dict.fromkeys(rule.category for rule in rules))
    rows = [
        row for rule in sorted(rules, key=lambda rule: categories.index(rule.category)) for row in _rows(rule, results)
    ]
    if not rows:
        raise InputError("The summary rules select no key of these results.")
    return Table(["category", "metric", "statistics", "values"], rows, grouped=True)


def as_markdown(table: Table) -> str:
    """Write the table in the layout of results-summary.md."""
    parts = []
    for category, rows in groupby(table.rows, lambda row: row[0]):
        parts.append(f"## {escaped(category)}\n| metric | statistics | values |\n| --- | --- | --- |\n")
        parts += [f"| {_cell(key)} | {name} | {'N/A' if value is None else value} |\n" for _, key, name, value in rows]
        parts.append("\n")
    return "".join(parts)


def _rows(rule: Rule, results: Results) -> Iterator[tuple[str, str, str, float | None]]:
    if not rule.statistics:
        raise InputError(f"Rule {rule.name} needs statistics, such as mean.")
    for key, (values, _) in sorted(pools(results, rule.selected(all_keys(results)), rule.aggregate).items()):
        for name in rule.statistics:
            value = _statistic(name, values)
            yield rule.category, key, name, value if value is None or name == "count" else rounded(key, float(value))


def _statistic(name: str, values: list[float]) -> float | None:
    if name == "std":
        return stdev(values) if len(values) > 1 else None
    if name.startswith("p"):
        return quantiles(values, n=100, method="inclusive")[int(name[1:]) - 1] if len(values) > 1 else values[0]
    return {"mean": fmean(values), "min": min(values), "max": max(values), "count": len(values)}[name]


def _cell(key: str) -> str:
    """Escape a key for Markdown. A plain key with one star stays as it is, since one star is no markup."""
    return key if re.fullmatch(r"[^\W_][\w/:.+-]*\*?[\w/:.+-]*", key) else escaped(key)
