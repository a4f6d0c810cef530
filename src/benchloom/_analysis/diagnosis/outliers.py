"""Which readings stand out from their peers. `_outlier_limits.sql` says how far they may lag."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.diagnosis.findings import DEFECTIVE, WARNING, Finding
from benchloom._analysis.expectations import NOT_JUDGED
from benchloom._store.typed import fetch
from benchloom._store.views import open_runs


class Reading(NamedTuple):
    """One figure of one device.

    Readings with the same `model` and `check` are peers. The checks of one `family` come from the same case.
    """

    node: str
    device: str | None
    model: str
    family: str
    check: str
    better: str
    value: float
    noise: float = 0  # Its standard error between repeats, as a share of the value.
    unit: str | None = None
    excuse: str | None = None  # Another likely cause of its being slow, which leaves only a warning.
    most_excused: float = math.inf  # As a share of the fleet's figure.


class _Limits(NamedTuple):
    median: float
    median_limit: float | None
    best_quarter: float
    quarter_limit: float
    family_spread: float | None


def outliers(readings: Iterable[Reading], bounded: Collection[str] = ()) -> Iterator[Finding]:
    """Find the readings that are far worse than their peers.

    The `bounded` families were judged by `expect`, so having too few peers is not reported for them.
    """
    groups: dict[tuple[str, str, str], list[Reading]] = defaultdict(list)
    for reading in readings:
        groups[reading.model, reading.family, reading.check].append(reading)
    too_few = defaultdict(set)
    for ((model, family, _), peers), limits in zip(groups.items(), _limits(groups.values()), strict=True):
        beyond = _worse_than(limits.median, "the median", limits.median_limit or math.inf, peers)
        yield from (_far_behind(peers, limits) | beyond).values()
        if limits.family_spread is None and family not in bounded:
            too_few[model].add(family)
    for model, names in sorted(too_few.items()):
        detail = f"{model}: fewer than 3 peers to compare with in {', '.join(sorted(names))}"
        yield Finding(NOT_JUDGED, None, None, None, detail)


def _limits(groups: Iterable[list[Reading]]) -> list[_Limits]:
    described = [
        {
            "place": place,
            "family": [peers[0].model, peers[0].family],
            "better": peers[0].better,
            "figures": [float(each.value) for each in peers],
            "noises": [each.noise for each in peers],
        }
        for place, peers in enumerate(groups)
    ]
    return fetch(_without_runs().cursor(), _Limits, "from _outlier_limits($1)", json.dumps(described))


@cache
def _without_runs() -> DuckDBPyConnection:
    return open_runs([], only=["_outlier_limits"])


def _far_behind(peers: list[Reading], limits: _Limits) -> dict[Reading, Finding]:
    found = _worse_than(limits.best_quarter, "the best quarter", limits.quarter_limit, peers)
    # A GPU position that is behind in every node, such as one far from a NUMA node, is slower by design.
    behind, usual = (Counter(each.device for each in group) for group in (found, peers))
    return {each: finding for each, finding in found.items() if not 1 < behind[each.device] == usual[each.device]}


def _worse_than(fleet: float, name: str, limit: float, peers: list[Reading]) -> dict[Reading, Finding]:
    def lag(each: Reading) -> float:
        return (math.log(max(each.value, 1e-300)) - math.log(fleet)) * (1 if each.better == "lower" else -1)

    return {each: _finding(each, fleet, f"{name} of {len(peers)}") for each in peers if fleet > 0 and lag(each) > limit}


def _finding(reading: Reading, fleet: float, name: str) -> Finding:
    gap = abs(reading.value / fleet - 1)
    verdict, detail = DEFECTIVE, f"{gap:.1%} {'above' if reading.value > fleet else 'below'} {name} ({reading.model})"
    if reading.excuse and gap <= reading.most_excused:
        verdict, detail = WARNING, f"{detail}, but {reading.excuse}"
    return Finding(verdict, reading.node, reading.device, reading.check, detail, reading.value, fleet, reading.unit)
