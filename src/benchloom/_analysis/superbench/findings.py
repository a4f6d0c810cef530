"""The findings in SuperBench's results. They name no models, so all nodes count as alike."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from benchloom._analysis.diagnosis.findings import DEFECTIVE, WARNING, Finding
from benchloom._analysis.diagnosis.outliers import Reading, outliers
from benchloom._analysis.superbench.keys import parse_key
from benchloom._analysis.superbench.results import (
    Results,
    expected_keys,
    has_failed,
    is_number,
    left_to_others,
    without_rank,
)

_HEALTHY: dict[str, Callable[[float], bool]] = {r"_pass$": bool, r"(/abort|uncorrected_ecc)$": operator.not_}


def superbench_findings(results: Results) -> Iterator[Finding]:
    readings, unknown, excused = [], set(), left_to_others(results)
    for key in expected_keys(results):
        check, rank = without_rank(key), key.removeprefix(without_rank(key))[1:] or None
        found = {node: values[key] for node, values in results.items() if is_number(values.get(key))}
        if healthy := next((test for pattern, test in _HEALTHY.items() if re.search(pattern, check)), None):
            yield from (Finding(DEFECTIVE, n, rank, check, f"it is {v:g}") for n, v in found.items() if not healthy(v))
        if key.startswith("monitor/"):
            continue
        for node, values in results.items():
            if has_failed(key, values.get(key)):
                yield Finding(DEFECTIVE, node, rank, check, f"failed with return code {values[key]}")
            elif node not in found and found and key not in excused[node]:
                yield Finding(DEFECTIVE, node, rank, check, f"missing, though {len(found)} other node(s) have it")
        if better := (parsed := parse_key(key)).better:
            peers, unit = ("all nodes", check.rpartition("/")[0], check), parsed.own_unit
            readings += [Reading(node, rank, *peers, better, value, unit=unit) for node, value in found.items()]
        elif not healthy and not check.endswith("/return_code"):
            unknown.add(check)
    yield from outliers(readings)
    yield from _rare_followers(results, excused)
    if unknown:
        detail = (
            f"{len(unknown)} metric(s), such as {min(unknown)}, do not say which way is better. Judge them with --rules"
        )
        yield Finding(WARNING, None, None, None, detail)


def _rare_followers(results: Results, excused: Mapping[str, set[str]]) -> Iterator[Finding]:
    """Name the nodes that lack a figure which most have. The file does not say whether another's figure covers them."""
    holders = Counter(key for values in results.values() for key in values)
    for node, keys in excused.items():
        for benchmark in sorted({key.partition("/")[0] for key in keys if 2 * holders[key] > len(results)}):
            detail = "it passed with no figure of its own, as it does if another node led its MPI job"
            yield Finding(WARNING, node, None, benchmark, detail)
