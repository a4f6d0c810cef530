"""Lists what differs around two runs' cases: code, software and hardware."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from benchloom._analysis.stored import RunRow
from benchloom._analysis.verdicts.cases import CUT_SHORT, ComparedRun, StoredCase
from benchloom._analysis.verdicts.settings import ENVIRONMENT, FROM_HARDWARE, LENGTH, as_text, leaves
from benchloom._campaign.differences import differences
from benchloom._core.masking import HIDDEN

# Disks fill up, virtual interfaces come and go, Ray's id is new at each start, and the rest is said elsewhere.
_NOT_OF_NOTE = (
    "storage",
    "network.interfaces",
    "labels.ray.io/node-id",
    "host",
    "git_commit",
    "pcie",
    "accelerators.topology",
    "memory.total",
)
_OF_A_GPU = ("name", "vbios", "power_limit_watts", "max_sm_clock_hz", "ecc", "pcie_width")
_LISTED = (*ENVIRONMENT, *FROM_HARDWARE, *LENGTH)

Facts = Iterable[tuple[str, Any]]
Pairs = Sequence[tuple[StoredCase, StoredCase]]


class Difference(NamedTuple):
    name: str
    baseline: str
    run: str


def between_runs(baseline: ComparedRun, run: ComparedRun, pairs: Pairs) -> list[Difference]:
    return list(dict.fromkeys([*_differing(_of_run(baseline), _of_run(run)), *_by_step(pairs, _of_case)]))


def between_cases(pairs: Pairs) -> list[Difference]:
    """The differences within a run that its matrix may not show: cases that ran on other hardware or software."""
    return _by_step([(base, case) for base, case in pairs if case.passed], _of_process)


def _by_step(pairs: Pairs, facts: Callable[[StoredCase, StoredCase], Facts]) -> list[Difference]:
    """The differences between the pairs' facts. Each names its steps, unless it holds for all steps."""
    steps: dict[Difference, set[str]] = defaultdict(set)
    for before, after in pairs:
        for each in _differing(facts(before, after), facts(after, before)):
            steps[each].add(after.step)
    everywhere = {after.step for _, after in pairs}
    return [
        each if where == everywhere else each._replace(name=f"{each.name} ({', '.join(sorted(where))})")
        for each, where in steps.items()
    ]


def _differing(before: Facts, after: Facts) -> list[Difference]:
    return [Difference(name, old or "", new or "") for name, old, new in differences(_worded(before), _worded(after))]


def _worded(facts: Facts) -> dict[str, str]:
    """Each fact as text. If nodes disagree on a fact, the text lists all their values."""
    values = defaultdict(set)
    for name, value in facts:
        if value is not None:
            values[name].add(as_text(value))
    return {name: ", ".join(sorted(texts)) for name, texts in values.items()}


def _of_run(run: ComparedRun) -> Facts:
    yield "campaign", run.row.campaign
    yield "cut short", run.row.status if run.row.status in CUT_SHORT else None
    yield "commit", _commit(run.row)
    yield "benchloom", run.row.benchloom_version
    for node, info in run.nodes.items():
        yield "nodes", node
        for name, value in leaves(info).items():
            if name == "accelerators.gpus":
                yield "gpu.count", len(value)
                yield from ((f"gpu.{key}", gpu.get(key)) for gpu in value for key in _OF_A_GPU)
            elif not name.startswith(_NOT_OF_NOTE):
                yield name.removeprefix("packages.").removeprefix("libraries."), value


def _of_process(case: StoredCase, other: StoredCase) -> Facts:
    """The facts about a case's processes. Versions are included only if the other side recorded them too."""
    yield from (("device", name) for name in case.devices)
    if case.config.get("revision") or other.config.get("revision"):
        yield "revision's commit", _commit(case)
    if other.versions:
        yield from leaves(case.versions).items()


def _of_case(case: StoredCase, other: StoredCase) -> Facts:
    yield from _of_process(case, other)
    own, others = (leaves({key: each.config.get(key) for key in _LISTED}) for each in (case, other))
    # An earlier release stored as it was a value that the other run was told to keep secret.
    yield from ((name, HIDDEN if value and others.get(name) == HIDDEN else value) for name, value in own.items())
    if "function" in other.inputs:
        yield "function's code", _short(case.inputs.get("function"))
    if case.config.get("batch_size") == other.config.get("batch_size") == "auto":
        yield "batch size chosen", case.details.get("batch_size")
    if "outputs_sha256" in other.details:
        yield "generated texts", _short(case.details.get("outputs_sha256"))


def _commit(of: RunRow | StoredCase) -> str | None:
    return f"{_short(of.git_commit)} with uncommitted changes" if of.git_dirty else _short(of.git_commit)


def _short(digest: str | None) -> str | None:
    return digest and digest.rpartition(":")[2][:12]
