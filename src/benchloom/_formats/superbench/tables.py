"""Verdicts in the layouts of SuperBench's `diagnosis_summary` files."""

from collections.abc import Sequence

from benchloom._analysis.superbench.results import Results, all_keys
from benchloom._core.tables import Table
from benchloom._formats.superbench.verdicts import Verdict

_ABSENT = "N/A"


def defects_table(verdicts: Sequence[Verdict], *, as_array: bool) -> Table:
    """List the defective nodes. In SuperBench's JSON array, two columns have other names than in its JSON lines."""
    keys = sorted(verdicts[0].figures)
    defective = sorted((verdict for verdict in verdicts if verdict.categories), key=_words, reverse=True)
    rows = [(*_words(each), *(_figure(each.figures[key]) for key in keys), each.node) for each in defective]
    names = ("diagnosis/category", "diagnosis/issue_details") if as_array else ("Category", "Defective Details")
    return Table([*names, *keys, "index"], rows)


def all_nodes_table(verdicts: Sequence[Verdict], results: Results) -> Table:
    keys, rows = all_keys(results), []
    for verdict in verdicts:
        category, details = _words(verdict) if verdict.categories else (_ABSENT, _ABSENT)
        issues = details.count(",") + 1 if verdict.categories else 0
        values = (results[verdict.node].get(key, _ABSENT) for key in keys)
        rows.append((verdict.node, not verdict.categories, issues, category, details, *values))
    return Table(
        ["index", *(f"diagnosis/{name}" for name in ("accept", "issue_num", "category", "issue_details")), *keys], rows
    )


def reading_table(verdicts: Sequence[Verdict]) -> Table:
    defective = (verdict for verdict in verdicts if verdict.categories)
    rows = [(each.node, _words(each)[0], detail) for each in defective for detail in sorted(each.details)]
    return Table(["node", "category", "detail"], rows, grouped=True)


def _words(verdict: Verdict) -> tuple[str, str]:
    return ",".join(sorted(verdict.categories)), ",".join(sorted(verdict.details))


def _figure(value: float | None) -> float | str:
    return _ABSENT if value is None else round(value, 10)
