"""The findings in a run: its failures, flags and gaps, its outliers, and a fleet far from its peak."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.diagnosis.findings import DEFECTIVE, Finding, check_name
from benchloom._analysis.diagnosis.outliers import Reading, outliers
from benchloom._analysis.diagnosis.rows import Attempt, Gap, PeerReading, ShareOfPeak
from benchloom._analysis.diagnosis.screens import Screen, by_reach, screens
from benchloom._analysis.expectations import MET, MISSED, NOT_JUDGED, Expectation, expectations
from benchloom._analysis.superbench.findings import superbench_findings
from benchloom._analysis.superbench.results import imported
from benchloom._campaign.pairing import Tried
from benchloom._core.errors import InputError
from benchloom._store.typed import fetch, fetch_column, fetch_map
from benchloom._store.views import open_runs

_ATTEMPTS = """
    select *, coalesce(placed_node, ran_on) as node, placed_device as device,
        trial_id in (select trial_id from _judged_trials) as is_judged,
    from trials
    left join (select trial_id, string_agg(distinct node, '+' order by node) as ran_on from ranks group by trial_id)
        using (trial_id)
"""


class _Gpu(NamedTuple):
    node: str
    device: str
    step: str
    device_uuid: str


def run_findings(run: Path) -> Iterator[Finding]:
    if results := imported(run):
        yield from superbench_findings(results)
        return
    with open_runs([run], as_tables=["_peer_readings"]) as connection:
        troubles = list(_troubles(connection))
        if fetch_column(connection, str, "select run_id from _traits where has_no_peers limit 1"):
            yield from [*troubles, Finding(NOT_JUDGED, None, None, None, "it has one node, so only failures are found")]
            return
        readings, bounds, cases = _readings(connection), expectations(connection), screens(connection).values()
        if not (readings or bounds or cases or any(finding.verdict == DEFECTIVE for finding in troubles)):
            raise InputError(
                f"Run {run.name} has no figures by node to compare. Run node-check, or give steps an each-* placement."
            )
        found = _blame_nodes(_sifted([*troubles, *_judged(readings, bounds, cases)], cases), connection)
        gaps = [gap.finding() for gap in fetch(connection, Gap, "from _gaps order by all")]
        yield from _with_uuids([*gaps, *found, *(each for case in cases for each in case.findings())], connection)
        for share in fetch(connection, ShareOfPeak, "from _shares_of_peak order by all"):
            yield from share.findings()


def screened(run: Path) -> dict[str, Tried]:
    """For each case with `screened-pairs`, how its pairs have fared so far."""
    with open_runs([run]) as connection:
        cases = screens(connection)
        judged = _judged(_readings(connection), expectations(connection), cases.values())
        _sifted([*_troubles(connection), *judged], cases.values())
    return {case_id: case.tried for case_id, case in cases.items()}


def unfinished(run: Path) -> list[Finding]:
    """The run's defects that cannot be blamed on a node."""
    with open_runs([run]) as connection:
        return [finding for finding in _troubles(connection) if finding.verdict == DEFECTIVE and not finding.node]


def _readings(connection: DuckDBPyConnection) -> list[Reading]:
    query = "from _peer_readings order by step, params, series, metric, node, device"
    return [row.reading() for row in fetch(connection, PeerReading, query)]


def _troubles(connection: DuckDBPyConnection) -> Iterator[Finding]:
    for status in fetch_column(connection, str, "select status from runs where status not in ('ok', 'failed')"):
        yield Finding(DEFECTIVE, None, None, None, f"the run is {status}, so some devices may not have been checked")
    for attempt in fetch(connection, Attempt, _ATTEMPTS + "order by started_at, trial_id"):
        yield from attempt.findings()


def _sifted(findings: list[Finding], cases: Collection[Screen]) -> list[Finding]:
    """Give each screened case the defects of its pairs, and return the other findings."""
    return [finding for finding in findings if not any(case.note(finding) for case in cases)]


def _judged(readings: list[Reading], bounds: list[Expectation], cases: Collection[Screen]) -> Iterator[Finding]:
    """Judge the readings against `expect`, and against their peers."""
    for each in (each for each in bounds if each.outcome != MET):
        verdict = DEFECTIVE if each.outcome == MISSED else NOT_JUDGED
        check = check_name(each.step, each.params, each.series, each.metric)
        yield Finding(verdict, each.node, each.device, check, each.detail, each.value, unit=each.unit)
    bounded = {check_name(each.step, each.params) for each in bounds if each.outcome != NOT_JUDGED}
    yield from outliers(by_reach(readings, cases), bounded)


def _blame_nodes(findings: list[Finding], connection: DuckDBPyConnection) -> Iterator[Finding]:
    """Blame a node if most of its pairs are slow or failed. Any other bad pair is a bad link."""
    query = "select distinct node, nodes from _placed_trials where placement = 'each-pair' and status != 'unsupported'"
    pairs = fetch_map(connection, str, list[str], query)
    bad: dict[str | None, dict[str, Finding]] = defaultdict(dict)  # By check and pair.
    for finding in findings:
        if finding.verdict == DEFECTIVE and finding.node in pairs:
            bad[finding.check].setdefault(str(finding.node), finding)
    blamed = set()
    for check, by_pair in bad.items():
        lists = [pairs[pair] for pair in by_pair], [*pairs.values()]
        for node in sorted(fetch_column(connection, str, "select unnest(_culprits($1, $2))", *lists)):
            own, peers = ([pair for pair in each if node in pairs[pair]] for each in (by_pair, pairs))
            detail = f"with {len(own)} of its {len(peers)} peers, as in {own[0]}: {by_pair[own[0]].detail}"
            yield by_pair[own[0]]._replace(node=node, detail=detail)
            blamed |= {(DEFECTIVE, pair, check) for pair in own}
    yield from (each for each in findings if (each.verdict, each.node, each.check) not in blamed)


def _with_uuids(findings: Iterable[Finding], connection: DuckDBPyConnection) -> Iterator[Finding]:
    """CUDA's numbers differ from those of nvidia-smi and of the slots, and a step's `env` can change them."""
    query = "select distinct node, device, step, device_uuid from ranks join trials using (trial_id)"
    uuids: dict[tuple[str | None, ...], set[str]] = defaultdict(set)
    for gpu in fetch(connection, _Gpu, f"{query} where device_uuid is not null"):
        uuids[gpu.node, gpu.device].add(gpu.device_uuid)
        uuids[gpu.node, gpu.device, gpu.step].add(gpu.device_uuid)
    for finding in findings:
        step = (finding.check or "").partition(" ")[0].partition("[")[0]
        found = uuids.get((finding.node, finding.device, step)) or uuids[finding.node, finding.device]
        yield finding._replace(uuid=" or ".join(sorted(found)) or None)
