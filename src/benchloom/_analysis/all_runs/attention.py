"""What the page opens with: the campaigns whose latest run did not pass, and recent steps for the worse."""

from collections.abc import Iterator, Mapping

from benchloom._analysis.all_runs.rows import RECENT_DAYS, Line, Shift
from benchloom._analysis.all_runs.runs import Outcome, run_link
from benchloom._analysis.all_runs.steps import commits, doubt, levels
from benchloom._analysis.document import Cell, Link, Paragraph, Tone
from benchloom._analysis.sorting import grouped
from benchloom._analysis.words import joined, moment, shortened, some
from benchloom._core.units import counted

_MOST_HEADLINES = 6


def headlines(
    outcomes: list[Outcome], shifts: list[Shift], lines: list[Line], charts: Mapping[int, str]
) -> list[Paragraph]:
    latest = [each for each in outcomes if each.run.is_last_watched]
    worse = [each for each in shifts if each.is_worse and each.holds and each.is_watched]
    found = [_did_not_pass(each) for each in latest if each.status.tone != "good"]
    found += [_got_worse(together, charts) for together in grouped(worse, lambda each: each.run_id)]
    found.sort(key=lambda each: each.tone != "bad")
    if more := found[_MOST_HEADLINES:]:
        found[_MOST_HEADLINES:] = [Paragraph(f"The tables below have {len(more):,} more.", "headline", more[0].tone)]
    found += _too_early(lines)
    return found or [_all_is_well(latest, shifts)]


def _did_not_pass(outcome: Outcome) -> Paragraph:
    run, status = outcome.run, outcome.status
    text = f"{run.campaign}: the status of its latest run is “{status}”. {shortened(outcome.lead, 300)}"
    return Paragraph(text, "headline", status.tone or "plain", [run_link(run.run_id, moment(run.started_at))])


def _got_worse(shifts: list[Shift], charts: Mapping[int, str]) -> Paragraph:
    """These are of one run, and the first is the largest."""
    first = shifts[0]
    figure = joined(first.step, first.name, first.figure)
    what = f"{len(shifts):,} figures got worse, most of all {figure}" if shifts[1:] else f"{figure} got worse"
    size = ", ".join(filter(None, [levels(first), doubt(first)]))
    text = f"{joined(first.campaign, first.source)}: {what} ({size}). Commits: {commits(first)}."
    links = [run_link(first.run_id, moment(first.started_at)), Link("Chart", charts.get(first.line))]
    return Paragraph(text, "headline", "bad", [link for link in links if link.target])


def _too_early(lines: list[Line]) -> Iterator[Paragraph]:
    if young := [each for each in lines if each.is_current and not each.is_judged]:
        campaigns = some((each.campaign for each in young), 3)
        text = f"Could not tell yet whether {counted(len(young), 'figure')} of {campaigns} stepped."
        yield Paragraph(f"{text} That takes more runs on the same branch and hardware.", "headline", "warn")


def _all_is_well(latest: list[Outcome], shifts: list[Shift]) -> Paragraph:
    if not latest:
        return Paragraph("These runs compare revisions or have not ended, so no figure is followed.", "headline")
    text = (
        f"In the {RECENT_DAYS} days up to the newest run, each campaign's latest run passed, "
        "and no step for the worse remains."
    )
    if others := sum(bool(each.is_worse and each.holds) for each in shifts):
        remain = f"Earlier, or on other branches, {counted(others, 'step')} for the worse lasted."
        return Paragraph(f"{text} {remain}", "headline", links=[Link("Steps", "#steps")])
    return Paragraph(text, "headline", "good")


def tiles(outcomes: list[Outcome], shifts: list[Shift]) -> list[Cell]:
    counts: list[tuple[int, Tone, str]] = [
        (sum(each.has_failed for each in outcomes), "bad", "failed run{}"),
        (sum(each.is_worse is True for each in shifts), "bad", "step{} for the worse"),
        (sum(each.is_worse is False for each in shifts), "good", "step{} for the better"),
    ]
    return [Cell(f"{count:,}", tone, what.format("s" * (count > 1))) for count, tone, what in counts if count]
