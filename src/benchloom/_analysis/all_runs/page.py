"""One page for every campaign and run: what needs attention first, and then all that stands behind it."""

from collections.abc import Sequence
from pathlib import Path

from benchloom._analysis.all_runs import attention
from benchloom._analysis.all_runs.figures import Figures
from benchloom._analysis.all_runs.rows import VIEWS, Line, ListedRun, Shift, read_rows
from benchloom._analysis.all_runs.runs import every_run, failed_runs, outcome
from benchloom._analysis.all_runs.steps import steps
from benchloom._analysis.document import Block, Link, Page, Paragraph, Section
from benchloom._analysis.report.html import page_file, write_page
from benchloom._analysis.words import moment
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._core.units import counted
from benchloom._store import run_paths
from benchloom._store.listing import noting_warnings
from benchloom._store.selection import Selection
from benchloom._store.views import open_runs, run_folders


def write_all_runs(results: Path, selection: Selection, output: Path | None = None) -> Path:
    """Write the page of the selected runs, and return its path."""
    output = page_file(output or results / run_paths.REPORT)
    with (
        noting_warnings() as warnings,
        open_runs(run_folders(results), only=VIEWS, as_tables=["_followed"], thorough=True) as connection,
    ):
        selection.choose(connection)
        runs, shifts, lines = read_rows(connection)
    if not runs:
        raise InputError(
            f"No run in {results} has {selection}. `benchloom runs` lists them all."
            if str(selection)
            else f"There is no run to read in {results}. Run a campaign, pull runs, or give --results their folder."
        )
    # The page may be published, so it does not say where the results lie.
    damage = [text.replace(f"{results / run_paths.RUNS}/", "") for text in dict.fromkeys(warnings)]
    write_page(_page(runs, shifts, lines, damage, selection, output.parent), output)
    return output


def _page(
    runs: list[ListedRun], shifts: list[Shift], lines: list[Line], damage: list[str], selection: Selection, folder: Path
) -> Page:
    outcomes, figures = [outcome(run, folder) for run in runs], Figures(lines, runs)
    sections: dict[str, Sequence[Block]] = {
        "Steps": steps(shifts, figures.links),
        "Figures": figures.blocks,
        "Failed runs": failed_runs(outcomes),
        "Damage": [Table([""], [[text] for text in damage])] if damage else [],
        "Runs": every_run(outcomes),
    }
    opening = attention.headlines(outcomes, shifts, lines, figures.links)
    if damage:
        text = "Some stored files are damaged or are copies. What rests on them is left out."
        opening.append(Paragraph(text, "headline", "warn", [Link("Damage", "#damage")]))
    shown = [Section(title, blocks) for title, blocks in sections.items() if blocks]
    title = "Selected runs" if str(selection) else "All runs"
    return Page(title, None, _facts(runs, selection), opening, attention.tiles(outcomes, shifts), shown)


def _facts(runs: list[ListedRun], selection: Selection) -> list[str]:
    size = f"{counted(len(runs), 'run')} of {counted(len({run.campaign for run in runs}), 'campaign')}"
    span = " to ".join(dict.fromkeys(filter(None, (moment(run.started_at) for run in (runs[-1], runs[0])))))
    return list(filter(None, [size, span, str(selection)]))
