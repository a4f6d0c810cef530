"""What a diagnosis says about one node, device or link."""

import json
from typing import NamedTuple

from benchloom._campaign.cases import describe_params
from benchloom._core.units import quantity

DEFECTIVE, WARNING = "defective", "warning"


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

    def worded(self, figure: float | None) -> str:
        """Word its `value` or its `fleet`. The check ends in the metric's name."""
        return quantity(figure, self.unit, (self.check or "").rpartition(" ")[2])


def check_name(step: str | None, params: str | None, *more: str | None) -> str:
    axes = describe_params(json.loads(params or "{}"))
    return " ".join(filter(None, [f"{step}[{axes}]" if axes else step, *more]))
