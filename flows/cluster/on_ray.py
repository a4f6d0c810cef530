"""The executor on Ray: an actor for each node's agent, and a named task for each job, on a worker that is reused."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import (
    NodeDiedError,
    OutOfMemoryError,
    RayError,
    RayTaskError,
    RuntimeEnvSetupError,
    WorkerCrashedError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from benchloom._campaign.placement import Node
from benchloom._campaign.plan import Plan
from benchloom._core.errors import InputError
from benchloom._core.runtime_env import is_local
from benchloom.flows.cluster.connection import connected
from benchloom.flows.cluster.executor import NodeError, WorkerDiedError
from benchloom.flows.cluster.reservation import Reservations, await_nodes
from benchloom.tasks.worker.job import Ended, Job
from benchloom.tasks.worker.remote import JobFailedError, NodeAgent, hosted


@contextmanager
def on_ray(address: str, plan: Plan) -> Iterator["RayExecutor"]:
    with_runtime_envs = any(config.runtime_env for config in plan.configs)
    connection = connected(address, plan.campaign.name, with_runtime_envs=with_runtime_envs)
    with connection, closing(Reservations()) as reservations:
        yield RayExecutor(reservations)


class RayExecutor:
    shows_output = False

    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self._agents: dict[str, Any] = {}
        self._actor: Any = ray.remote(NodeAgent)
        # Ray's silent retry would mix two attempts' rows.
        self._task: Any = ray.remote(max_retries=0)(hosted)
        self._last_task: Any = ray.remote(max_retries=0, max_calls=1)(hosted)

    def nodes(self) -> list[Node]:
        living = (each for each in ray.nodes() if each["Alive"] and each["Resources"].get("CPU", 0) >= 1)
        return list(map(_node, living))

    def await_nodes(self, plan: Plan) -> None:
        await_nodes(plan, self.nodes)

    def start_agent(self, node: Node, env: dict[str, str]) -> None:
        # Its many small calls would bury the trials in the dashboard's list of tasks.
        options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
        agent = self._actor.options(scheduling_strategy=_on(node), **options).remote(secrets.token_hex(8), env)
        self._agents[node.id] = agent

    def end_agents(self) -> None:
        with suppress(RayError):
            closed = [agent.close.remote() for agent in self._agents.values()]
            ray.wait(closed, num_returns=len(closed), timeout=3)
        for agent in self._agents.values():
            ray.kill(agent)

    def tell(self, node: Node, method: str, *arguments: Any) -> Future[Any]:
        return _future(getattr(self._agents[node.id], method).remote(*arguments), node)

    def holding(self, nodes: Sequence[Node], give_up: Callable[[int], bool]) -> AbstractContextManager[bool]:
        return self._reservations.holding(nodes, give_up)

    def submit(self, job: Job, node: Node, cpus: int | None = None) -> Future[Ended]:
        if built := _built_by_ray(job):  # Ray then sets the variables too, as an installer may need them.
            job = replace(job, runtime_env={**job.runtime_env, "env_vars": {}})
        task = self._last_task if "nsight" in built else self._task  # Nsight writes its report when the worker ends.
        place = _on(node) if cpus is None else self._reservations.inside(node)
        try:
            options = task.options(name=job.name, num_cpus=cpus or 0, scheduling_strategy=place, runtime_env=built)
            reference = options.remote(job)
        except (TypeError, ValueError) as error:
            raise InputError(f"Ray refuses the runtime_env {json.dumps(built)}: {error}") from None
        future = _future(reference, node)
        future.add_done_callback(lambda done: done.cancelled() and ray.cancel(reference, force=True))
        return future


def _node(record: dict[str, Any]) -> Node:
    cpus, gpus = (int(record["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
    host, address = record["NodeManagerHostname"], record["NodeManagerAddress"]
    return Node(host, cpus, gpus, {}, record["NodeID"], address, record["Labels"])


def _on(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.id, soft=False)


def _built_by_ray(job: Job) -> dict[str, Any]:
    """The part of a job's `runtime_env` that only Ray can provide. Without one, any idle worker can host the job.

    Local folders have been copied as inputs, and go on the job's path.
    """
    env = {key: value for key, value in job.runtime_env.items() if key not in ("env_vars", "py_modules")}
    if is_local(env.get("working_dir", "://")):
        del env["working_dir"]
    if archives := [module for module in job.runtime_env.get("py_modules", ()) if not is_local(module)]:
        env["py_modules"] = [*ray.get_runtime_context().runtime_env.get("py_modules", []), *archives]
    return env | {"env_vars": dict(job.runtime_env.get("env_vars", {}))} if env else {}


def _future(reference: Any, node: Node) -> Future[Any]:
    """Ray's own future, with Ray's errors in Benchloom's words."""
    future = Future[Any]()

    def settle(rays: Future[Any]) -> None:
        cause = error.cause if isinstance(error := rays.exception(), RayTaskError) else error
        with suppress(InvalidStateError):  # It was cancelled.
            if isinstance(cause, JobFailedError):
                future.set_result(cause.args[0])
            elif error:
                future.set_exception(_worded(error, cause, node))
            else:
                future.set_result(rays.result())

    reference.future().add_done_callback(settle)
    return future


def _worded(error: BaseException, cause: BaseException | None, node: Node) -> NodeError:
    match cause:
        case RuntimeEnvSetupError():
            return NodeError(f"Ray could not set up the runtime_env on {node.name}.\n\n{error}")
        case NodeDiedError():
            return NodeError(f"Node {node.name} has left the cluster.")
        case WorkerCrashedError() | OutOfMemoryError():
            return WorkerDiedError(f"{node.name}: {error}")
        case InputError() | OSError():
            return NodeError(f"{node.name}: {cause}")
    return NodeError(f"{node.name}: {error}")
