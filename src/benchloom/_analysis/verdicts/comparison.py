"""The outcome of comparing, and its wording for people."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from benchloom._analysis.document import Block, Paragraph, Section, left_out
from benchloom._analysis.markdown import markdown
from benchloom._analysis.sorting import in_order
from benchloom._analysis.verdicts.cases import CUT_SHORT
from benchloom._analysis.verdicts.environment import Difference
from benchloom._analysis.verdicts.rows import Lost, VerdictRow, case_of
from benchloom._analysis.verdicts.table import verdict_table
from benchloom._core.tables import Table

# A pull request's comment holds 65,536 characters, so each table is cut to its share.
_TABLE_CHARACTERS = 12_000
_FOLDED = ("The same", "What differs")
ORDER = ("slower", "worse", "faster", "better", "changed", "inconclusive", "incomparable", "no verdict", "same")


class Conclusion(StrEnum):
    """What a headline opens with."""

    SLOWER = "Slower"
    NOT_COMPARED = "Could not compare"
    UNSURE = "Could not tell"
    UNCHANGED = "No change beyond the margin"


@dataclass(frozen=True)
class Comparison:
    run_id: str
    baseline_run_id: str | None  # None within a run.
    margin: float
    rows: list[VerdictRow]
    lost: list[Lost]
    differences: list[Difference]
    status: str  # The run's.
    baseline_status: str | None = None
    against: str | None = None  # The baseline's revision, in a run with `--against`.
    unmatched: Sequence[Lost] = ()  # What the baseline has no figure for.
    run_once: Collection[str] = ()  # Steps that only prepare data, and so need no repeats.
    unexercised: Sequence[str] = ()  # Sentences on the revisions that loaded none of the changed files.
    causes: Sequence[Block] = ()  # What profiles say of its slowdowns.

    @property
    def is_gate(self) -> bool:
        """Whether both sides are expected to be alike, as two runs or two revisions are.

        The cases of a matrix are not.
        """
        return bool(self.baseline_run_id or self.against)

    @property
    def running(self) -> list[str]:
        """The ids of the runs that have not ended, and so may lack cases and repeats."""
        statuses = {self.run_id: self.status, self.baseline_run_id: self.baseline_status}
        return [run for run, status in statuses.items() if run and status == "running"]

    @property
    def regressed(self) -> bool:
        """Whether a check should fail: on a slowdown, on a run that did not finish, or if nothing could be compared."""
        return bool(self._slowdowns() or self._faults())

    def passes(self, *, strict: bool) -> bool:
        return self.conclusion == Conclusion.UNCHANGED if strict else not self.regressed

    @property
    def baseline_name(self) -> str:
        if self.against:
            return f"revision {self.against}"
        return f"run {self.baseline_run_id}" if self.baseline_run_id else "each step's baseline"

    @property
    def conclusion(self) -> Conclusion:
        return self._findings()[0]

    @property
    def headline(self) -> str:
        conclusion, reasons = self._findings()
        if reasons:
            lead = f"{conclusion}: {'; '.join(reasons)}."
        else:
            gains = ", except for the better" if any(row.verdict == "faster" for row in self._figures()) else ""
            lead = f"{conclusion} of {100 * self.margin:g}%{gains}."
        return " ".join(filter(None, [lead, self.tally, *self.unexercised]))

    @property
    def tally(self) -> str:
        words = Counter(row.word for row in self._figures())
        counts = ", ".join(f"{words[word]} {word.replace('no ', 'with no ')}" for word in ORDER if words[word])
        return counts and f"Figures: {counts}."

    def sections(self, most_rows: int | None = None) -> list[Section]:
        """A table in each, with the worst news first. Those that need no attention are folded away."""
        same = [row for row in self.worst_first() if row.verdict == "same"]
        others = [row for row in self.worst_first() if row.verdict != "same"]
        lost = [(each.step, each.case, each.worded) for each in (*self.lost, *self.unmatched)]
        changed = list(dict.fromkeys((row.step, case_of(row), row.changes) for row in others if row.changes))
        tables = {
            "Failed or missing": Table(["step", "case", "reason"], lost),
            "Verdicts": verdict_table(others, self.margin),
            "Why cases are incomparable": Table(["step", "case", "change"], changed).without_empty_columns(),
            f"The same within {100 * self.margin:g}%": verdict_table(same, self.margin),
            "What differs between the environments": Table(["what", "baseline", "run"], self.differences),
        }
        return [_section(title, table, most_rows) for title, table in tables.items() if table.rows]

    def worst_first(self) -> list[VerdictRow]:
        """Return the figures that are no by-products, with the worst news first."""
        rows = sorted(self._figures(), key=lambda row: in_order(row.step, row.params, row.node, row.device, row.series))
        return sorted(rows, key=lambda row: (not row.regression, ORDER.index(row.word)))

    def markdown(self) -> str:
        """The comparison as a pull request's comment."""
        opening = Paragraph(self.headline, "headline"), Paragraph(f"Run {self.run_id} against {self.baseline_name}.")
        shown, folded = ([each for each in self.sections() if each.is_folded == which] for which in (False, True))
        return markdown([*opening, *shown, *self.causes, *folded], _TABLE_CHARACTERS)

    def _figures(self) -> list[VerdictRow]:
        return [row for row in self.rows if not row.by_product]

    def _findings(self) -> tuple[Conclusion, list[str]]:
        """The gravest conclusion that holds, with its reasons."""
        gaps = self._faults() + self._gaps()
        if slowdowns := self._slowdowns():
            return Conclusion.SLOWER, slowdowns + gaps
        if gaps:
            return Conclusion.NOT_COMPARED, gaps
        doubts = self._doubts()
        return Conclusion.UNSURE if doubts else Conclusion.UNCHANGED, doubts

    def _slowdowns(self) -> list[str]:
        count = sum(row.regression for row in self.rows)
        noun = "regression(s)" if self.is_gate else "figure(s) surely behind their baseline"
        return _found({f"{count} {noun}": count})

    def _faults(self) -> list[str]:
        """The reasons that fail a check even without `--strict`."""
        lost, benchmarks = _count_cases_and_benchmarks(self.lost)
        return _found(
            {
                f"{lost} case(s) failed or missing": lost,
                f"{benchmarks} benchmark(s) ran only on the baseline": benchmarks,
                f"the run ended as {self.status}": self.status in CUT_SHORT and self._expects_rows(),
                "the run is still running": self.status == "running" and self.is_gate,
                "the baseline is still running": self.baseline_status == "running",
                "nothing could be compared": self._expects_rows() and not self.rows,
            }
        )

    def _gaps(self) -> list[str]:
        changed = _count_cases([row for row in self._figures() if row.changes and row.better])
        unmatched, benchmarks = _count_cases_and_benchmarks(self.unmatched)
        return _found(
            {
                f"the model, data or settings of {changed} case(s) changed": changed,
                f"the baseline of {unmatched} case(s) failed": unmatched,
                f"{benchmarks} benchmark(s) did not run on both sides": benchmarks,
                "no case has a baseline": not (self._expects_rows() or self.lost or self.unmatched),
            }
        )

    def _doubts(self) -> list[str]:
        unsettled = [row for row in self.rows if row.is_unsettled and (row.verdict or row.step not in self.run_once)]
        of_machine = [row for row in unsettled if row.machine_explains]
        unsettled = [row for row in unsettled if not row.machine_explains]
        needed = max((row.repeats_needed or 0 for row in unsettled), default=0)
        advice = f", about {needed:,}" if needed else ""
        return _found(
            {
                f"the machine's own speed changed, which may explain {len(of_machine)} figure(s)": of_machine,
                f"{len(unsettled)} figure(s) need more repeats{advice}": unsettled,
                "no figure has a verdict": not unsettled and not any(row.verdict for row in self._figures()),
            }
        )

    def _expects_rows(self) -> bool:
        return self.is_gate or bool(self.rows)


def _section(title: str, table: Table, most_rows: int | None) -> Section:
    shown, is_folded = replace(table, rows=table.rows[:most_rows]), title.startswith(_FOLDED)
    blocks: list[Block] = [shown, *left_out(len(shown.rows), len(table.rows), "compare")]
    return Section(f"{title} ({len(table.rows)})" if is_folded else title, blocks, is_folded)


def _found(reasons: Mapping[str, object]) -> list[str]:
    return [reason for reason, holds in reasons.items() if holds]


def _count_cases(rows: Sequence[VerdictRow | Lost]) -> int:
    return len({row.case_key for row in rows})


def _count_cases_and_benchmarks(rows: Sequence[Lost]) -> tuple[int, int]:
    benchmarks = {(row.step, row.benchmark) for row in rows if row.benchmark}
    return _count_cases([row for row in rows if not row.benchmark]), len(benchmarks)
