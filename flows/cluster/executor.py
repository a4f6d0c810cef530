"""Where a run's jobs are carried out. `on_ray.py` and `local.py` are its two forms."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol

from benchloom._campaign.placement import Node
from benchloom._campaign.plan import Plan
from benchloom.tasks.worker.job import Ended, Job


class NodeError(RuntimeError):
    """A node has left, or did not do what it was asked."""


class WorkerDiedError(NodeError):
    """The process that hosted a job was killed."""


class Executor(Protocol):
    """Its futures fail only with a NodeError. Cancelling one ends its job."""

    shows_output: bool  # What a rank prints goes to this process's terminal.

    def nodes(self) -> list[Node]:
        """The living nodes that have CPUs, without their `info`. Each has its host's name, which may be shared."""

    def await_nodes(self, plan: Plan) -> None:
        """Wait for the nodes that the plan lacks, as long as it allows."""

    def start_agent(self, node: Node, env: dict[str, str]) -> None: ...

    def end_agents(self) -> None: ...

    def tell(self, node: Node, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the node's agent. The agent takes its calls in order."""

    def holding(self, nodes: Sequence[Node], give_up: Callable[[int], bool]) -> AbstractContextManager[bool]:
        """Reserve whole nodes, all together or not at all, and yield whether that was done.

        While other work has them, `give_up` is called with the seconds waited.
        """

    def submit(self, job: Job, node: Node, cpus: int | None = None) -> Future[Ended]:
        """Start a job. A rank names the `cpus` that it takes of its node, which must be held. A chore takes none."""
