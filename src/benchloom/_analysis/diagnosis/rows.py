"""The rows that a run is diagnosed by, each with its words."""

from collections.abc import Iterator
from typing import NamedTuple

from benchloom._analysis.diagnosis.findings import DEFECTIVE, WARNING, Finding, check_name
from benchloom._analysis.diagnosis.outliers import Reading
from benchloom._analysis.expectations import NOT_JUDGED
from benchloom._analysis.flags import FLAGS
from benchloom._core.peaks import USUAL_BEST_SHARE, best_share

_FAR_BELOW_THE_BEST = 5 / 8  # For most GPUs, this is half of the peak.
_DEFECT_FLAGS = ("throttled", "ecc-errors", "non-finite")
_WARNING_FLAGS = ("started-apart", "shared-gpu", "drifted", "forced-kill", "missing-links", "small-arrays")
_EXCUSES = {
    "crowded": "the node's other GPUs were copying too. Set parallel: false",
    "remote memory": "it could not use the memory next to the GPU",
    "shared cpu": "it shares its host's CPU",
}
_GAPS = {
    "missing": (DEFECTIVE, "missing, though {} like it have it"),
    "fewer gpus": (DEFECTIVE, "it has fewer than most nodes with {}"),
    "lost gpus": (DEFECTIVE, "it has {}, but offered none. Check its driver"),
    "left out": (WARNING, "{}"),
    "unwatched": (WARNING, "no telemetry from {}, so these checks were skipped: {}"),
    "unmeasured": (NOT_JUDGED, "nothing was measured on {}"),
}


class PeerReading(NamedTuple):
    step: str
    params: str
    figure: str
    node: str
    device: str | None
    model: str
    better: str
    value: float
    noise: float
    unit: str | None
    excuse: str | None
    most_excused: float

    def reading(self) -> Reading:
        family = check_name(self.step, self.params)
        where = self.node, self.device, self.model, family, f"{family} {self.figure}"
        excuse = self.excuse and _EXCUSES[self.excuse]
        return Reading(*where, self.better, self.value, self.noise, self.unit, excuse, self.most_excused)


class Attempt(NamedTuple):
    step: str
    params: str
    node: str | None
    device: str | None
    status: str
    error: str | None
    flags: list[str]
    is_judged: bool

    def findings(self) -> Iterator[Finding]:
        where = self.node, self.device, check_name(self.step, self.params)
        outcome = f"{self.status}: {self.error}".partition("\n")[0]
        if not self.is_judged:
            if self.status in ("failed", "timeout"):
                yield Finding(WARNING, *where, f"an earlier attempt ended as {outcome}")
            return
        if self.status not in ("ok", "unsupported"):
            yield Finding(DEFECTIVE, *where, outcome)
        for verdict, flags in ((DEFECTIVE, _DEFECT_FLAGS), (WARNING, _WARNING_FLAGS)):
            yield from (Finding(verdict, *where, FLAGS[each].split(". ")[0]) for each in self.flags if each in flags)


class Gap(NamedTuple):
    cause: str
    facts: list[str | None]
    node: str
    device: str | None
    step: str | None
    params: str | None
    figure: str | None
    value: int | None
    fleet: int | None

    def finding(self) -> Finding:
        verdict, words = _GAPS[self.cause]
        check = check_name(self.step, self.params, self.figure) or None
        return Finding(verdict, self.node, self.device, check, words.format(*self.facts), self.value, self.fleet)


class ShareOfPeak(NamedTuple):
    step: str
    params: str
    operation: str
    model: str
    is_product: bool
    share: float

    def findings(self) -> Iterator[Finding]:
        best = best_share(self.model.rpartition(" x ")[2]) if self.is_product else USUAL_BEST_SHARE
        if self.share < _FAR_BELOW_THE_BEST * best:
            detail = f"{self.model}: the whole fleet is at {self.share:.0%} of its peak"
            yield Finding(WARNING, None, None, check_name(self.step, self.params, self.operation), detail)
