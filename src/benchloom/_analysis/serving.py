"""Latency against throughput, as the summary and the report show it for `serving`."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from benchloom._analysis.sorting import in_order
from benchloom._analysis.steps.reading import Line
from benchloom._analysis.stored import Placed
from benchloom._core.tables import Table
from benchloom._core.units import counted, quantity
from benchloom._store.typed import fetch

_GOOD_SHARE = 0.99
_MOST_ROWS, _MOST_TURNS = 40, 8
# Each repeat of a search tries loads of its own, so one of them stands for the case.
_SEARCHES = """
    select step, params, case_key, placed_node as node, placed_device as device, request_stages.*
    from request_stages
    join trials using (trial_id)
    where 'auto' in (config ->> 'rate', config ->> 'speed', config ->> 'concurrency')
    qualify repeat = min(repeat) over (partition by case_key)
"""
# For each case, the lightest load that missed its limits, in the repeat where the most requests did.
_MISSED = f"""
    select
        step, params, case_key, placed_node as node, placed_device as device, rate, speed, concurrency, good_share,
        server_stages.* replace (coalesce(server_stages.cached_share, request_stages.cached_share) as cached_share)
    from request_stages
    join server_stages using (trial_id, stage)
    join trials using (trial_id)
    where round(good_share, 9) < {_GOOD_SHARE} and most_waiting is not null
    qualify row_number() over (
        partition by case_key order by rate, concurrency, good_share, repeat
    ) = 1
"""


@dataclass(frozen=True)
class Load(Placed):
    rate: float | None
    speed: float | None
    concurrency: int | None
    good_share: float | None

    @property
    def weight(self) -> float | None:
        return self.speed or self.rate or self.concurrency

    @property
    def load(self) -> str:
        if self.speed:
            return f"speed {quantity(self.speed)}"
        return quantity(self.rate, "requests/s") if self.rate else counted(self.concurrency or 1, "user")


@dataclass(frozen=True)
class Point(Load):
    """How a server fared under one load."""

    tokens_per_second: float | None
    requests_per_second: float | None
    ttft_p50_seconds: float | None
    ttft_p99_seconds: float | None
    tpot_p50_seconds: float | None
    tpot_p99_seconds: float | None
    latency_p50_seconds: float | None
    latency_p99_seconds: float | None


@dataclass(frozen=True)
class Stage(Point):
    is_chosen: bool

    @property
    def is_best(self) -> bool:
        return self.is_chosen and keeps_limits(self.good_share)


@dataclass(frozen=True)
class _Missed(Load):
    most_running: float | None
    most_waiting: float
    mean_queue_seconds: float | None
    most_kv_cache_share: float | None
    preemptions: float | None
    cached_share: float | None


@dataclass(frozen=True)
class _Turn(Placed):
    turn: int
    requests: int
    mean_input_tokens: float | None
    ttft_p50_seconds: float | None
    ttft_p99_seconds: float | None
    cached_share: float | None
    ideal_cached_share: float | None


def search_stages(connection: DuckDBPyConnection) -> list[Stage]:
    """The stages of each search's first repeat, from the lowest load to the highest."""
    return sorted(fetch(connection, Stage, _SEARCHES), key=lambda each: in_order(each.step, each.name, each.weight))


def keeps_limits(good_share: float | None) -> bool:
    return good_share is not None and round(good_share, 9) >= _GOOD_SHARE


def conclusion(lines: list[Line]) -> str:
    worst = max((line.figures["error_share"].value for line in lines if "error_share" in line.figures), default=0)
    failed = f"{'Up to ' * (len(lines) > 1)}{quantity(worst, metric='error_share')} of requests failed."
    return " ".join(filter(None, [_within_limits(lines), _found(lines), _cached(lines), failed if worst else ""]))


def _within_limits(lines: list[Line]) -> str:
    """Name the case with the most throughput of those that kept their limits. A search's own figure says that."""
    judged = [line for line in lines if "good_share" in line.figures]
    if not judged or all({"max_rate_per_second", "max_concurrency"} & line.figures.keys() for line in judged):
        return ""
    if not (kept := [line for line in judged if keeps_limits(line.figures["good_share"].value)]):
        return f"{'It did not keep' if len(lines) == 1 else 'No case kept'} the limits for 99% of its requests."
    if len(lines) == 1:
        return "It kept the limits for 99% of its requests."
    if any("tokens_per_second" not in line.figures for line in kept):
        return ""
    best = max(kept, key=lambda line: line.figures["tokens_per_second"].value)
    return f"Within the limits, {best.of.name} measured the most: {best.worded('tokens_per_second')}."


