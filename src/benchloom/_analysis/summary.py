"""A run's summary, as the terminal, summary.md and Prefect's artifact show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from benchloom._analysis import expectations as expect
from benchloom._analysis import serving
from benchloom._analysis.steps.details import every_figure, every_trouble
from benchloom._analysis.steps.notes import notes, trials_by_step
from benchloom._analysis.steps.reading import VIEWS, StepLines, read_steps
from benchloom._analysis.steps.result import result
from benchloom._analysis.steps.table import step_table
from benchloom._analysis.verdicts.compare import DEFAULT_MARGIN, Comparisons
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._core.tables import Table, escaped, markdown
from benchloom._store import run_paths
from benchloom._store.files import write_text
from benchloom._store.summary import keep_views
from benchloom._store.views import open_runs

_MOST_EXPECTATIONS = 12


@dataclass(frozen=True)
class StepSummary:
    title: str
    table: Table | None  # None if the step's one case has no result.
    result: str
    notes: list[str]
    is_ranking: bool

    def markdown(self) -> str:
        table = markdown(self.table) if self.table else ""
        bullets = "".join(f"- {escaped(note)}\n" for note in self.notes)
        return "\n".join(filter(None, [f"### {escaped(self.title)}\n", table, f"{escaped(self.result)}\n", bullets]))


@dataclass(frozen=True)
class Summary:
    caveat: str | None  # Why the steps may not be the whole campaign.
    steps: list[StepSummary]
    tables: list[Table]  # About the whole run.

    def markdown(self) -> str:
        opening = [f"**{escaped(self.caveat)}**\n"] if self.caveat else []
        return "\n".join([*opening, *(step.markdown() for step in self.steps), *map(markdown, self.tables)])


def write_summaries(run: Path, comparisons: Comparisons | None = None) -> None:
    keep_views([run])
    write_text(run / run_paths.SUMMARY_TEXT, summarise(run, comparisons).markdown())


def summarise(run: Path, comparisons: Comparisons | None = None, *, everything: bool = False) -> Summary:
    """Summarise each step, and then `expect`. With `everything`, tables of all figures and failures come between."""
    with open_runs([run], only=["runs", *VIEWS, *serving.VIEWS, *expect.VIEWS]) as connection:
        status = connection.execute("select min(status) from runs").fetchall()[0][0]
        tables = [every_figure(connection), every_trouble(connection)] if everything else []
        tables += serving.tables(connection)
        tables.append(expect.as_table(expect.expectations(connection), None if everything else _MOST_EXPECTATIONS))
        trials, steps = trials_by_step(connection), read_steps(connection)
    has_baselines = any(line.is_baseline for step in steps for line in step.lines)
    comparison = (comparisons or Comparisons(run)).of_cases if has_baselines else None
    summaries = [_summary(step, trials[step.name], comparison) for step in steps]
    return Summary(_caveat(status, bool(steps)), summaries, [table for table in tables if table.rows])


def _caveat(status: str, has_steps: bool) -> str | None:
    if status in ("ok", "failed"):
        return None if has_steps else "This run has no trials."
    state = "is still running" if status == "running" else f"ended as {status}"
    return f"This run {state}, {'so only its finished trials count here' if has_steps else 'with no finished trial'}."


def _summary(step: StepLines, trials: list[SimpleNamespace], comparison: Comparison | None) -> StepSummary:
    verdicts = [row for row in comparison.rows if row.step == step.name] if comparison else []
    only_prepares = comparison and step.name in comparison.run_once
    by_figure = {
        ((row.case_id, row.node, row.device), row.series, row.metric): row
        for row in verdicts
        if row.verdict or not only_prepares
    }
    for line in step.lines:
        line.verdict = by_figure.get((line.key, line.series, line.chief.metric)) if line.chief else None
    table, omissions = step_table(step)
    return StepSummary(
        f"Ranking of {step.name}" if step.ranking else step.name + f" ({step.kind})" * (step.kind != step.name),
        table if step.measured or step.lines[0].params else None,
        result(step, comparison.margin if comparison else DEFAULT_MARGIN),
        [*notes(step, trials, verdicts), *_pointer(omissions)],
        step.ranking is not None,
    )


def _pointer(omissions: list[str]) -> Iterator[str]:
    if omissions:
        yield " ".join([*omissions, "`benchloom show --all` prints every figure."])
