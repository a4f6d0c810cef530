"""Spreads a plan over a cluster: a trial for each node, GPU or pair of nodes, where a step's `placement` asks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from benchloom._campaign.cases import Case
from benchloom._campaign.pairing import Groups, Pair, pair_rounds, screening_round
from benchloom._campaign.placement import Node, decided, fits, selected, shape
from benchloom._campaign.plan import Location, Plan, PlannedStep
from benchloom._core.errors import InputError
from benchloom._core.step import Step


def with_locations(plan: Plan, cluster: Sequence[Node]) -> Plan:
    return replace(plan, steps=[_spread_step(step, cluster) for step in plan.steps])


def groups_of(config: Step, cluster: Sequence[Node]) -> Groups:
    """The nodes that can run a case, each with its value of the label `group_by`."""
    nodes, label = selected(config, cluster), config.group_by
    able = [node for node in nodes if not _problem(config, node, nodes)]
    if label and (lacking := [node.name for node in able if label not in node.labels]):
        raise InputError(f"group_by is {label}, and {', '.join(lacking[:8])} lack(s) that label. Label every node.")
    return {node.name: node.labels[label] if label else "" for node in able}


def on_pairs(config: Step, pairs: Iterable[Pair], cluster: Sequence[Node]) -> Iterator[tuple[Location, Step]]:
    named, on_two = {node.name: node for node in cluster}, config.model_copy(update={"nodes": 2})
    for pair in pairs:
        yield Location(pair), _decided(on_two, [named[name] for name in pair], cluster)


def _spread_step(step: PlannedStep, cluster: Sequence[Node]) -> PlannedStep:
    cases = {case.id: _for_cluster(case, cluster) for case in step.cases}
    rounds = [
        [
            replace(trial, case=replace(case, config=config), location=location)
            for trial in trials
            for case in [cases[trial.case.id]]
            for location, config in _locations(case.config, selected(case.config, cluster))
        ]
        for trials in (*step.rounds, *step.spare)
    ]
    first = len(step.rounds)
    return replace(step, cases=list(cases.values()), rounds=rounds[:first], spare=rounds[first:])


def _for_cluster(case: Case, cluster: Sequence[Node]) -> Case:
    if case.without_gpus and not any(node.gpus for node in selected(case.config, cluster)):
        return replace(case, config=case.without_gpus)
    return case


def _locations(config: Step, cluster: Sequence[Node]) -> Iterator[tuple[Location | None, Step]]:
    if config.placement == "any":
        yield None, config
        return
    problems = {node.name: _problem(config, node, cluster) for node in cluster}
    able = [node for node in cluster if not problems[node.name]]
    if config.is_on_pairs and len(able) == 1:
        problems[able.pop().name] = f"{config.placement} needs a second node that can run it."
    yield from ((Location((name,), problem=problem), config) for name, problem in problems.items() if problem)
    if config.placement == "each-pair":
        rounds = pair_rounds([node.name for node in able])
        yield from on_pairs(config, (pair for pairs in rounds for pair in pairs), cluster)
    elif config.placement == "screened-pairs":  # Its later rounds depend on the results.
        yield from on_pairs(config, screening_round(groups_of(config, cluster), {}, config.seed), cluster)
    else:
        yield from (each for node in able for each in _on_node(config, node, cluster))


def _on_node(config: Step, node: Node, cluster: Sequence[Node]) -> Iterator[tuple[Location, Step]]:
    settled = _decided(config, [node], cluster)
    if config.placement == "each-gpu" and node.gpus:
        if config.parallel and not config.threads:
            settled = settled.model_copy(update={"threads": max(1, (settled.threads or 1) // node.gpus)})
        yield from ((Location((node.name,), gpu, f"cuda:{gpu}"), settled) for gpu in range(node.gpus))
    else:
        device = "cpu" if not settled.gpus else "cuda:0" if settled.gpus == 1 else None
        yield Location((node.name,), device=device), settled


def _decided(config: Step, nodes: Sequence[Node], cluster: Sequence[Node]) -> Step:
    """The config for a trial on these nodes. `gpus: all` means the node's GPUs, or for a pair the smaller number."""
    return decided(config, nodes, [min(nodes, key=lambda node: node.gpus)] if config.gpus == "all" else cluster)


def _problem(config: Step, node: Node, cluster: Sequence[Node]) -> str | None:
    among = [node] if config.gpus == "all" else cluster
    if fits(config, node, among):
        return None
    gpus, ranks = shape(config, among)
    cpus = ranks * (config.threads or 1)
    return f"It needs {cpus} CPU(s) and {gpus} GPU(s), and the node has {node.cpus} and {node.gpus}."
