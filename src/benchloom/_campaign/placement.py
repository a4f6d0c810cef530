"""Fits cases to a cluster's nodes. Like the plan, this is a pure function of its arguments."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from benchloom._campaign.cases import Case
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial
from benchloom.tasks.step import Step


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int
    info: dict[str, Any]
    id: str = ""
    address: str = "127.0.0.1"


@dataclass(frozen=True, eq=False)
class Turn:
    """Trials that run one after another while holding the same nodes: `count` of the `eligible` ones."""

    step: PlannedStep
    trials: list[PlannedTrial]
    eligible: list[Node]
    count: int


def plan_turns(plan: Plan, cluster: Sequence[Node]) -> list[Turn]:
    """Raise if no node can run some case."""
    for step in plan.steps:
        for case in step.cases:
            # Where a case goes to each node, those that cannot run it get a row that says so.
            if case.config.placement == "any" or (case.config.gpus and not any(node.gpus for node in cluster)):
                _check(case, plan, cluster)
    return [turn for step in plan.steps for trials in step.rounds for turn in _turns_by_spot(step, trials, cluster)]


def decided(config: Step, nodes: Sequence[Node], cluster: Sequence[Node]) -> Step:
    """The config with `gpus`, `ranks` and `threads` filled in, for a trial on `nodes`."""
    gpus, ranks = shape(config, cluster)
    # Threads that share a core slow dense arithmetic down, so the default counts cores.
    cores = min(min(node.cpus, node.info["cpu"]["cores"] or node.cpus) for node in nodes)
    return config.model_copy(update={"gpus": gpus, "ranks": ranks, "threads": config.threads or max(1, cores // ranks)})


def _turns_by_spot(step: PlannedStep, trials: list[PlannedTrial], cluster: Sequence[Node]) -> Iterator[Turn]:
    named, by_nodes = {node.name: node for node in cluster}, defaultdict(list)
    for trial in trials:
        by_nodes[trial.spot.nodes if trial.spot else ()].append(trial)
    for names, there in by_nodes.items():
        yield from (
            [Turn(step, there, [named[name] for name in names], len(names))] if names else _turns(step, there, cluster)
        )


def _turns(step: PlannedStep, trials: list[PlannedTrial], cluster: Sequence[Node]) -> Iterator[Turn]:
    """A repeat's cases share their nodes, so that they compare. Where no node suits them all, each goes alone."""
    eligible = [node for node in cluster if all(fits(trial.case.config, node, cluster) for trial in trials)]
    if len(eligible) >= (count := max(trial.case.config.nodes for trial in trials)):
        yield Turn(step, trials, eligible, count)
    else:
        for trial in trials:
            yield from _turns(step, [trial], cluster)


def shape(config: Step, cluster: Sequence[Node]) -> tuple[int, int]:
    """GPUs and ranks per node."""
    gpus = config.gpus
    if gpus == "all":
        gpus = max([1, *(node.gpus for node in cluster)])
    elif gpus is None:
        gpus = (config.ranks or 1) if any(node.gpus for node in cluster) else 0
    return gpus, config.ranks or gpus or 1


def fits(config: Step, node: Node, cluster: Sequence[Node]) -> bool:
    gpus, ranks = shape(config, cluster)
    return gpus <= node.gpus and ranks * (config.threads or 1) <= node.cpus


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
        f"but there are {'; '.join(f'{count} with {size}' for size, count in shapes.items()) or 'none'}. "
        f"Lower {key}, or give --ray a cluster that has them.",
    )
