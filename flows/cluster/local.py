"""The executor that needs no Ray: the agent lives in this process, and a thread hosts each job."""

import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from benchloom._campaign.placement import Node
from benchloom._campaign.plan import Plan
from benchloom._core.errors import InputError
from benchloom.flows.cluster.executor import NodeError
from benchloom.tasks.worker.agent import Agent
from benchloom.tasks.worker.job import Ended, Job, run_job

_T = TypeVar("_T")


def this_machine() -> Node:
    return Node(socket.gethostname(), len(os.sched_getaffinity(0)), 0, {}, "local")


class LocalExecutor:
    """Runs the jobs of all its `nodes` on this machine, with their scratch folders under `scratch`.

    With `shows_output`, a rank has this process's standard input, and prints to its standard error, for a debugger.
    """

    def __init__(self, nodes: Sequence[Node], *, scratch: str | None = None, shows_output: bool = False) -> None:
        self._nodes, self._scratch, self.shows_output = list(nodes), scratch, shows_output
        self._agents: dict[str, tuple[Agent, threading.Lock]] = {}

    def nodes(self) -> list[Node]:
        return self._nodes

    def await_nodes(self, plan: Plan) -> None:
        """No node can join."""

    def start_agent(self, node: Node, env: dict[str, str]) -> None:
        self._agents[node.id] = Agent(secrets.token_hex(8), env, self._scratch), threading.Lock()

    def end_agents(self) -> None:
        for agent, _ in self._agents.values():
            agent.close()

    def tell(self, node: Node, method: str, *arguments: Any) -> Future[Any]:
        (agent, alone), future = self._agents[node.id], Future[Any]()
        with alone:
            _fulfil(future, node, partial(getattr(agent, method), *arguments))
        return future

    def holding(self, nodes: Sequence[Node], give_up: Callable[[int], bool]) -> AbstractContextManager[bool]:
        """No other run has these nodes."""
        return nullcontext(True)

    def submit(self, job: Job, node: Node, cpus: int | None = None) -> Future[Ended]:
        future = Future[Ended]()
        shown, stdin = ((sys.stderr, sys.stderr), None) if self.shows_output else (None, subprocess.DEVNULL)
        run = partial(run_job, job, self.variables(node), shown, stdin, future.cancelled)
        threading.Thread(target=_fulfil, args=(future, node, run), daemon=True).start()
        return future

    def variables(self, node: Node) -> dict[str, str]:
        """The environment that a node's jobs inherit."""
        return dict(os.environ)


def _fulfil(future: Future[_T], node: Node, call: Callable[[], _T]) -> None:
    with suppress(InvalidStateError):  # It was cancelled.
        try:
            result = call()
        except Exception as error:
            failure = NodeError(f"{node.name}: {error if isinstance(error, InputError | OSError) else repr(error)}")
            failure.__cause__ = error
            future.set_exception(failure)
        else:
            future.set_result(result)
