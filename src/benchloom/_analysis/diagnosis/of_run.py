"""The findings in a run: its failures, flags and gaps, its outliers, and a fleet far from its peak."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import mode

from duckdb import DuckDBPyConnection

from benchloom._analysis import expectations as expect
from benchloom._analysis.diagnosis import gpus
from benchloom._analysis.diagnosis.of_file import file_findings
from benchloom._analysis.diagnosis.outliers import Excuses, Finding, Reading, check_name, outliers
from benchloom._analysis.diagnosis.screens import Screen, by_reach, screens
from benchloom._analysis.expectations import NOT_JUDGED
from benchloom._analysis.superbench_results import imported
from benchloom._campaign.pairing import Tried
from benchloom._core.errors import InputError
from benchloom._store.views import open_runs

_NVIDIA = "0x10de"
_MOST_LOST_TO_RIVALS = 0.5  # Of a link's rate, where programs on one host measure several links at once.
_FLAGS = {
    "throttled": ("defective", "heat or its power supply slowed it"),
    "ecc-errors": ("defective", "its memory has had uncorrected errors since the driver was loaded"),
    "non-finite": ("defective", "a loss or a metric was not finite"),
    "started-apart": ("warning", "the node's GPUs did not start together"),
    "shared-gpu": ("warning", "another process was on the GPU"),
    "drifted": ("warning", "its speed changed as it ran"),
    "forced-kill": ("warning", "gpu-burn had to kill a process, so a GPU may have hung at the very end"),
    "missing-links": ("warning", "some pairs of its GPUs have no link"),
    "small-arrays": ("warning", "STREAM's arrays may fit the cache, which would hide slow memory"),
}
_TRIALS = """
    select
        coalesce(placed_node, (select string_agg(distinct node, '+' order by node) from ranks where trial_id = id)),
        placed_device, step, params, status, error, flags,
        id in (select trial_id from _judged_trials),
    from (select *, trial_id as id from trials)
"""


def run_findings(run: Path) -> Iterator[Finding]:
    with open_runs([run]) as connection:
        if results := imported(connection):
            yield from file_findings(results)
            return
        readings = list(_readings(connection))
        troubles = list(_troubles(connection))
        if connection.execute("from trials where kind = 'torchbench' limit 1").fetchone():
            yield from [*troubles, Finding(NOT_JUDGED, None, None, None, "it has one node, so only failures are found")]
            return
        bounds, screened_cases = expect.expectations(connection), screens(connection).values()
        if not (readings or bounds or screened_cases or any(finding.verdict == "defective" for finding in troubles)):
            raise InputError(
                f"Run {run.name} has no figures by node to compare. Run node-check, or give steps an each-* placement."
            )
        found = _sifted([*troubles, *_judged(readings, bounds, screened_cases, connection)], screened_cases)
        blamed = [*_blame_nodes(found, connection), *(each for case in screened_cases for each in case.findings())]
        yield from gpus.with_uuids([*_missing(readings, connection), *blamed], connection)
        yield from gpus.far_below_peak(connection)
        yield from gpus.skipped_checks(connection)
        yield from _left_out_by_programs(connection)
        yield from _unmeasured_nodes(connection)


def screened(run: Path) -> dict[str, Tried]:
    """For each case with `screened-pairs`, how its pairs have fared so far."""
    with open_runs([run]) as connection:
        cases = screens(connection)
        judged = _judged(list(_readings(connection)), expect.expectations(connection), cases.values(), connection)
        _sifted([*_troubles(connection), *judged], cases.values())
    return {case_id: case.tried for case_id, case in cases.items()}


def unfinished(run: Path) -> list[Finding]:
    """The run's defects that cannot be blamed on a node."""
    with open_runs([run]) as connection:
        return [finding for finding in _troubles(connection) if finding.verdict == "defective" and not finding.node]


