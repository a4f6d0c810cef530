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
_MOST_ROWS, _FOUND = 40, "in the first repeat"
_TURNS = "from request_turns where turn <= 8"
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

    def cells(self) -> dict[str, str]:
        return {
            "load tried": self.load.replace(" requests", ""),
            "tokens/s": quantity(self.tokens_per_second),
            "TTFT p99": quantity(self.ttft_p99_seconds, "s"),
            "TPOT p99": quantity(self.tpot_p99_seconds, "s"),
            "in limits": _percent(self.good_share),
            _FOUND: ("highest rate" if self.rate else "most users") if self.is_best else "",
        }


@dataclass(frozen=True)
class _Missed(Load):
    most_running: float | None
    most_waiting: float
    mean_queue_seconds: float | None
    most_kv_cache_share: float | None
    preemptions: float | None
    cached_share: float | None

    def cells(self) -> dict[str, str]:
        return {
            "load": self.load,
            "in limits": _percent(self.good_share),
            "most running": quantity(self.most_running),
            "most queued": quantity(self.most_waiting),
            "mean wait": quantity(self.mean_queue_seconds, "s"),
            "fullest KV cache": _percent(self.most_kv_cache_share),
            "preempted": quantity(self.preemptions),
            "cached": _percent(self.cached_share),
        }


@dataclass(frozen=True)
class _Turn(Placed):
    turn: int
    requests: int
    mean_input_tokens: float | None
    ttft_p50_seconds: float | None
    ttft_p99_seconds: float | None
    cached_share: float | None
    ideal_cached_share: float | None

    def cells(self) -> dict[str, str]:
        return {
            "turn": f"{self.turn:,}",
            "requests": f"{self.requests:,}",
            "input tokens": quantity(self.mean_input_tokens),
            "TTFT p50": quantity(self.ttft_p50_seconds, "s"),
            "TTFT p99": quantity(self.ttft_p99_seconds, "s"),
            "cached": _percent(self.cached_share),
            "at best": _percent(self.ideal_cached_share),
        }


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
    """What `auto` tried, a conversation's turns, and what the queue and cache did while the limits were missed."""
    stages, turns = search_stages(connection), fetch(connection, _Turn, _TURNS)
    tried = stages if len(stages) <= _MOST_ROWS else [stage for stage in stages if stage.is_chosen]
    turns.sort(key=lambda each: in_order(each.step, each.name, each.turn))
    missed = sorted(fetch(connection, _Missed, _MISSED), key=lambda each: in_order(each.step, each.name))
    titled: dict[str, Sequence[Stage | _Turn | _Missed]]
    titled = {"search": tried, "conversations": turns, "missed limits": missed}
    return [_table(title, rows) for title, rows in titled.items() if rows]


def _table(title: str, rows: Sequence[Stage | _Turn | _Missed]) -> Table:
    columns = [title, "case", *rows[0].cells()]
    cells = [[row.step, row.name, *row.cells().values()] for row in rows[:_MOST_ROWS]]
    right = [index for index, name in enumerate(columns) if index > 1 and name != _FOUND]
    return Table(columns, cells, right, grouped=True).without_empty_columns()


def _percent(share: float | None) -> str:
    return quantity(share, metric="good_share")
