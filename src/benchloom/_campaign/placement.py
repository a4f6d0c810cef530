"""Fits cases to a cluster's nodes. Like the plan, this is a pure function of its arguments."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchloom._campaign.cases import Case, describe_params
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial
from benchloom._core.labels import selects
from benchloom._core.step import Step

_OR_WAIT = ", or set wait_for_nodes to wait for an autoscaler"


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int
    info: dict[str, Any]
    id: str = ""
    address: str = "127.0.0.1"
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Allocation:
    """Trials that run while holding the same nodes: `count` of the `eligible` ones."""

    step: PlannedStep
    trials: list[PlannedTrial]
    eligible: list[Node]
    count: int


def plan_allocations(plan: Plan, cluster: Sequence[Node]) -> list[Allocation]:
    """Group the plan's trials into allocations. Raise if some case has no node that can run it."""
    for step in plan.steps:
        for case in step.cases:
            if not (nodes := selected(case.config, cluster)):
                _check_labels(case, plan, cluster)
            # Where a case goes to each node, those that cannot run it get a row that says so.
            if case.config.placement == "any" or not nodes or (case.config.gpus and not any(n.gpus for n in nodes)):
                _check(case, plan, nodes)
    return [
        allocation
        for step in plan.steps
        for trials in step.rounds
        for allocation in allocations_of(step, trials, cluster)
    ]


def selected(config: Step, cluster: Sequence[Node]) -> Sequence[Node]:
    """The nodes that a step's `labels` select. The step treats them as the whole cluster."""
    return [node for node in cluster if selects(config.labels, node.labels)] if config.labels else cluster


def decided(config: Step, nodes: Sequence[Node], cluster: Sequence[Node]) -> Step:
    """The config with `gpus`, `ranks` and `threads` filled in, for a trial on `nodes`."""
    gpus, ranks = shape(config, cluster)
    # Threads that share a core slow dense arithmetic down, so the default counts cores.
    cores = min(min(node.cpus, node.info["cpu"]["cores"] or node.cpus) for node in nodes)
    return config.model_copy(update={"gpus": gpus, "ranks": ranks, "threads": config.threads or max(1, cores // ranks)})


def allocations_of(step: PlannedStep, trials: list[PlannedTrial], cluster: Sequence[Node]) -> Iterator[Allocation]:
    """The allocations for the trials of one repeat. In a resumed run, a trial may be placed on a node that is gone."""
    named, by_nodes = {node.name: node for node in cluster}, defaultdict(list)
    for trial in trials:
        by_nodes[trial.location.nodes if trial.location else ()].append(trial)
    for names, there in by_nodes.items():
        present = [named[name] for name in names if name in named]
        yield from [Allocation(step, there, present, len(names))] if names else _allocations(step, there, cluster)


def _allocations(step: PlannedStep, trials: list[PlannedTrial], cluster: Sequence[Node]) -> Iterator[Allocation]:
    """One allocation for all these trials, so that they are compared on the same nodes.

    With `spread`, or if no node suits them all, each trial gets its own allocation.
    """
    eligible = [node for node in cluster if all(fits(trial.case.config, node, cluster) for trial in trials)]
    count, is_spread = max(trial.case.config.nodes for trial in trials), trials[0].case.config.spread
    if (len(eligible) >= count and not is_spread) or len(trials) == 1:
        yield Allocation(step, trials, eligible, count)
    else:
        for trial in trials:
            yield from _allocations(step, [trial], cluster)


def shape(config: Step, cluster: Sequence[Node]) -> tuple[int, int]:
    """The number of GPUs and the number of ranks on each node."""
    gpus = config.gpus
    if gpus == "all":
        gpus = max([1, *(node.gpus for node in selected(config, cluster))])
    elif gpus is None:
        gpus = (config.ranks or 1) if any(node.gpus for node in selected(config, cluster)) else 0
    return gpus, config.ranks or gpus or 1


def fits(config: Step, node: Node, cluster: Sequence[Node]) -> bool:
    gpus, ranks = shape(config, cluster)
    return gpus <= node.gpus and ranks * (config.threads or 1) <= node.cpus and selects(config.labels, node.labels)


def hardware(node: Node) -> str:
    gpus = sorted({gpu.get("name", "") for gpu in node.info["accelerators"].get("gpus", ())})
    return " ".join([f"{node.cpus} CPU(s)", node.info["cpu"].get("model", ""), f"with {node.gpus} GPU(s)", *gpus])


def _check_labels(case: Case, plan: Plan, cluster: Sequence[Node]) -> None:
    if labels := case.config.labels:
        values = {name: sorted({node.labels[name] for node in cluster if name in node.labels}) for name in labels}
        have = "; ".join(f"{name} is {', '.join(found) or 'not set'}" for name, found in values.items())
        message = f"no node has the labels {describe_params(labels)}. On this cluster, {have}. Change labels{_OR_WAIT}."
        raise plan.source.error(("steps", case.step, "labels"), message)


def _check(case: Case, plan: Plan, cluster: Sequence[Node]) -> None:
    config = case.config
    if (fitting := sum(fits(config, node, cluster) for node in cluster)) >= config.nodes:
        return
    gpus, ranks = shape(config, cluster)
    if fitting:
        key = "nodes"
    elif gpus > max((node.gpus for node in cluster), default=0):
        key = "gpus" if config.gpus else "ranks"
    else:
        key = "threads" if config.threads else "ranks"
    shapes = Counter(f"{node.cpus} CPU(s) and {node.gpus} GPU(s)" for node in cluster)
    raise plan.source.error(
        ("steps", case.step, *(["matrix"] if key in case.params else []), key),
        f"{case.label} asks for {config.nodes} node(s) with {ranks * (config.threads or 1)} CPU(s) and {gpus} GPU(s), "
        f"but there are {'; '.join(f'{count} with {size}' for size, count in shapes.items()) or 'none'}"
        f"{' with its labels' if config.labels else ''}. "
        f"Lower {key}, give --ray a cluster that has them{_OR_WAIT}.",
    )
