"""Words what the profiles say, for every renderer."""

import math
import re
from collections.abc import Iterator, Sequence

from benchloom._analysis.document import Block, Cell, Paragraph, Section, Tone
from benchloom._analysis.profiles.cases import describe
from benchloom._analysis.profiles.rows import ExplainedPair, ProfileRow, Totals
from benchloom._core.tables import Table
from benchloom._core.units import counted, interval, number, quantity

_NAME_CHARACTERS = 48  # A kernel's name can have thousands.
_FILE_CHARACTERS = 30
_DETAILED_ROWS = 3
_NOTABLE_SLOWING = 1.3
_TONES: dict[str | None, Tone] = {
    **dict.fromkeys(("new", "called more often", "slower"), "bad"),
    **dict.fromkeys(("gone", "called less often", "faster"), "good"),
    **dict.fromkeys(("inconclusive", "other calls"), "warn"),
}


def pair_section(explained: ExplainedPair, most: int | None, more: str) -> Section:
    """With the first `most` findings of each clock, or with every row. `more` is the command that prints them all."""
    clocks = dict.fromkeys(row.clock for row in explained.rows)
    found = explained.rows if most is None else explained.findings
    rows = [row for clock in clocks for row in [each for each in found if each.clock == clock][:most]]
    blocks: list[Block] = [Paragraph(summary(explained))]
    if rows:
        blocks.append(_table(rows, explained.totals, has_clocks=len(clocks) > 1))
        blocks += [Paragraph(text, "note") for row in rows[:_DETAILED_ROWS] if (text := _detail(row))]
    if len(rows) < len(found):
        blocks.append(Paragraph(f"For {counted(len(found) - len(rows), 'more row')}, run {more}.", "note"))
    return Section(title(explained), [*blocks, *(Paragraph(text, "caveat") for text in caveats(explained))])


def title(explained: ExplainedPair) -> str:
    case, baseline = explained.pair
    if not baseline:
        return f"Where the time of {case.label} goes"
    differing = {axis: value for axis, value in baseline.params.items() if case.params.get(axis) != value}
    against = describe(differing) if baseline.step == case.step else baseline.label
    return f"What changed in {case.label}" + (f", against {against}" if against else "")


def summary(explained: ExplainedPair) -> str:
    totals = explained.totals
    if not explained.pair.baseline:
        timed = f"An iteration takes {_time(totals.timed_seconds)} on average. " if totals.timed_seconds else ""
        timed += f"The device is busy for {_time(totals.device_seconds)}. " if totals.device_seconds else ""
        return f"{timed}The rows are from {counted(totals.repeats, 'profile')}."
    return " ".join(filter(None, [_timed(totals), _explained(explained), _evidence(explained)]))


def caveats(explained: ExplainedPair) -> Iterator[str]:
    totals = explained.totals
    if totals.baseline_repeats and not _has_interval(totals):
        yield "With one profile on a side there is no interval, so any of these differences may be noise."
    if (slowing := (totals.host_seconds or 0) / (totals.timed_seconds or math.inf)) >= _NOTABLE_SLOWING:
        yield f"The profiled iterations were {slowing:.1f} times as long as the timed ones, so host times are too high."
    if totals.common_factor:
        yield (
            f"Most rows changed by one factor, {totals.common_factor:.2f}, as they do on another machine or with "
            "another amount of work. Those are marked 'like the rest'."
        )
    if totals.baseline_repeats and any(row.clock != totals.leading_clock for row in explained.findings):
        yield f"Host and device work at the same time, so only the {totals.leading_clock}'s rows have a share."


def _timed(totals: Totals) -> str:
    times = {
        "The mean iteration": (totals.timed_baseline_seconds, totals.timed_seconds),
        "Its time on the device": (totals.device_baseline_seconds, totals.device_seconds),
    }
    known = (
        (what, before, after) for what, (before, after) in times.items() if before is not None and after is not None
    )
    return " ".join(f"{what} went from {_time(before)} to {_time(after)}." for what, before, after in known)


