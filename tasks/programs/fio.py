"""fio's JSON: a series per job and direction, like `disk/read`."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.rows import Metric, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import amount, document, has_json, rate, refuse_any, seconds

_Side = dict[str, Any]  # What one job did in one direction.
_TOTAL = "All clients"
# After these, fio still prints JSON, of the jobs and hosts that are left, or of the time until then.
_FAILURE = (
    r"\bfio: (pid=\d+, err=|io_u error|terminating on signal|connect:|failed to connect)|client: host=.* disconnected"
)


@gives("bytes_per_second", "iops", "mean_seconds", "p99_seconds")
def parse(text: str) -> Iterator[Row]:
    """Read fio's JSON.

    Jobs with the same name and group ran at once, also on several hosts, and make one series. Another group's jobs ran
    later.
    """
    refuse_any(_FAILURE if has_json(text) else r"\bfio: .*([Ee]rr|fail|signal|connect|not |[Bb]ad )", text, "fio")
    jobs = _jobs(document(text, "Run fio with --output-format=json."))
    first_groups: dict[str, int] = {}
    found = defaultdict(list)
    for job in jobs:
        name, group = job["jobname"], job.get("groupid", 0)
        if amount(job.get("error", 0), f"the error of job {name}"):
            raise ProgramError(f"fio's job {name} failed with error {job['error']}.")
        moved = {each: job.get(each, {}).get("io_bytes", 0) for each in ("read", "write", "trim", "mixed")}
        if not (directions := [each for each, size in moved.items() if amount(size, f"{name}/{each} io_bytes")]):
            raise ProgramError(f"fio's job {name} moved no data.")
        name += "" if first_groups.setdefault(name, group) == group else f"-{group}"
        for direction in directions:
            found[f"{name}/{direction}"].append(job[direction])
    for series, sides in found.items():
        yield from _metrics(series, sides)


def _jobs(report: dict[str, Any]) -> list[dict[str, Any]]:
    """The jobs, also those of `fio --client`.

    Its total is left out if it repeats the only series, or if it adds up groups that ran one after another.
    """
    if not (jobs := report.get("jobs") or report.get("client_stats")):
        raise UnreadableError("The output's JSON has no job of fio.")
    own = [job for job in jobs if job["jobname"] != _TOTAL]
    names, groups = ({job.get(key) for job in own} for key in ("jobname", "groupid"))
    return list(jobs) if len(names) > 1 and len(groups) == 1 else own


def _metrics(series: str, sides: list[_Side]) -> Iterator[Metric]:
    """As in fio's own totals, a rate is the work of all jobs over the time of the longest."""
    times = [amount(side.get("runtime", 0), f"{series} runtime") or 1 for side in sides]
    shares = [time / max(times) for time in times]
    rates = [side["bw_bytes"] if "bw_bytes" in side else 1024 * amount(side["bw"], f"{series} bw") for side in sides]
    total = sum(amount(each, f"{series} bw_bytes") * share for each, share in zip(rates, shares, strict=True))
    iops = [amount(side["iops"], f"{series} iops") * share for side, share in zip(sides, shares, strict=True)]
    yield rate("bytes_per_second", total, series)
    yield Metric("iops", sum(iops), unit="IO/s", better="higher", series=series, role="by-product")
    if all(means := [_latency(side, "mean") for side in sides]) and any(iops):
        yield seconds("mean_seconds", fmean(means, iops), series)
    if all(tails := [_latency(side, "99.000000") for side in sides]):
        yield seconds("p99_seconds", max(tails), series)


def _latency(side: _Side, statistic: str) -> float:
    """The completion latency in seconds, or else the total latency, or 0 if fio kept neither.

    fio 2 counts microseconds.
    """
    for key, per_second in (("clat_ns", 1e9), ("clat", 1e6), ("lat_ns", 1e9), ("lat", 1e6)):
        latencies = side.get(key, {})
        if value := (latencies | latencies.get("percentile", {})).get(statistic):
            return amount(value, f"{key} {statistic}") / per_second
    return 0