def _readings(connection: DuckDBPyConnection) -> Iterator[Reading]:
    query = "select step, params, series, metric, node, device, model, better, value, noise from _readings order by all"
    for step, params, series, metric, node, device, model, *figure in connection.execute(query).fetchall():
        # The links within a node may differ by design, so each is compared with its like in other nodes.
        link = f"from {device}" if series.startswith("peer/") else ""
        yield Reading(
            node, device, model, check_name(step, params), check_name(step, params, series, link, metric), *figure
        )


def _sifted(findings: list[Finding], cases: Collection[Screen]) -> list[Finding]:
    """Give each screened case the defects of its pairs, and return the other findings."""
    return [finding for finding in findings if not any(case.note(finding) for case in cases)]


def _judged(
    readings: list[Reading], bounds: list[expect.Expectation], cases: Collection[Screen], connection: DuckDBPyConnection
) -> Iterator[Finding]:
    """Judge the readings against `expect`, and against their peers.

    A slow reading that has another likely cause gets only a warning.
    """
    for each in (each for each in bounds if each.outcome != expect.MET):
        verdict = "defective" if each.outcome == expect.MISSED else NOT_JUDGED
        check = check_name(each.step, each.params, each.series or "", each.metric)
        yield Finding(verdict, each.node, each.device, check, each.detail, each.value)
    bounded = {check_name(each.step, each.params) for each in bounds if each.outcome != NOT_JUDGED}
    found = list(outliers(by_reach(readings, cases), bounded))
    excuses = _sharing_a_cpu(readings, found, connection) | gpus.doubtful_host_copies(connection)
    for finding in found:
        excuse = excuses.get((finding.node, finding.device, finding.check))
        yield finding._replace(verdict="warning", detail=f"{finding.detail}, but {excuse}") if excuse else finding


def _sharing_a_cpu(readings: list[Reading], found: list[Finding], connection: DuckDBPyConnection) -> Excuses:
    """Excuse the slow figures of Ray nodes that share a host, as they compete for its CPU.

    That does not excuse a link that is far slower than the others.
    """
    sharing = "select node from nodes qualify count(info ->> 'host') over (partition by info ->> 'host') > 1"
    on_cpu = """select step, params from trials join _traits using (trial_id)
        where not own_metrics and (config ->> 'gpus') = '0'"""
    nodes = {node for (node,) in connection.execute(sharing).fetchall()}
    families = {check_name(*case) for case in connection.execute(on_cpu).fetchall()}
    rivals = [each for each in readings if each.family in families and nodes.intersection(each.node.split("+"))]
    programs = connection.execute("select distinct step, params from trials where kind = 'command'").fetchall()
    links = {check_name(*case) for case in programs}
    gross = {(f.node, f.check) for f in found if f.fleet and abs((f.value or 0) / f.fleet - 1) > _MOST_LOST_TO_RIVALS}
    return {
        (each.node, each.device, each.check): "it shares its host's CPU"
        for each in rivals
        if not (each.family in links and "+" in each.node and (each.node, each.check) in gross)
    }


def _troubles(connection: DuckDBPyConnection) -> Iterator[Finding]:
    for (status,) in connection.execute("select status from runs where status not in ('ok', 'failed')").fetchall():
        yield Finding("defective", None, None, None, f"the run is {status}, so some devices may not have been checked")
    for node, device, step, params, status, error, flags, counts in connection.execute(_TRIALS).fetchall():
        where, outcome = (node, device, check_name(step, params)), f"{status}: {error}".partition("\n")[0]
        if counts:
            if status not in ("ok", "unsupported"):
                yield Finding("defective", *where, outcome)
            yield from (Finding(verdict, *where, detail) for verdict, detail in filter(None, map(_FLAGS.get, flags)))
        elif status in ("failed", "timeout"):
            yield Finding("warning", *where, f"an earlier attempt ended as {outcome}")


