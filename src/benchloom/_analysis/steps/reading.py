"""Reads a run as steps, each with the lines of its table."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from duckdb import DuckDBPyConnection

from benchloom._analysis import ranking as ranked
from benchloom._analysis.ranking import Ranking
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.steps.stragglers import Straggler, read_stragglers
from benchloom._analysis.stored import Amount, Figure, Placed
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.case_key import CaseKey
from benchloom._core.kinds import KINDS
from benchloom._core.summary_table import SummaryTable
from benchloom._store.definitions import all_views
from benchloom._store.typed import fetch, fetch_map

_PASSED = "no figure"
_FIELD = re.compile(r"\{(\w+)\}")
_CASES = f"""
    with outcomes as (
        select
            case_key,
            if(bool_or(status = 'ok'), '{_PASSED}', first(status order by repeat)) as status,
            coalesce(min(config::varchar), '{{}}') as config,
            max(declared ->> 'summary_table') as summary_table,
        from _last_trials join _traits using (trial_id)
        group by case_key
    )
    select
        *,
        case_key in (select baseline_key from _pairs) as is_baseline,
        case_key in (select case_key from _pairs) as has_baseline,
        case_key in (select case_key from _loads) as has_load,
    from _cases join outcomes using (case_key) join _steps using (run_id, step)
    order by place
"""
_AMOUNTS = """
    select *
    from (
        from (select case_key, try_cast(columns(lambda name: name in $1) as double) from query_table($2))
        unpivot (value for metric in (columns(* exclude (case_key))))
    )
    join _cases using (case_key)
    left join _metrics on regexp_full_match(metric, name)
"""
_WARNINGS = "select case_key, warning from query_table(?) where warning is not null"


@dataclass(frozen=True)
class _Case(Placed):
    kind: str
    status: str
    is_baseline: bool
    has_baseline: bool
    config: str
    summary_table: str | None
    has_load: bool


@dataclass(frozen=True)
class Line:
    """One row of a table: a case's primary figure in one place and series. A case with no result has only a status."""

    of: _Case
    primary: Figure | None = None
    figures: Mapping[str, Amount] = field(default_factory=dict)  # All that its series has, by metric.
    caveats: Sequence[str] = ()
    verdict: VerdictRow | None = None

    @property
    def series(self) -> str:
        return self.primary.series if self.primary else ""

    @property
    def score(self) -> str | None:
        """Its figure's label, if that is no speed. Where a series has no speed, each score gets a line."""
        return self.primary.label if self.primary and self.primary.speed_rank is None else None

    @property
    def without_case(self) -> "Line":
        """For where all lines are of one case."""
        return replace(self, of=replace(self.of, params=None))

    def worded(self, metric: str) -> str:
        return self.figures[metric].worded if metric in self.figures else ""

    def filled(self, sentence: str) -> str | None:
        """Put in the figures and keys that a kind's sentence names. An imported or older run may lack one."""
        values = json.loads(self.of.config) | {metric: each.worded for metric, each in self.figures.items()}
        is_whole = values.keys() >= set(_FIELD.findall(sentence))
        return _FIELD.sub(lambda name: str(values[name[1]]), sentence) if is_whole else None


@dataclass(frozen=True)
class StepLines:
    name: str
    kind: str
    table: SummaryTable
    lines: list[Line]
    ranking: Ranking | None
    has_loads: bool  # Whether it drives a server.
    stragglers: list[Straggler]

    @property
    def measured(self) -> list[Line]:
        return [line for line in self.lines if line.primary]


