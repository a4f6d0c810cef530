"""The nodes of a run: their names, their agents, and waiting on them without waiting for ever."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from importlib import metadata
from itertools import count
from typing import Any, TypeVar

from benchloom._campaign.placement import Node
from benchloom._core.errors import InputError
from benchloom.flows.cluster.executor import Executor, NodeError
from benchloom.tasks.worker.job import Job

POLL_SECONDS = 0.5
_ANSWER_SECONDS = 120
_GRACE_SECONDS = 5
_AT_ONCE = 64
_NODES_AT_FULL_RATE, _LONGEST_LOOK_SECONDS = 3, 5
_T = TypeVar("_T")


class StoppedError(RuntimeError):
    """The run was stopped during a long wait."""


class Cluster:
    """The run's nodes and their agents. `env` has the campaign's environment variables."""

    def __init__(self, executor: Executor, env: dict[str, str]) -> None:
        self.nodes: list[Node] = []
        self.executor, self.stop, self._env = executor, threading.Event(), env
        self._alive: set[str] = set()
        self._asked_at = time.monotonic()

    @property
    def look_seconds(self) -> float:
        """The time between two looks at a trial, or at the nodes. It grows with the cluster, which one flow watches."""
        return min(POLL_SECONDS * max(1, len(self.nodes) / _NODES_AT_FULL_RATE), _LONGEST_LOOK_SECONDS)

    def start_agent(self, node: Node) -> None:
        self.executor.start_agent(node, self._env)
        self._alive.add(node.id)

    def described(self, node: Node) -> Node:
        """The node with its system `info`, which its agent reports."""
        try:
            info = self.wait(node, self.tell(node, "info"), 600)
        except NodeError as error:
            raise InputError(f"{node.name} cannot run Benchloom. Install its dependencies there.\n{error}") from None
        info["packages"]["benchloom"] = metadata.version("benchloom")  # The shipped one, whatever is installed there.
        return replace(node, info=info)

    def lost(self, nodes: Sequence[Node]) -> list[str]:
        """The names of those `nodes` that have left the cluster. Ray would wait on them for ever."""
        if time.monotonic() - self._asked_at > self.look_seconds:  # One question serves all trials in flight.
            self._count_again()
        return [node.name for node in nodes if node.id not in self._alive]

    def examine(self, nodes: Sequence[Node]) -> None:
        """After a failure, check which of these nodes still live.

        A node's trial dies before Ray misses the node, and the node must not get another trial meanwhile.
        """
        for node in nodes:
            try:
                if not self.ask(node, "is_alive"):
                    self._alive.discard(node.id)
            except NodeError:  # It has left, or has long been silent.
                self._alive.discard(node.id)
            except StoppedError:
                return

    def check(self, nodes: Sequence[Node]) -> None:
        if gone := self.lost(nodes):
            raise NodeError(f"Node {', '.join(gone)} has left the cluster.")

    def tell(self, node: Node, method: str, *arguments: Any) -> Future[Any]:
        return self.executor.tell(node, method, *arguments)

    def ask(self, node: Node, method: str, *arguments: Any, slow: bool = False) -> Any:
        """Call a method of the node's agent, and wait for the result.

        A `slow` call, such as one on a large file, has no time limit, but ends when the run is stopped.
        """
        return (self.wait if slow else self.answer)(node, self.tell(node, method, *arguments))

    def answer(self, node: Node, result: Future[Any]) -> Any:
        """Wait for the result of a quick call.

        A run that is stopping still waits a little, to end its ranks and get their last rows.
        """
        return self.wait(node, result, _ANSWER_SECONDS, grace=_GRACE_SECONDS)

    def chore(self, job: Job, node: Node, seconds: float | None = None) -> Any:
        """Run a job that prepares the node, and return its result."""
        task = self.executor.submit(job, node)
        try:
            ended = self.wait(node, task, seconds)
        finally:
            task.cancel()
        if ended.exit.code:
            raise NodeError(f"{node.name}: {ended.result or f'its {job.name} {ended.exit}.'}")
        return ended.result

    def wait(self, node: Node, result: Future[_T], seconds: float | None = None, *, grace: float = 0) -> _T:
        start = time.monotonic()
        while not futures.wait([result], timeout=POLL_SECONDS).done:
            self.check([node])
            if self.stop.is_set() and time.monotonic() - start > grace:
                raise StoppedError
            if seconds and time.monotonic() - start > seconds:
                raise NodeError(f"{node.name} did not answer within {seconds:g} s.")
        if result.exception():
            self._count_again()
            self.check([node])
        return result.result()

    def on_each(self, nodes: Sequence[Node], function: Callable[[Node], _T]) -> list[_T]:
        """Call `function` for all the nodes at once."""
        if len(nodes) <= 1:
            return list(map(function, nodes))
        with ThreadPoolExecutor(min(len(nodes), _AT_ONCE)) as pool:
            calls = [pool.submit(copy_context().run, function, node) for node in nodes]
            try:
                return [call.result() for call in calls]
            except BaseException as error:
                if not isinstance(error, Exception):  # Ctrl-C, or a signal to stop.
                    self.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def _count_again(self) -> None:
        self._asked_at = time.monotonic()
        self._alive &= {node.id for node in self.executor.nodes()}


@contextmanager
def joined(executor: Executor, nodes: list[Node], env: dict[str, str]) -> Iterator[Cluster]:
    """Put an agent on each node."""
    cluster = Cluster(executor, env)
    try:
        for node in nodes:
            cluster.start_agent(node)
        cluster.nodes = cluster.on_each(nodes, cluster.described)
        yield cluster
    finally:
        executor.end_agents()


def living_nodes(executor: Executor, former: Sequence[Node] = ()) -> list[Node]:
    """The living nodes that have CPUs, without their `info`.

    A node that is among the `former` ones keeps its name. If several nodes share a host, their names get a number.
    """
    found = sorted(executor.nodes(), key=lambda node: (node.name, node.id))
    hosts, ids = Counter(node.name for node in found), {node.id for node in found}
    names = {node.id: node.name for node in former if node.id in ids}
    for node in found:
        choices = iter([node.name]) if hosts[node.name] == 1 else (f"{node.name}-{number}" for number in count(1))
        names[node.id] = names.get(node.id) or next(each for each in choices if each not in names.values())
    return [replace(node, name=names[node.id]) for node in found]
