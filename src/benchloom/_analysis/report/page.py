"""A run's report: its answer first, and then all that stands behind it."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from benchloom._analysis.document import Block, Page, Paragraph, Section
from benchloom._analysis.expectations import as_table
from benchloom._analysis.report import fleet, overview, trouble, verdicts
from benchloom._analysis.report.bandwidth import bandwidth
from benchloom._analysis.report.environment import environment
from benchloom._analysis.report.history import history
from benchloom._analysis.report.html import page_file, write_page
from benchloom._analysis.report.iterations import iterations
from benchloom._analysis.report.learning import learning
from benchloom._analysis.report.packing import packing
from benchloom._analysis.report.profiles import profiles
from benchloom._analysis.report.results import results
from benchloom._analysis.report.serving import serving
from benchloom._analysis.stored import reading
from benchloom._analysis.summary import Answer, summarise
from benchloom._analysis.time_to_loss import has_held_out_losses
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._core.tables import Table
from benchloom._store import run_paths

_TERMS = {
    "Step": "One benchmark of the campaign, such as training a model.",
    "Case": "A step with one choice of the settings that it varies.",
    "Trial": "One repeat of a case, in fresh processes.",
    "Iteration": "One timed piece of a trial's work. With several processes, the slowest gives its time.",
    "Series": "One of several things that a trial times, such as a message size.",
    "Warm-up": "The first iterations, which fill caches and compile. They count towards no figure.",
    "95% interval": "The range that holds the true mean in 95 of 100 runs. More repeats narrow it.",
    "95% sequential interval": "The wider one of repeats: auto. It holds after all repeats at once in 95 of 100 runs.",
    "Baseline": "The case or the earlier run that something is compared with.",
    "k, M, G, T": "Powers of 1,000. KiB, MiB and GiB are powers of 1,024.",
}


def write_report(
    run: Path, *, comparisons: Comparisons | None = None, output: Path | None = None, answer: Answer | None = None
) -> Path:
    """Write the page of the run in this folder, and return its path. Give the `answer` if it is already worked out."""
    run = Path(os.path.normpath(run.absolute()))
    output, comparisons = page_file(output or run / run_paths.REPORT), comparisons or Comparisons(run)
    write_page(_page(run, answer or summarise(run, comparisons), comparisons, output.parent), output)
    return output


def _page(run: Path, answer: Answer, comparisons: Comparisons, page_folder: Path) -> Page:
    link, facts = partial(link_to, run, page_folder), answer.run
    with reading(run) as connection:
        compared, gone = verdicts.readable(run, comparisons, has_baselines=facts.has_baselines)
        findings = fleet.findings(connection, run) if facts.is_fleet else []
        sections: dict[str, Sequence[Block]] = {
            "Answers": [Section(step.title, [Paragraph(step.result), *step.caveats]) for step in answer.steps],
            "Profiles": profiles(comparisons.explanation, compared),
            "Node findings": list(fleet.findings_table(findings, facts.run_id)),
            "Expectations": [as_table(answer.expectations, trouble.MOST_ROWS)] if answer.expectations else [],
            "Results": results(connection, answer),
            "Held-out loss": learning(connection) if has_held_out_losses(connection) else [],
            "Verdicts": list(verdicts.sections(compared)),
            "Failures": trouble.failures(answer.attempts, link),
            "Not finite": trouble.not_finite(connection),
            "Serving": [*serving(connection), *answer.server_tables] if facts.has_servers else [],
            "Iterations": iterations(connection, None if gone else comparisons.baseline),
            "Packing": packing(connection),
            "Bandwidth": bandwidth(connection),
            "Heat map": fleet.heat_maps(answer.leads),
            "History": history(run, facts),
            "Environment": environment(connection, link(run_paths.CAMPAIGN)),
            "Terms": [Table(["", ""], list(_TERMS.items()))],
        }
    shown = [Section(title, blocks) for title, blocks in sections.items() if blocks]
    return overview.page(answer, [*overview.checks(run, answer, compared), *gone], findings, shown)


def link_to(run: Path, page_folder: Path, name: str | None) -> str | None:
    """The way from the page to a file of the run, if it is one."""
    path = os.path.normpath(run / (name or ""))
    if not (Path(path).is_relative_to(run) and os.path.isfile(path)):
        return None
    return quote(os.fsencode(os.path.relpath(path, page_folder)))
