"""A run's answer, which the terminal, summary.md, Prefect's artifact and the report all draw."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchloom._analysis import benchmarks, serving, stored
from benchloom._analysis import expectations as expect
from benchloom._analysis.document import Block, Paragraph, Section
from benchloom._analysis.markdown import markdown
from benchloom._analysis.steps.details import every_figure, every_trouble
from benchloom._analysis.steps.notes import remarks
from benchloom._analysis.steps.reading import StepLines, read_steps
from benchloom._analysis.steps.result import result
from benchloom._analysis.steps.table import step_table
from benchloom._analysis.stored import Attempt, Figure, Lead, Run
from benchloom._analysis.verdicts.compare import DEFAULT_MARGIN, Comparisons
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._core.tables import Table
from benchloom._core.units import counted
from benchloom._store import run_paths
from benchloom._store.baseline import baseline_of
from benchloom._store.files import write_text
from benchloom._store.summary import materialise_views

_MOST_EXPECTATIONS = 12


@dataclass(frozen=True)
class StepAnswer:
    name: str
    title: str
    table: Table | None  # None if the step's one case has no result.
    result: str
    caveats: list[Paragraph]  # They stand beside the result wherever that is shown.
    notes: list[Paragraph]
    is_ranking: bool

    @property
    def section(self) -> Section:
        return Section(self.title, [*filter(None, [self.table]), Paragraph(self.result), *self.caveats, *self.notes])


@dataclass(frozen=True)
class Answer:
    run: Run
    is_gate: bool  # Whether the run was to be compared with another run, or with another revision.
    caveats: list[Paragraph]  # Why the steps may not be the whole campaign.
    steps: list[StepAnswer]
    tables: list[Table]  # About the whole run.
    # What it was worked out from, of which the report shows more.
    figures: list[Figure]
    attempts: list[Attempt]
    leads: list[Lead]
    expectations: list[expect.Expectation]
    server_tables: list[Table]

    @property
    def blocks(self) -> list[Block]:
        return [*self.caveats, *(step.section for step in self.steps), *self.tables]


def write_summaries(run: Path, comparisons: Comparisons | None = None) -> Answer:
    materialise_views([run])
    answer = summarise(run, comparisons)
    write_text(run / run_paths.SUMMARY_TEXT, markdown(answer.blocks))
    return answer


def summarise(run: Path, comparisons: Comparisons | None = None, *, everything: bool = False) -> Answer:
    """Answer each step, and then `expect`. With `everything`, tables of all figures and failures come between."""
    with stored.reading(run) as connection:
        row = stored.read_run(connection)
        figures, attempts = stored.read_figures(connection), _with_logs_in(run, stored.read_attempts(connection))
        steps, bounds = list(read_steps(connection, figures)), expect.expectations(connection)
        leads = stored.read_leads(connection) if row.is_fleet else []
        outcomes = benchmarks.read_outcomes(connection)
        of_servers = serving.tables(connection) if row.has_servers else []
    comparison = (comparisons or Comparisons(run)).of_cases if row.has_baselines else None
    tables = [every_figure(figures), every_trouble(attempts)] if everything else []
    tables += [*of_servers, expect.as_table(bounds, None if everything else _MOST_EXPECTATIONS)]
    return Answer(
        row,
        row.against is not None or baseline_of(run) is not None,
        [Paragraph(text, "headline", "warn") for text in _unfinished(row, has_steps=bool(steps))],
        [_answer(step, attempts, outcomes, leads, comparison) for step in steps],
        [table for table in tables if table.rows],
        figures,
        attempts,
        leads,
        bounds,
        of_servers,
    )


def _with_logs_in(run: Path, attempts: list[Attempt]) -> list[Attempt]:
    """A pulled run may have come without its logs, and then none is named."""
    return [replace(each, log=None) if each.log and not os.path.isfile(run / each.log) else each for each in attempts]


def _unfinished(run: Run, *, has_steps: bool) -> Iterator[str]:
    if run.status not in ("ok", "failed"):
        state = "is still running" if run.status == "running" else f"ended as {run.status}"
        scope = "so only its finished trials count here" if has_steps else "with no finished trial"
        begun = f" That leaves out {counted(run.unfinished, 'trial')} that had begun." if run.unfinished else ""
        yield f"This run {state}, {scope}.{begun}"
    elif not has_steps:
        yield "This run has no trials."


def _answer(
    step: StepLines,
    attempts: list[Attempt],
    outcomes: list[benchmarks.Outcome],
    leads: list[Lead],
    comparison: Comparison | None,
) -> StepAnswer:
    verdicts = [row for row in comparison.rows if row.step == step.name] if comparison else []
    only_prepares = comparison and step.name in comparison.run_once
    by_figure = {(row.case_key, row.series, row.metric): row for row in verdicts if row.verdict or not only_prepares}
    lines = [
        replace(line, verdict=by_figure.get((line.of.case_key, line.series, line.primary.metric)))
        if line.primary
        else line
        for line in step.lines
    ]
    step = replace(step, lines=lines)
    table, omissions = step_table(step)
    said = remarks(step, [each for each in attempts if each.step == step.name], verdicts)
    said += benchmarks.remarks([each for each in outcomes if each.step == step.name])
    if omissions:
        said.append(Paragraph(" ".join([*omissions, "`benchloom show --all` prints every figure."]), "note"))
    return StepAnswer(
        step.name,
        f"Ranking of {step.name}" if step.ranking else step.name + f" ({step.kind})" * (step.kind != step.name),
        table if any(line.figures for line in lines) or lines[0].of.case else None,
        result(step, leads, comparison.margin if comparison else DEFAULT_MARGIN),
        [each for each in said if each.role == "caveat"],
        [each for each in said if each.role == "note"],
        step.ranking is not None,
    )