def read_steps(connection: DuckDBPyConnection, figures: list[Figure]) -> Iterator[StepLines]:
    """Yield the steps in the order in which they started."""
    by_case = {own[0].case_key: own for own in grouped(figures, lambda each: each.case_key)}
    rankings, from_view = ranked.rankings(connection), cache(partial(_from_view, connection))
    stragglers = read_stragglers(connection)
    for cases in grouped(fetch(connection, _Case, _CASES), lambda case: case.step):
        first, table = cases[0], _table_of(cases)
        if ranking := rankings.get(first.step):
            table = replace(ranking.table, caveats=table.caveats)
        amounts, warnings = from_view(table.view, (*table.columns, *table.caveats), warns=table.warns)
        lines = []
        for case in cases:
            key = case.case_key
            own = by_case.get(key, []) + [each for each in (ranking.figures if ranking else ()) if each.case_key == key]
            found = _lines(case, table, own, amounts.get(key, []), warnings.get(key)) or [Line(case)]
            lines += _ranked(found, ranking) if ranking else found
        late = [each for each in stragglers if each.step == first.step]
        yield StepLines(first.step, first.kind, table, _in_order(lines, ranking), ranking, first.has_load, late)


def _ranked(lines: list[Line], ranking: Ranking) -> list[Line]:
    """A case with no rank shows its status. The time to a loss has no verdict against the baseline."""
    case = lines[0].of
    status = ranking.statuses.get(case.case_key)
    if case.case_key in ranking.trained:
        case = replace(case, is_baseline=False, status=status or case.status)
        return [replace(lines[0], of=case, primary=None if status else lines[0].primary)]
    return [Line(replace(case, status=status))] if status else lines


def _table_of(cases: list[_Case]) -> SummaryTable:
    """Earlier releases and imports stored none. They get today's table if their kind is a built-in one."""
    if stored := next((case.summary_table for case in cases if case.summary_table), None):
        return SummaryTable.from_stored(json.loads(stored))
    return ((kind := KINDS.built_in(cases[0].kind)) and kind.config.summary_table) or SummaryTable()


def _from_view(
    connection: DuckDBPyConnection, view: str | None, names: Sequence[str], *, warns: bool
) -> tuple[dict[CaseKey, list[Amount]], dict[CaseKey, str]]:
    """The figures of these names that a kind's view has, and its warnings."""
    if view not in all_views():
        return {}, {}
    amounts = fetch(connection, Amount, _AMOUNTS, list(names), view)
    warnings = fetch_map(connection, CaseKey, str, _WARNINGS, view) if warns else {}
    return {own[0].case_key: own for own in grouped(amounts, lambda each: each.case_key)}, warnings


def _lines(
    case: _Case, table: SummaryTable, figures: list[Figure], amounts: list[Amount], warning: str | None
) -> list[Line]:
    extra = [each for each in amounts if case.has_baseline or each.metric not in table.relative]
    by_series = {
        series[0].series: {each.metric: each for each in (*extra, *series)}
        for series in grouped(figures, lambda each: each.series)
    }
    lines = (Line(case, primary, by_series[primary.series]) for primary in _primaries(figures, table))
    return [replace(line, caveats=list(filter(None, [*_caveats(line, table), warning]))) for line in lines]


def _caveats(line: Line, table: SummaryTable) -> Iterator[str | None]:
    for name, sentence in table.caveats.items():
        if line.figures[name].value if name in line.figures else json.loads(line.of.config).get(name):
            yield line.filled(sentence)


def _primaries(figures: list[Figure], table: SummaryTable) -> list[Figure]:
    """Choose the figures that get a line: each series' primary speed or, if it has no speed, each of its scores."""
    if named := [each for each in figures if each.metric == table.primary]:
        return named
    speeds, scores = [], []
    for series in grouped(figures, lambda each: each.series):
        if timed := [each for each in series if each.speed_rank is not None]:
            speeds.append(min(timed, key=lambda each: each.speed_rank or 0))
        else:
            scores += [each for each in series if each.is_featured and each.purpose == "score"]
    return speeds + scores or figures


def _in_order(lines: list[Line], ranking: Ranking | None) -> list[Line]:
    if ranking:
        places = {key: place for place, key in enumerate(ranking.statuses)}
        return sorted(lines, key=lambda line: places[line.of.case_key])
    # An imported node has a trial of its own beside those of its devices, and that needs no line.
    hosts = {(line.of.node, None, _PASSED) for line in lines if line.primary and line.of.device}
    lines = [line for line in lines if line.primary or (line.of.node, line.of.device, line.of.status) not in hosts]
    return sorted(lines, key=lambda line: in_order(line.series, line.score, line.of.axes, line.of.place))
