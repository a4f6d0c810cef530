"""Latency against throughput, as the summary and the report show it for `serving`."""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

from benchloom._analysis.report.reading import rows
from benchloom._analysis.sorting import in_order
from benchloom._core.tables import Table
from benchloom._core.units import quantity

if TYPE_CHECKING:
    from benchloom._analysis.steps.reading import Line

VIEWS = ("serving_summary", "request_stages", "trials")
_GOOD_SHARE = 0.99
_MOST_ROWS = 40
# Each repeat of a search tries rates of its own, so one of them stands for the case.
_SEARCHES = """
    select step, params, case_id, placed_node as node, placed_device as device, request_stages.*
    from request_stages
    join trials using (trial_id)
    where (config ->> 'rate') = 'auto'
    qualify repeat = min(repeat) over (partition by case_id, placed_node, placed_device)
"""


def search_stages(connection: DuckDBPyConnection) -> list[SimpleNamespace]:
    """The stages of each search's first repeat, from the lowest rate to the highest."""
    stages = rows(connection, _SEARCHES)
    for stage in stages:
        stage.is_best = stage.is_chosen and keeps_limits(stage.good_share)
    return sorted(stages, key=lambda each: in_order(each.step, each.case, each.node, each.device, each.rate))


def keeps_limits(good_share: float | None) -> bool:
    return good_share is not None and round(good_share, 9) >= _GOOD_SHARE


def conclusion(lines: list["Line"]) -> str:
    worst = max((line.figures["error_share"].value for line in lines if "error_share" in line.figures), default=0)
    failed = f"{'Up to ' * (len(lines) > 1)}{quantity(worst, metric='error_share')} of requests failed."
    return " ".join(filter(None, [_within_limits(lines), failed if worst else ""]))


def _within_limits(lines: list["Line"]) -> str:
    """Name the case with the most throughput of those that kept their limits. A search's own figure says that."""
    judged = [line for line in lines if "good_share" in line.figures]
    if not judged or all("max_rate_per_second" in line.figures for line in judged):
        return ""
    if not (kept := [line for line in judged if keeps_limits(line.figures["good_share"].value)]):
        return f"{'It did not keep' if len(lines) == 1 else 'No case kept'} the limits for 99% of its requests."
    if len(lines) == 1:
        return "It kept the limits for 99% of its requests."
    if any("tokens_per_second" not in line.figures for line in kept):
        return ""
    best = max(kept, key=lambda line: line.figures["tokens_per_second"].value)
    name = " ".join(filter(None, [best.case, best.place]))
    return f"Within the limits, {name} measured the most: {best.worded('tokens_per_second')}."


def searches(connection: DuckDBPyConnection) -> Table:
    """What `rate: auto` tried. Of very many searches, only the rates that they found are listed."""
    stages = search_stages(connection)
    shown = stages if len(stages) <= _MOST_ROWS else [stage for stage in stages if stage.is_chosen][:_MOST_ROWS]
    columns = ["search", "case", "rate tried", "tokens/s", "TTFT p99", "TPOT p99", "in limits", "in the first repeat"]
    return Table(columns, list(map(_cells, shown)), right=range(2, 7), grouped=True).without_empty_columns()


def _cells(stage: SimpleNamespace) -> list[str]:
    return [
        stage.step,
        " ".join(filter(None, [stage.case, stage.node, stage.device])),
        f"{quantity(stage.rate)}/s",
        quantity(stage.tokens_per_second),
        quantity(stage.ttft_p99_seconds, "s"),
        quantity(stage.tpot_p99_seconds, "s"),
        quantity(stage.good_share, metric="good_share"),
        "highest rate" if stage.is_best else "",
    ]
