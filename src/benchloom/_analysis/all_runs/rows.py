"""What the page is worked out from. Steps are judged by all stored runs, so that choosing fewer changes no mark."""

from dataclasses import dataclass
from datetime import datetime

from duckdb import DuckDBPyConnection

from benchloom._analysis.stored import Placed
from benchloom._analysis.words import joined, metric_name, version_name
from benchloom._store.typed import JsonObject, fetch

VIEWS = ("runs", "_tracks", "_outcomes", "_followed")
RECENT_DAYS, MOST_LINES = 30, 2000

_PLACES = "create table places as select run_id, row_number() over (order by started_at, run_id) as place from runs"
# A run is watched if it is recent and of the main branch. In a campaign with no such run, any branch will do.
_WATCHED = f"""
    create table watched as
    with recent as (
        from runs join _tracks using (run_id) semi join chosen using (run_id)
        where not compares_revisions and status != 'running'
        qualify started_at >= max(started_at) over () - to_hours({24 * RECENT_DAYS})
    )
    select run_id, row_number() over (partition by campaign order by started_at desc, run_id desc) = 1 as is_latest
    from recent
    qualify track is null or not bool_or(track is null) over (partition by campaign)
"""
_RUNS = """
    select *, is_latest is true as is_last_watched
    from runs
    join _tracks using (run_id)
    join _outcomes using (run_id)
    join (select run_id, filename from stored.runs) using (run_id)
    join places using (run_id)
    left join watched using (run_id)
    semi join chosen using (run_id)
    order by place desc
"""
# A line's level now is the median of its last nine runs, or of those since its last step.
_STEPS = """
    with last_steps as (
        select line, max(place) as last_step from _followed join places using (run_id) where stepped group by line
    ),
    ends as (
        select line, list_median(arg_max(value, place, 9)) as level_now
        from _followed join places using (run_id) join last_steps using (line)
        where place >= last_step
        group by line
    )
    select
        _followed.*,
        (new_level > old_level) = (better = 'lower') as is_worse,
        abs(level_now - new_level) < abs(level_now - old_level) as holds,
        run_id in (select run_id from watched) as is_watched,
        own.git_commit,
        own.git_dirty or previous.git_dirty as git_dirty,
        previous.git_commit as previous_commit,
    from _followed
    join ends using (line)
    join (select run_id, git_commit, git_dirty from runs) as own using (run_id)
    join (select run_id as previous_run_id, git_commit, git_dirty from runs) as previous using (previous_run_id)
    semi join chosen using (run_id)
    where stepped
    order by started_at desc, run_id desc, is_worse desc, abs(ln(step_ratio)) desc, line
"""
# One run of a branch makes no line, unless the campaign has nothing else. Four digits keep the page small.
_LINES = f"""
    with lines as (
        select
            line, campaign, track, is_imported, hardware, benchmark_version, case_key, series, metric,
            arg_max({{step: step, params: params, node: node, device: device, unit: unit, speed_rank: speed_rank,
                value: value, run_id: run_id, is_judged: is_judged}}, place) as last,
            max(place) as last_place,
            bool_or(stepped) as has_stepped,
            list_sort(list({{
                place: place,
                y: printf('%.4g', value)::double,
                low: printf('%.4g', ci_low)::double,
                high: printf('%.4g', ci_high)::double,
                stepped: stepped
            }})) as points,
        from _followed join places using (run_id) semi join chosen using (run_id)
        group by line, campaign, track, is_imported, hardware, benchmark_version, case_key, series, metric
        qualify track is null or count(*) > 1 or not bool_or(track is null) over (partition by campaign)
    )
    select
        * exclude (last, points),
        last.*,
        last.run_id in (select run_id from watched where is_latest) as is_current,
        count(*) over (partition by campaign) as all_lines,
        count(distinct benchmark_version) over (partition by campaign, case_key, series) > 1 as was_edited,
        [each.place for each in points] as places,
        [each.y for each in points] as values,
        [each.low for each in points] as lows,
        [each.high for each in points] as highs,
        [each.place for each in points if each.stepped] as steps,
    from lines
    qualify row_number() over (
        partition by campaign order by has_stepped desc, track is not null, last_place desc, line
    ) <= {MOST_LINES}
"""


@dataclass(frozen=True)
class ListedRun:
    run_id: str
    filename: str
    campaign: str
    status: str
    tags: JsonObject
    started_at: datetime | None
    git_commit: str | None
    git_dirty: bool | None
    git_branch: str | None
    against: str | None
    is_imported: bool
    is_last_watched: bool  # Whether it is the run that says how its campaign is doing.
    trials: int
    passed: int
    damaged: int
    missed: int
    cause: str | None
    failed_benchmarks: int
    benchmark_cause: str | None
    place: int  # Among all stored runs, by time.


@dataclass(frozen=True)
class OfLine(Placed):
    """A row about one line of `history`."""

    line: int
    campaign: str
    track: str | None
    is_imported: bool
    hardware: str | None
    series: str
    metric: str
    unit: str | None

    @property
    def figure(self) -> str:
        return joined(self.series, metric_name(self.metric))

    @property
    def source(self) -> str:
        """What sets its runs apart from the main branch's own."""
        return joined(self.track and f"branch {self.track}", "imported" if self.is_imported else "")


@dataclass(frozen=True)
class Shift(OfLine):
    """A step in a line: its first run at a new level."""

    run_id: str
    started_at: datetime | None
    git_commit: str | None
    previous_commit: str | None
    git_dirty: bool | None  # In either run.
    old_level: float
    new_level: float
    step_ratio: float | None
    runs_after: int  # How many runs the new level rests on, up to three.
    is_worse: bool | None
    holds: bool  # Whether the line is still nearer the new level than the old.
    is_watched: bool


@dataclass(frozen=True)
class Line(OfLine):
    speed_rank: int | None
    value: float  # The last one.
    is_judged: bool  # Whether a step in its last run could have been marked.
    is_current: bool  # Whether its campaign's last watched run has it.
    all_lines: int  # Of its campaign.
    places: list[int]
    values: list[float]
    lows: list[float | None]
    highs: list[float | None]
    steps: list[int]  # Those of its places where it stepped.
    benchmark_version: str | None
    was_edited: bool  # Whether other lines are of another version of its benchmark.

    @property
    def source(self) -> str:
        return joined(super().source, version_name(self.benchmark_version) if self.was_edited else "")


def read_rows(connection: DuckDBPyConnection) -> tuple[list[ListedRun], list[Shift], list[Line]]:
    """The rows of the runs in the table `chosen`. Runs and shifts come newest first."""
    connection.execute(f"{_PLACES}; {_WATCHED}")
    return fetch(connection, ListedRun, _RUNS), fetch(connection, Shift, _STEPS), fetch(connection, Line, _LINES)