def _found(lines: list[Line]) -> str:
    if len(lines) > 1:
        return ""
    if "max_speed" in lines[0].figures:
        return f"For the trace, that is a speed of {lines[0].worded('max_speed')}."
    return "No more users kept the limits for 99% of requests." if "max_concurrency" in lines[0].figures else ""


def _cached(lines: list[Line]) -> str:
    """The hit rate beside that of an unlimited cache, over the cases that have both."""
    names = ("cached_share", "ideal_cached_share")
    if not (known := [line.figures for line in lines if line.figures.keys() >= set(names)]):
        return ""
    shares = (sorted(figures[name].value for figures in known) for name in names)
    held, ideal = (" to ".join(dict.fromkeys(_percent(each[end]) for end in (0, -1))) for each in shares)
    return f"The server's cache held {held} of the input tokens, and an unlimited one would hold {ideal}."


def tables(connection: DuckDBPyConnection) -> list[Table]:
    return [table for table in (_searches(connection), _by_turn(connection), _causes(connection)) if table.rows]


def _by_turn(connection: DuckDBPyConnection) -> Table:
    turns = fetch(connection, _Turn, f"from request_turns where turn <= {_MOST_TURNS}")
    turns.sort(key=lambda each: in_order(each.step, each.name, each.turn))
    columns = ["conversations", "case", "turn", "requests", "input tokens", "TTFT p50", "TTFT p99", "cached", "at best"]
    cells = [
        [
            *(f"{count:,}" for count in (each.turn, each.requests)),
            quantity(each.mean_input_tokens),
            *(quantity(seconds, "s") for seconds in (each.ttft_p50_seconds, each.ttft_p99_seconds)),
            *map(_percent, (each.cached_share, each.ideal_cached_share)),
        ]
        for each in turns
    ]
    return _table(columns, turns, cells)


def _causes(connection: DuckDBPyConnection) -> Table:
    """What the server's queue and cache did while it missed the limits."""
    stages = sorted(fetch(connection, _Missed, _MISSED), key=lambda each: in_order(each.step, each.name))
    columns = ["missed limits", "case", "load", "in limits", "most running", "most queued", "mean wait"]
    columns += ["fullest KV cache", "preempted", "cached"]
    cells = [
        [
            stage.load,
            _percent(stage.good_share),
            *map(quantity, (stage.most_running, stage.most_waiting)),
            quantity(stage.mean_queue_seconds, "s"),
            _percent(stage.most_kv_cache_share),
            quantity(stage.preemptions),
            _percent(stage.cached_share),
        ]
        for stage in stages
    ]
    return _table(columns, stages, cells)


def _searches(connection: DuckDBPyConnection) -> Table:
    """What `auto` tried. Of very many searches, only the loads that they found are listed."""
    stages = search_stages(connection)
    shown = stages if len(stages) <= _MOST_ROWS else [stage for stage in stages if stage.is_chosen]
    columns = ["search", "case", "load tried", "tokens/s", "TTFT p99", "TPOT p99", "in limits", "in the first repeat"]
    cells = [
        [
            stage.load.replace(" requests", ""),
            quantity(stage.tokens_per_second),
            *(quantity(seconds, "s") for seconds in (stage.ttft_p99_seconds, stage.tpot_p99_seconds)),
            _percent(stage.good_share),
            ("highest rate" if stage.rate else "most users") if stage.is_best else "",
        ]
        for stage in shown
    ]
    return _table(columns, shown, cells, numbers=5)


def _table(columns: list[str], cases: Sequence[Placed], cells: list[list[str]], numbers: int = 0) -> Table:
    """Each row begins with its step and its case. By default, all other columns are numbers."""
    named = [[case.step, case.name, *own] for case, own in zip(cases, cells, strict=True)]
    right = range(2, 2 + numbers if numbers else len(columns))
    return Table(columns, named[:_MOST_ROWS], right=right, grouped=True).without_empty_columns()


def _percent(share: float | None) -> str:
    return quantity(share, metric="good_share")
