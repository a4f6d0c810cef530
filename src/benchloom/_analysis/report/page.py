"""Puts the sections together as one HTML file."""

import os
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from benchloom._analysis.expectations import expectations
from benchloom._analysis.report import charts, fleet, trouble, words
from benchloom._analysis.report.bandwidth import bandwidth
from benchloom._analysis.report.environment import environment
from benchloom._analysis.report.history import history
from benchloom._analysis.report.iterations import iterations
from benchloom._analysis.report.overview import overview
from benchloom._analysis.report.packing import packing
from benchloom._analysis.report.reading import reading
from benchloom._analysis.report.results import results
from benchloom._analysis.report.serving import serving
from benchloom._analysis.report.verdicts import verdicts
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._core.errors import InputError
from benchloom._core.tables import printable
from benchloom._store import run_paths
from benchloom._store.files import write_text


def prepare() -> None:
    """Do the part of the work that is the same for every page."""
    for name in _templates().list_templates(extensions=["html"]):
        _templates().get_template(name)
    charts.library()


def write_report(run: Path, *, comparisons: Comparisons | None = None, output: Path | None = None) -> Path:
    """Write the page of the run in this folder, and return its path."""
    run, output = (Path(os.path.normpath(path.absolute())) for path in (run, output or run / run_paths.REPORT))
    if os.path.isdir(output):
        raise InputError(f"{output} is a folder. Give --output the name of a file, such as {output / 'report.html'}.")
    text = _templates().get_template("page.html").render(_sections(run, comparisons or Comparisons(run), output.parent))
    try:
        write_text(output, text)
    except OSError as error:
        raise InputError(f"Cannot write the report to {output}: {error.strerror}. Give another --output.") from None
    return output


def _sections(run: Path, comparisons: Comparisons, page_folder: Path) -> dict[str, Any]:
    with reading(run) as connection:
        facts = overview(connection)
        judged = verdicts(run, comparisons, facts.has_baselines)
        return {
            "run": facts,
            "campaign_link": trouble.link(run, run_paths.CAMPAIGN, page_folder),
            "failures": trouble.failures(connection, run, page_folder),
            "expectations": expectations(connection),
            "flags": trouble.flags(connection),
            "not_finite": trouble.not_finite(connection),
            "results": results(connection),
            "iterations": iterations(connection, None if judged.problem else comparisons.baseline),
            "serving": serving(connection),
            "packing": packing(connection),
            "bandwidth": bandwidth(connection),
            "heat_maps": fleet.heat_maps(connection),
            "findings": fleet.findings(connection, run) if facts.is_fleet else [],
            "environment": environment(connection),
            "history": history(run, facts),
            "verdicts": judged,
        }


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("benchloom._analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    folder = resources.files("benchloom._analysis.report.templates")
    style, script = (Markup((folder / name).read_text("utf-8")) for name in ("page.css", "charts.js"))
    templates.globals |= {"style": style, "script": script, "words": words, "charts": charts}
    return templates


def _shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value
