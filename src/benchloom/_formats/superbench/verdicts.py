"""Applies diagnosis rules to each node. Unlike in SuperBench, what is missing or failed is never a pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from benchloom._analysis.superbench.results import Results, expected_keys, has_failed, is_number, left_to_others
from benchloom._core.errors import InputError
from benchloom._formats.superbench.baseline import Baseline, expected
from benchloom._formats.superbench.rules import Rule, idle_patterns

_FAILED = "FailedTest"


@dataclass
class Verdict:
    """The verdict on a node, which is defective if it has a category. `figures` has the variances and values judged."""

    node: str
    categories: set[str] = field(default_factory=set)
    details: set[str] = field(default_factory=set)
    figures: dict[str, float | None] = field(default_factory=dict)

    def add_defect(self, category: str, detail: str) -> None:
        self.categories.add(category)
        self.details.add(detail)


class _Stored(dict[str, Any]):
    """What the rules with `store` found on one node. The `partial` rules select figures that another node records."""

    def __init__(self) -> None:
        self.partial: set[str] = set()

    def __missing__(self, name: object) -> None:
        raise InputError(f"A multi_rules rule asks for {name!r}, but no rule of that name above it has store: true.")


def judge(results: Results, rules: Sequence[Rule], baseline: Baseline) -> list[Verdict]:
    keys = expected_keys(results)
    selections = [(rule, rule.selected(keys)) for rule in rules]
    idle, excused = idle_patterns(rules, keys), left_to_others(results)
    verdicts = []
    for node, values in results.items():
        verdicts.append(verdict := Verdict(node))
        stored = _Stored()
        for rule, selected in selections:
            if elsewhere := excused[node].intersection(selected):
                verdict.figures |= dict.fromkeys(elsewhere)
                stored.partial.add(rule.name)
            found = (
                _apply_to_stored(rule, stored, verdict)
                if rule.function == "multi_rules"
                else _apply(rule, [key for key in selected if key not in elsewhere], values, baseline, verdict)
            )
            if rule.store:
                stored[rule.name] = found
            elif found:
                verdict.categories.add(rule.category)
        for rule, pattern in idle:
            verdict.add_defect(rule.category if rule.function == "failure_check" else _FAILED, f"{pattern}_miss")
        for key, value in values.items():
            if has_failed(key, value) and not any(detail.startswith(f"{key}(") for detail in verdict.details):
                verdict.add_defect(_FAILED, f"{key}(VAL: {value})")
    return verdicts


def _apply(rule: Rule, keys: list[str], values: dict[str, Any], baseline: Baseline, verdict: Verdict) -> Any:
    """Return the number of violations, or for a rule with no criteria, the values."""
    present, violations = {key: values[key] for key in keys if is_number(values.get(key))}, 0
    for key in keys:
        if key not in present:
            verdict.figures[key] = None
            verdict.add_defect(_FAILED, f"{key}_miss")
            violations += rule.function == "failure_check"
            continue
        verdict.figures[key], facts = _figure(rule, key, present[key], baseline)
        if rule.test and _is_violated(rule, verdict.figures[key]):
            verdict.details.add(f"{key}({facts} Rule:{rule.criteria})")
            violations += 1
    return violations if rule.test else present


def _figure(rule: Rule, key: str, value: float, baseline: Baseline) -> tuple[float, str]:
    if rule.function != "variance":
        return value, f"VAL: {value:.4f}"
    if not (usual := expected(baseline, key)):
        raise InputError(f"Rule {rule.name} needs a baseline for {key} that is not 0. Give --baseline a file with one.")
    variance = (value - usual) / usual
    return variance, f"B/L: {usual:.4f} VAL: {value:.4f} VAR: {variance * 100:.2f}%"


def _apply_to_stored(rule: Rule, stored: _Stored, verdict: Verdict) -> int:
    is_partial = any(f"{quote}{name}{quote}" in rule.criteria for name in stored.partial for quote in "'\"")
    if violated := _is_violated(rule, stored, if_undefined=not is_partial):
        verdict.details.add(f"{rule.name}:{rule.criteria}")
    return int(violated)


def _is_violated(rule: Rule, argument: Any, *, if_undefined: bool = True) -> bool:
    try:
        return rule.is_violated(argument)
    except (ArithmeticError, LookupError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        return if_undefined  # Such as a division by 0, a key that the node lacks, or the least of no values.
