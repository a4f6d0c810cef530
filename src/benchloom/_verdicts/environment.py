"""Lists what differs around two runs' cases: code, software and hardware."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from benchloom._verdicts.cases import Case, StoredRun
from benchloom._verdicts.settings import ENVIRONMENT, FROM_HARDWARE, as_text, leaves

# Disks fill up, virtual interfaces come and go, and serial numbers say no more than the node's name.
_NOT_OF_NOTE = ("host", "git_commit", "storage", "network.interfaces", "pcie", "accelerators.topology", "memory.total")
_OF_A_GPU = ("name", "vbios", "power_limit_watts", "max_sm_clock_hz", "ecc", "pcie_width")

Facts = Iterable[tuple[str, Any]]


class Difference(NamedTuple):
    name: str
    baseline: str
    run: str


def differences(baseline: StoredRun, run: StoredRun, pairs: Sequence[tuple[Case, Case]]) -> list[Difference]:
    found = list(_differing(_of_run(baseline), _of_run(run)))
    steps: dict[Difference, set[str]] = defaultdict(set)
    for before, after in pairs:
        for each in _differing(_of_case(before, after), _of_case(after, before)):
            steps[each].add(after.step)
    everywhere = {after.step for _, after in pairs}
    for each, where in steps.items():
        if each not in found:
            found.append(
                each if where == everywhere else each._replace(name=f"{each.name} ({', '.join(sorted(where))})")
            )
    return found


def _differing(before: Facts, after: Facts) -> Iterator[Difference]:
    old, new = _worded(before), _worded(after)
    return (
        Difference(name, old.get(name, ""), new.get(name, "")) for name in old | new if old.get(name) != new.get(name)
    )


def _worded(facts: Facts) -> dict[str, str]:
    """Where nodes disagree, a name has all of their values."""
    values = defaultdict(set)
    for name, value in facts:
        if value is not None:
            values[name].add(as_text(value))
    return {name: ", ".join(sorted(texts)) for name, texts in values.items()}


def _of_run(run: StoredRun) -> Facts:
    yield from run.facts.items()
    for node, info in run.nodes.items():
        yield "nodes", node
        for name, value in leaves(info).items():
            if name == "accelerators.gpus":
                yield "gpu.count", len(value)
                yield from ((f"gpu.{key}", gpu.get(key)) for gpu in value for key in _OF_A_GPU)
            elif not name.startswith(_NOT_OF_NOTE):
                yield name.removeprefix("packages.").removeprefix("libraries."), value


def _of_case(case: Case, other: Case) -> Facts:
    """Versions and digests count only where both runs recorded them."""
    yield from (("device", name) for name in case.devices)
    yield from leaves({key: case.config.get(key) for key in (*ENVIRONMENT, *FROM_HARDWARE)}).items()
    if other.versions:
        yield from leaves(case.versions).items()
    if "function" in other.inputs:
        yield "function's code", _short(case.inputs.get("function"))
    if "outputs_sha256" in other.details:
        yield "generated texts", _short(case.details.get("outputs_sha256"))


def _short(digest: str | None) -> str | None:
    return digest and digest.rpartition(":")[2][:12]
