"""The JSON of `dcgmi diag`. Only a plain pass of every test passes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from benchloom._core.errors import ProgramError, UnreadableError, UnsupportedError
from benchloom._core.rows import Metric, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import document, refuse_any

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_FAULTS_NAMED = 8


class _Fault(NamedTuple):
    status: str
    words: str


@gives("tests_passed")
def parse(text: str) -> Iterator[Row]:
    refuse_any(r"^\s*Error: ", text, "dcgmi")
    whole = document(text, "Run dcgmi diag with -j.")
    report: dict[str, Any] = next((whole[root] for root in _ROOTS if root in whole), {})
    if error := next(
        filter(None, (each.get(key) for each in (report, whole) for key in ("runtime_error", "error"))), None
    ):
        raise ProgramError(f"dcgmi failed: {error}")
    if not (tests := [test for category in report.get("test_categories") or [] for test in category["tests"]]):
        raise UnreadableError("The output has no test of dcgmi diag.")
    faults = [fault for test in tests for fault in _faults(test)]
    if any(fault.status != "skip" for fault in faults):
        raise ProgramError(f"dcgmi diag did not pass: {_listed(faults)}")
    if faults:
        raise UnsupportedError(f"dcgmi diag found no fault, but did not run every test: {_listed(faults)}")
    yield Metric("tests_passed", len(tests), role="by-product")


def _listed(faults: list[_Fault]) -> str:
    worst_first = sorted(faults, key=lambda fault: (fault.status != "fail", fault.status == "skip"))
    more = f"; and {len(faults) - _FAULTS_NAMED} more" if len(faults) > _FAULTS_NAMED else ""
    return "; ".join(fault.words for fault in worst_first[:_FAULTS_NAMED]) + more


def _faults(test: dict[str, Any]) -> list[_Fault]:
    """Each result that is not a plain pass, and the test's summary if it has a status that none of those has."""
    summary = test.get("test_summary")
    results = test.get("results") or [summary or {"status": "no result"}]
    own = [fault for result in results for fault in _fault(test["name"], result)]
    of_summary = _fault(test["name"], summary) if summary else []
    return own + [fault for fault in of_summary if fault.status not in {each.status for each in own}]


def _fault(test: str, result: dict[str, Any]) -> list[_Fault]:
    status, warnings = result["status"].lower(), result.get("warnings") or result.get("errors")
    if status == "pass" and not warnings:
        return []
    ids = [result[key] for key in ("gpu_ids", "gpu_id", "entity_id") if key in result]
    where = f" on {result.get('entity_group', 'GPU')} {ids[0]}" if ids else ""
    why = f" ({_first_words(reasons)})" if (reasons := warnings or result.get("info")) else ""
    return [_Fault(status, f"{test}{where}: {status}{why}")]


def _first_words(reasons: Any) -> str:
    first = reasons[0] if isinstance(reasons, list) else reasons
    return " ".join(str(first.get("warning", first) if isinstance(first, dict) else first).split())