def _missing(readings: list[Reading], connection: DuckDBPyConnection) -> Iterator[Finding]:
    """Find each device that lacks a figure which most peers have, and each node with fewer GPUs than most like it."""
    units = defaultdict(set)
    for step, params, model, node, device in connection.execute(
        "select distinct step, params, model, node, device from _placed_trials where status in ('ok', 'unsupported')"
    ).fetchall():
        units[model, check_name(step, params)].add((node, device))
    having = defaultdict(set)
    for each in readings:
        having[each.model, each.family, each.check].add((each.node, each.device))
    for (model, family, check), found in having.items():
        peers = {unit for unit in units[model, family] if " from cuda:" not in check or f" from {unit[1]} " in check}
        if 2 * len(found) > len(peers):
            for node, device in peers - found:
                yield Finding("defective", node, device, check, f"missing, though {len(found)} like it have it")
    yield from _fewer_gpus(connection)
    yield from _lost_gpus(connection)


def _fewer_gpus(connection: DuckDBPyConnection) -> Iterator[Finding]:
    query = """
        select any_value(model order by model nulls last) as model, node, count(distinct device) from _placed_trials
        where placement = 'each-gpu' and device like 'cuda:%' group by node order by 3 desc
    """
    counts = connection.execute(query).fetchall()
    for model, node, count in counts:
        if count < (usual := mode(other for like, _, other in counts if like == model)):
            yield Finding("defective", node, None, "GPUs", f"it has fewer than most nodes with {model}", count, usual)


def _lost_gpus(connection: DuckDBPyConnection) -> Iterator[Finding]:
    """Find the nodes that have GPUs but offer none. With a dead driver, a node would pass for one without GPUs."""
    query = """
        select node, any_value(info) from nodes join _placed_trials using (node) where placement = 'each-gpu'
        group by node having not coalesce(bool_or(device like 'cuda:%'), false)
    """
    for node, text in connection.execute(query).fetchall():
        info = json.loads(text or "{}")
        cards = [each for each in info.get("pcie", []) if (each["class"], each.get("vendor")) == ("gpu", _NVIDIA)]
        if count := len(cards or info.get("accelerators", {}).get("gpus", [])):
            yield Finding("defective", node, None, "GPUs", f"it has {count}, but offered none. Check its driver")


def _blame_nodes(findings: list[Finding], connection: DuckDBPyConnection) -> Iterator[Finding]:
    """Blame a node if most of its pairs are slow or failed. Any other bad pair is a bad link."""
    query = "select distinct node from _placed_trials where placement = 'each-pair' and status != 'unsupported'"
    pairs = [pair for (pair,) in connection.execute(query).fetchall()]
    paired = set(pairs)
    bad: dict[str | None, dict[str, Finding]] = defaultdict(dict)  # By check and pair.
    for finding in findings:
        if finding.verdict == "defective" and finding.node in paired:
            bad[finding.check].setdefault(str(finding.node), finding)
    blamed = set()
    for check, by_pair in bad.items():
        [(culprits,)] = connection.execute("select _culprits($1, $2)", [list(by_pair), pairs]).fetchall()
        for node in sorted(culprits):
            own, peers = ([pair for pair in each if node in pair.split("+")] for each in (by_pair, pairs))
            detail = f"with {len(own)} of its {len(peers)} peers, as in {own[0]}: {by_pair[own[0]].detail}"
            yield by_pair[own[0]]._replace(node=node, detail=detail)
            blamed |= {("defective", pair, check) for pair in own}
    yield from (each for each in findings if (each.verdict, each.node, each.check) not in blamed)


def _left_out_by_programs(connection: DuckDBPyConnection) -> Iterator[Finding]:
    """Warn of each program that ran, but did not test what it is for."""
    query = """
        select placed_node, placed_device, step, params, error from _last_trials
        where kind = 'command' and status = 'unsupported' and error not like '%lacks the program%' order by all
    """
    for node, device, step, params, error in connection.execute(query).fetchall():
        yield Finding("warning", node, device, check_name(step, params), error)


def _unmeasured_nodes(connection: DuckDBPyConnection) -> Iterator[Finding]:
    query = """
        select node from nodes
        except select unnest(split(node, '+')) from _placed_trials where status = 'ok'
        except select node from ranks join trials using (trial_id) where status = 'ok' and (config ->> 'expect') != '{}'
    """
    for (node,) in connection.execute(query).fetchall():
        yield Finding(NOT_JUDGED, node, None, None, f"nothing was measured on {node}")