def _explained(explained: ExplainedPair) -> str:
    totals, rest = explained.totals, explained.totals.unexplained_share
    if all(row.change == "inconclusive" for row in explained.findings):
        if explained.findings:
            return "No row changed beyond its noise, so these are only the likeliest causes. More pairs would tell."
        if totals.is_timed_sure:
            return "Could not tell why: no row changed beyond its noise, so all of the difference is unexplained."
        return "No row changed beyond its noise." if _has_interval(totals) else "No row changed by 1% of the whole."
    if rest is None:
        return ""
    difference = "the device's difference" if totals.is_of_device else "the difference"
    return f"Of {difference}, {max(rest, 0):z.0%} is unexplained."


def _evidence(explained: ExplainedPair) -> str:
    totals = explained.totals
    if not _has_interval(totals):
        return ""
    profiles = "profiled pairs" if totals.is_paired else f"profiles against {totals.baseline_repeats}"
    return f"The intervals are from {totals.repeats} {profiles}, corrected for {counted(len(explained.rows), 'row')}."


def _has_interval(totals: Totals) -> bool:
    return totals.repeats > 1 and totals.baseline_repeats != 1


def _table(rows: Sequence[ProfileRow], totals: Totals, *, has_clocks: bool) -> Table:
    cells = [_cells(row, totals, has_clocks=has_clocks) for row in rows]
    columns = list(cells[0])
    right = range(columns.index("change") + 1, len(columns))
    table = Table(columns, [list(each.values()) for each in cells], right, compact=True, name_columns=1)
    return table.without_empty_columns()


def _cells(row: ProfileRow, totals: Totals, *, has_clocks: bool) -> dict[str, str | Cell]:
    is_compared = bool(totals.baseline_repeats)
    return {
        "name": _short(row.name) + (f" ({place(_short_file(row.file), row.line)})" if row.file else ""),
        "on": row.clock if has_clocks else "",
        "change": Cell(row.change or "", _TONES.get(row.change, "plain")) if row.change else "",
        "calls": "" if is_compared or row.calls is None else number(row.calls),
        "baseline": _time(row.baseline_seconds),
        "time": _time(row.seconds),
        "difference": signed_time(row.difference) if is_compared else "",
        "95% interval": _interval(row, is_compared=is_compared),
        "share": "" if row.share is None else f"{row.share:z.0%}",
    }


def _interval(row: ProfileRow, *, is_compared: bool) -> str:
    if row.ci_low is None or row.ci_high is None:
        return ""
    if is_compared:
        return f"{signed_time(row.ci_low)} to {signed_time(row.ci_high)}"
    return interval(row.seconds, row.ci_low, row.ci_high, "s")


def _detail(row: ProfileRow) -> str:
    facts = []
    if row.calls and row.baseline_calls and row.calls != row.baseline_calls:
        facts.append(f"{number(row.calls)} calls an iteration, against {number(row.baseline_calls)}")
    if row.removed and _some(row.added) == _some(row.removed):
        facts.append(f"runs another variant of {_some(row.added)}")
    elif row.removed:
        successors = "" if row.added == [row.name] else f"runs {_some(row.added)} "
        facts.append(f"{successors}in place of {_some(row.removed)}")
    elif row.callees:
        facts.append(f"mostly in {' > '.join(map(_short, row.callees))}")
    if row.callers:
        facts.append(f"called from {' > '.join(map(_short, row.callers))}")
    return f"{_short(row.name)}: {'; '.join(facts)}." if facts else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(_short, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")


def _short(name: str) -> str:
    name = re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", name)
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 1]}…"


def _short_file(file: str) -> str:
    return file if len(file) <= _FILE_CHARACTERS else f"…/{file.rpartition('/')[2]}" if "/" in file else file


def place(file: str | None, line: int | None) -> str:
    return f"{file}:{line}" if file and line else file or ""


def signed_time(seconds: float) -> str:
    return f"{'+' if seconds > 0 else ''}{_time(seconds)}"


def _time(seconds: float | None) -> str:
    return "0" if seconds == 0 else quantity(seconds, "s")
