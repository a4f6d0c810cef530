"""Nodes against their peers: what `benchloom diagnose` finds, and a heat map."""

from collections.abc import Iterator
from pathlib import Path

from duckdb import DuckDBPyConnection

from benchloom._analysis.diagnosis.findings import Finding, as_table
from benchloom._analysis.diagnosis.of_run import run_findings
from benchloom._analysis.document import Block, Cell, Paragraph, Section, left_out
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Lead
from benchloom._analysis.words import joined, metric_name
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._store.typed import fetch_column

_MOST_NODES, _FINDINGS_IN_SIGHT, _MOST_FINDINGS = 100, 3, 30
_MOST_PLACES, _PLACES_IN_SIGHT, _MOST_CHECKS = 1000, 32, 36
_DARKEST = 0.2  # The lead or lag that gets the full colour.
_ABOUT = (
    "A cell says how far one figure is from the median of its peers, which have the same hardware. Red and minus are "
    "worse, and blue and plus are better, whichever way the metric points. The rows and columns that lag most come "
    "first. A cell is blank where there is no figure, or no peer."
)
_UNPLACED = "select step from _cases group by step having count(node) = 0"


def findings(connection: DuckDBPyConnection, run: Path) -> list[Finding]:
    """The defective first. A step that ran on any one node says nothing about that node, and is left out."""
    unplaced = fetch_column(connection, str, _UNPLACED)
    try:
        found = [each for each in run_findings(run) if (each.check or "").partition("[")[0] not in unplaced]
    except InputError:  # There is nothing to compare.
        return []
    return sorted(dict.fromkeys(found), key=lambda each: in_order(each.verdict, each.node))


def findings_table(found: list[Finding], run_id: str) -> Iterator[Block]:
    """Each node's first findings are in sight, and its others are folded away."""
    nodes = grouped(found, lambda each: (each.verdict, each.node))[:_MOST_NODES]
    first = [each for own in nodes for each in own[:_FINDINGS_IN_SIGHT]]
    more = [each for own in nodes for each in own[_FINDINGS_IN_SIGHT:_MOST_FINDINGS]]
    if first:
        yield Paragraph("Each node, GPU and link is compared with the others of the same hardware.", "aside")
        yield as_table(first)
    if more:
        yield Section(f"More findings on the same nodes ({len(more):,})", [as_table(more)], is_folded=True)
    yield from left_out(len(first) + len(more), len(found), f"diagnose {run_id}")


def heat_maps(leads: list[Lead]) -> list[Block]:
    sections = [Section(_what_is_placed(own[0]), list(_heat_map(own))) for own in grouped(leads, _what_is_placed)]
    return [Paragraph(_ABOUT, "aside"), *sections] if sections else []


def _what_is_placed(lead: Lead) -> str:
    return "Devices" if lead.device else "Pairs of nodes" if lead.nodes[1:] else "Nodes"


def _check(lead: Lead) -> str:
    return joined(lead.step, lead.case, lead.series, metric_name(lead.metric))


def _heat_map(leads: list[Lead]) -> Iterator[Block]:
    leads = sorted(leads, key=lambda each: in_order(each.lead, each.place))
    places, checks = grouped(leads, lambda each: each.place), list(dict.fromkeys(map(_check, leads)))
    headings = checks[:_MOST_CHECKS]
    rows = [_row(own, headings) for own in places[:_MOST_PLACES]]
    right = range(1, len(headings) + 1)
    yield Table(["", *headings], rows[:_PLACES_IN_SIGHT], right)
    if others := rows[_PLACES_IN_SIGHT:]:
        yield Section(f"The next {len(others):,}", [Table(["", *headings], others, right)], is_folded=True)
    if len(rows) < len(places):
        yield Paragraph(f"Shows the {len(rows):,} furthest behind of {len(places):,}.", "note")
    if len(headings) < len(checks):
        yield Paragraph(f"Shows the {len(headings)} of {len(checks):,} metrics where one lags most.", "note")


def _row(leads: list[Lead], headings: list[str]) -> list[str | Cell]:
    cells = {
        _check(each): Cell(f"{each.lead:+z.1%}", note=each.worded, shade=max(-1, min(each.lead / _DARKEST, 1)))
        for each in leads
    }
    return [leads[0].place, *(cells.get(heading, "") for heading in headings)]
