"""How full the packs are, beside what the same samples would take otherwise."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Cell, Mark, Paragraph, Section, left_out
from benchloom._analysis.sorting import in_order
from benchloom._analysis.words import case_name, joined
from benchloom._core.tables import Table
from benchloom._core.units import counted, quantity
from benchloom._store.typed import fetch

_MOST_CASES = 50
_ABOUT = (
    "Packing puts several samples in one row of fixed length, so that less work goes to padding. "
    "A bar is the number of rows needed: its dark part is real tokens, and the rest is empty."
)
_CASES = """
    select *, round(packs / (1 - saving_over_greedy))::bigint as greedy_packs
    from pack_summary join _steps using (run_id, step)
    where packs > 0 and samples_packed > 0 and fill is not null
"""


class _Packs(NamedTuple):
    place: int
    step: str
    params: str
    samples_in: int | None
    samples_packed: int
    samples_dropped: int | None
    samples_cut: int | None
    tokens: int | None
    packs: int
    greedy_packs: int | None
    lower_bound: int | None
    fill: float


def packing(connection: DuckDBPyConnection) -> list[Block]:
    cases = sorted(fetch(connection, _Packs, _CASES), key=lambda each: in_order(each.place, each.params))
    cut = left_out(_MOST_CASES, len(cases), 'sql "from pack_summary"')
    return [Paragraph(_ABOUT, "aside"), *map(_section, cases[:_MOST_CASES]), *cut] if cases else []


def _section(case: _Packs) -> Section:
    samples = counted(case.samples_in or case.samples_packed, "sample")
    lost = f"{case.samples_dropped or 0:,} dropped and {case.samples_cut or 0:,} cut of {samples}"
    facts = joined(f"{quantity(case.fill, metric='fill')} full", counted(case.tokens or 0, "token"), lost)
    counts = {
        "One sample in each row": case.samples_packed,
        "Packed in arrival order": case.greedy_packs,
        "This packing": case.packs,
        "No packing can take fewer than": case.lower_bound,
    }
    tokens = Mark("bar", 0, case.fill * case.packs / case.samples_packed)
    rows = [
        (name, Cell(counted(count, "row"), marks=[Mark("pale", 0, count / case.samples_packed), tokens]))
        for name, count in counts.items()
        if count
    ]
    return Section(joined(case.step, case_name(case.params)), [Paragraph(facts, "aside"), Table(["", ""], rows, (1,))])
