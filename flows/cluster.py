"""The flow's connection to Ray: the nodes, their agents, and holding nodes for a turn."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError
from ray.job_config import JobConfig
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from benchloom._campaign.placement import Node
from benchloom._errors import InputError
from benchloom._progress import log
from benchloom._services.reach import check_ray
from benchloom.tasks.remote import NodeAgent

# Holding a node's CPUs keeps out all that asks for one. This share of its own resource also keeps out other campaigns.
_NODE_SHARE = 0.95


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    agents: dict[str, Any]  # By node id.


@contextmanager
def joined(address: str, name: str) -> Iterator[Cluster]:
    """Connect to a running cluster, unless this process is connected already, and put an agent on each node."""
    with _connection(address, name):
        records = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        records.sort(key=lambda node: (node["NodeManagerHostname"], node["NodeID"]))
        agents = {node["NodeID"]: _agent(node["NodeID"]) for node in records}
        try:
            yield Cluster(_nodes(records, agents), agents)
        finally:
            with suppress(RayError):
                ray.get([agent.close.remote() for agent in agents.values()], timeout=10)
            for agent in agents.values():
                ray.kill(agent)


@contextmanager
def holding(nodes: Sequence[Node], stop: threading.Event) -> Iterator[PlacementGroup]:
    """Reserve whole nodes, all together or not at all, with one bundle each. If `stop` is set, give up waiting."""
    group = placement_group(
        [{"CPU": node.cpus, "GPU": node.gpus, f"node:{node.address}": _NODE_SHARE} for node in nodes],
        bundle_label_selector=[{"ray.io/node-id": node.id} for node in nodes],
    )
    try:
        waited = 0
        while not stop.is_set() and not lost(nodes) and not group.wait(timeout_seconds=1):
            if (waited := waited + 1) % 300 == 5:
                log.warning("Waiting for other work to leave %s", ", ".join(node.name for node in nodes))
        yield group
    finally:
        remove_placement_group(group)


def lost(nodes: Sequence[Node]) -> list[str]:
    """The names of those that have left the cluster. Ray would wait on them for ever."""
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return [node.name for node in nodes if node.id not in alive]


@contextmanager
def _connection(address: str, name: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    check_ray(address)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        job = JobConfig(metadata={"job_name": name})
        ray.init(address, job_config=job, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error} Check --ray and RAY_ADDRESS.") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray has replaced the one through which Prefect cancels a run.
    try:
        yield
    finally:
        ray.shutdown()


def _agent(node_id: str) -> Any:
    actor: Any = ray.remote(NodeAgent)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    # Its many small calls would bury the trials in the dashboard's list of tasks.
    return actor.options(num_cpus=0, scheduling_strategy=there, enable_task_events=False).remote()


def _nodes(records: list[dict[str, Any]], agents: dict[str, Any]) -> list[Node]:
    try:
        infos = ray.get([agents[record["NodeID"]].info.remote() for record in records])
    except RayError as error:
        raise InputError(f"A node cannot run Benchloom. Install the same version on every node.\n{error}") from None
    hosts = Counter(record["NodeManagerHostname"] for record in records)
    seen: Counter[str] = Counter()
    nodes = []
    for record, info in zip(records, infos, strict=True):
        host, resources = record["NodeManagerHostname"], record["Resources"]
        seen[host] += 1
        name = host if hosts[host] == 1 else f"{host}-{seen[host]}"
        cpus, gpus = int(resources["CPU"]), int(resources.get("GPU", 0))
        nodes.append(Node(name, cpus, gpus, info, record["NodeID"], record["NodeManagerAddress"]))
    return nodes
