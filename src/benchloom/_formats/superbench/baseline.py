"""SuperBench's baselines: a number to expect for each key."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from benchloom._analysis.superbench.results import Results, all_keys, is_number, without_rank
from benchloom._core.documents import MIB, read_json
from benchloom._core.errors import InputError
from benchloom._formats.superbench.rules import Rule

Baseline = dict[str, float]


def read_baseline(path: Path) -> Baseline:
    baseline = read_json(path, "a baseline", 16 * MIB)
    if not isinstance(baseline, dict):
        raise InputError(f"{path} must hold one object, with a number for each key.")
    for key, value in baseline.items():
        if not is_number(value):
            raise InputError(f"{path}: the baseline of {key:.200} must be a number, not {value!r:.80}.")
    return baseline


def expected(baseline: Baseline, key: str) -> float | None:
    return next((baseline[name] for name in (key, without_rank(key), key.partition("/")[0]) if name in baseline), None)


def make_baseline(results: Results, rules: Sequence[Rule], summary_rules: Sequence[Rule]) -> Baseline:
    """Give each key its median over nodes and ranks, or with summary rules, SuperBench's rounded mean."""
    if not summary_rules:
        pooled = pools(results, all_keys(results), aggregate=True)
        return {key: 0 if key.endswith("/return_code") else median(values) for key, (values, _) in pooled.items()}
    baseline = {}
    for summary in summary_rules:
        for name, (values, keys) in pools(results, summary.selected(all_keys(results)), summary.aggregate).items():
            for key in keys if isinstance(summary.aggregate, str) else [name]:
                judging = [rule for rule in rules if rule.function == "variance" and rule.selected([key, *keys])]
                baseline[key] = rounded(key, _healthy_mean(key, values, judging))
    if not baseline:
        raise InputError("The summary rules select no key of these results.")
    return baseline


def pools(results: Results, keys: list[str], aggregate: bool | str) -> dict[str, tuple[list[float], list[str]]]:
    """Group the keys as `aggregate` says, and return each group's values and keys."""
    pooled: dict[str, tuple[list[float], list[str]]] = defaultdict(lambda: ([], []))
    for key in keys:
        if found := [values[key] for values in results.values() if is_number(values.get(key))]:
            values, members = pooled[_pool_name(key, aggregate)]
            values += found
            members.append(key)
    return pooled


def _pool_name(key: str, aggregate: bool | str) -> str:
    if not isinstance(aggregate, str):
        return without_rank(key) if aggregate else key
    if match := re.search(aggregate, key):
        for start, end in sorted((span for span in match.regs[1:] if span[0] >= 0), reverse=True):
            key = f"{key[:start]}*{key[end:]}"
    return key


def _healthy_mean(key: str, values: list[float], rules: list[Rule]) -> float:
    """Drop the values that a rule calls defective beside the mean, until none is."""
    while mean := fmean(values):
        healthy = [value for value in values if not any(rule.is_violated((value - mean) / mean) for rule in rules)]
        if not healthy:
            raise InputError(f"The rules call every value of {key} defective beside their mean, so it has no baseline.")
        if len(healthy) == len(values):
            break
        values = healthy
    return mean


def rounded(key: str, value: float) -> float:
    if "deterministic" in key:
        return value
    return float(f"{value:.2g}") if abs(value) < 1 else round(value, 2)
