"""Puts nodes that join during a run to work, if they are like one that it began with."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from itertools import count

from benchloom._campaign.placement import Allocation, Node, hardware, selected
from benchloom._core.errors import InputError
from benchloom._runs.progress import log
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.nodes import Cluster, StoppedError, living_nodes

_LOOK_SECONDS, _END_SECONDS = 3, 10


class JoiningNodes:
    """`check` raises if a node is unfit for some allocations. `add_node` takes a node, and one that it is like."""

    def __init__(
        self,
        cluster: Cluster,
        allocations: list[Allocation],
        check: Callable[[list[Allocation]], None],
        add_node: Callable[[Node, Node], None],
    ) -> None:
        self._cluster, self._check, self._add_node = cluster, check, add_node
        # A placement has chosen its nodes already. One allocation of each set of cases is enough to check a node with.
        free = (allocation for allocation in allocations if not allocation.trials[0].location)
        self._allocations = list(
            {frozenset(trial.case.id for trial in allocation.trials): allocation for allocation in free}.values()
        )

    @contextmanager
    def looked_for(self, seen: set[str]) -> Iterator[None]:
        """`seen` has the ids of all nodes that were there at the start."""
        thread = threading.Thread(target=copy_context().run, args=(self._look, seen), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._cluster.stop.set()
            thread.join(_END_SECONDS)  # It may be waiting on a head that has died.

    def _look(self, seen: set[str]) -> None:
        while self._allocations and not self._cluster.stop.wait(max(_LOOK_SECONDS, 3 * self._cluster.look_seconds)):
            for node in (
                node for node in living_nodes(self._cluster.executor, self._cluster.nodes) if node.id not in seen
            ):
                seen.add(node.id)
                try:
                    self._try(node)
                except (InputError, NodeError) as error:
                    log.warning("%s has joined the cluster, and is left out of this run: %s", node.name, error)
                except StoppedError:
                    return

    def _try(self, node: Node) -> None:
        if not any(selection := self._selection(node)):
            return
        taken = {each.name for each in self._cluster.nodes}  # A node that comes back is a new one.
        name = next(each for n in count() if (each := f"{node.name}-{n}" if n else node.name) not in taken)
        self._cluster.start_agent(node)
        node = self._cluster.described(replace(node, name=name))
        alike = (
            each
            for each in self._cluster.nodes
            if (hardware(each), self._selection(each)) == (hardware(node), selection)
        )
        if not (like := next(alike, None)):
            raise InputError(f"it has {hardware(node)}, unlike the nodes that the run's steps use.")
        self._check(
            [replace(allocation, eligible=[node]) for allocation in self._allocations if like in allocation.eligible]
        )
        self._add_node(node, like)
        log.info("%s has joined the cluster, and takes trials from now on", node.name)

    def _selection(self, node: Node) -> list[bool]:
        return [
            bool(selected(trial.case.config, [node])) for allocation in self._allocations for trial in allocation.trials
        ]
