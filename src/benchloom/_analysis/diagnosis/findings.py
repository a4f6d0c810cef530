"""What a diagnosis says about one node, device or link."""

from collections.abc import Sequence
from typing import NamedTuple

from benchloom._analysis.document import Cell
from benchloom._analysis.words import case_name
from benchloom._core.tables import Table
from benchloom._core.units import quantity

DEFECTIVE, WARNING = "defective", "warning"
COLUMNS = ("verdict", "node", "device", "check", "value", "fleet", "detail", "uuid")
_OTHER_COLUMNS = 58  # The width of a finding's verdict, device and figures, and of the gaps.


class Finding(NamedTuple):
    verdict: str  # Defective, a warning, or not judged.
    node: str | None
    device: str | None
    check: str | None
    detail: str
    value: float | None = None
    fleet: float | None = None
    unit: str | None = None
    uuid: str | None = None  # Of the GPU.


def as_table(findings: Sequence[Finding], *, with_uuids: bool = False) -> Table:
    """A page shows a UUID under its device. Elsewhere it takes a column, for which a terminal has no room."""
    rows = [(*_cells(each), each.uuid if with_uuids else None) for each in findings]
    # Three columns share what the others leave. A node's name that was cut in two could read as another's.
    width = _OTHER_COLUMNS + 3 * max(len(each.node or "") for each in findings)
    return Table(COLUMNS, rows, right=(4, 5), compact=True, width=width).without_empty_columns()


def _cells(finding: Finding) -> tuple[Cell | str | None, ...]:
    metric = (finding.check or "").rpartition(" ")[2]
    return (
        Cell(finding.verdict, "bad" if finding.verdict == DEFECTIVE else "warn"),
        finding.node,
        Cell(finding.device or "", note=finding.uuid or ""),
        finding.check,
        *(quantity(figure, finding.unit, metric) for figure in (finding.value, finding.fleet)),
        finding.detail,
    )


def check_name(step: str | None, params: str | None, *more: str | None) -> str:
    return " ".join(filter(None, [f"{step}[{axes}]" if (axes := case_name(params)) else step, *more]))
