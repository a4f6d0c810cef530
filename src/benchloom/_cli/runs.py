"""`benchloom runs`."""

from datetime import datetime

from benchloom._analysis.words import moment
from benchloom._cli.filters import Branches, Campaigns, Since, Until, WithTags, selection
from benchloom._cli.options import Results, RowFormat
from benchloom._cli.output import Format, say, show
from benchloom._cli.sql import query_table, stored_runs
from benchloom._core.tables import Table
from benchloom._core.units import duration
from benchloom._store.files import results_folder
from benchloom._store.views import open_runs

_RUNS = """
    with counts as (
        select run_id, count(*) as trials, count(*) filter (status = 'ok') as passed from _last_trials group by run_id
    )
    select
        run_id, campaign, status, started_at, ended_at, coalesce(trials, 0) as trials, coalesce(passed, 0) as passed,
        git_commit, tags, git_branch,
    from runs left join counts using (run_id) semi join chosen using (run_id)
    order by started_at desc, run_id desc
"""
_COLUMNS = ("run", "campaign", "status", "started", "took", "passed", "branch", "commit", "tags")


def list_runs(
    campaigns: Campaigns = None,
    tags: WithTags = None,
    branches: Branches = None,
    since: Since = None,
    until: Until = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    selected = selection(campaigns, branches, tags, since, until)
    with open_runs(stored_runs(results_folder(results)), only=["runs", "_last_trials"]) as connection:
        selected.choose(connection)
        table = query_table(connection, _RUNS)
    if not table.rows and str(selected):
        say(f"No run has {selected}.")
    if not format.is_for_people:
        show(table, format)
    elif table.rows:
        show(Table(_COLUMNS, [_worded(*row) for row in table.rows], right=(4, 5)).without_empty_columns(), format)


def _worded(
    run_id: str,
    campaign: str,
    status: str,
    started: datetime | None,
    ended: datetime | None,
    trials: int,
    passed: int,
    commit: str | None,
    tags: dict[str, str] | None,
    branch: str | None,
) -> tuple[str, ...]:
    took = duration((ended - started).total_seconds()) if started and ended else ""
    tagged = ", ".join(f"{key}={value}" for key, value in (tags or {}).items())
    code = branch or "", (commit or "")[:7]
    return run_id, campaign, status, moment(started), took, f"{passed:,} of {trials:,}", *code, tagged
