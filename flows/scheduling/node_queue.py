"""Hands out nodes in the plan's order. Ray does not start waiting work in the order that it was submitted."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from benchloom._campaign.placement import Allocation, Node
from benchloom._campaign.plan import PlannedStep


class NodeQueue:
    """An allocation may pass an earlier one only if that waits for another step, or has no use for the same nodes."""

    def __init__(self, steps: Sequence[PlannedStep], allocations: Iterable[Allocation], size: int) -> None:
        self._steps, self._size = steps, size
        self._waiting: dict[str, deque[Allocation]] = defaultdict(deque)
        self._admitted: dict[str, deque[tuple[Allocation, list[Node]]]] = defaultdict(deque)
        self._unfinished: Counter[str] = Counter()
        self._taken: set[str] = set()
        self._lost: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False
        self.add(allocations)

    def add(self, allocations: Iterable[Allocation]) -> None:
        with self._changed:
            for allocation in allocations:
                self._waiting[allocation.step.name].append(allocation)
                self._unfinished[allocation.step.name] += 1
            self._admit()

    def add_node(self, node: Node, like: Node) -> None:
        """The node can take each waiting allocation that `like` can, unless a placement has chosen the nodes."""
        with self._changed:
            self._size += 1
            for allocation in (
                allocation
                for line in self._waiting.values()
                for allocation in line
                if not allocation.trials[0].location
            ):
                if like in allocation.eligible and node not in allocation.eligible:
                    allocation.eligible.append(node)
            self._admit()

    def admitted(self, step: str) -> Iterator[tuple[Allocation, list[Node]]]:
        """The step's allocations as they get their nodes, until all have left. One gets none if too few are left."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._admitted[step] or not self._unfinished[step])
                if self._closed or not self._admitted[step]:
                    return
                admission = self._admitted[step].popleft()
            yield admission

    def leave(
        self, allocation: Allocation, nodes: Iterable[Node], lost: Iterable[str] = (), again: Sequence[Allocation] = ()
    ) -> None:
        """The allocations in `again` are next in line, and the nodes in `lost` are handed out no more."""
        with self._changed:
            self._taken.difference_update(node.name for node in nodes)
            self._lost.update(lost)
            self._waiting[allocation.step.name].extendleft(reversed(again))
            self._unfinished[allocation.step.name] += len(again) - 1
            self._admit()

    def swap(self, allocation: Allocation, nodes: Sequence[Node], busy: Collection[str]) -> list[Node]:
        """Other nodes for an allocation, if enough are free of all work. `busy` has the ids of those that are not."""
        with self._changed:
            others = self._taken - {node.name for node in nodes}
            free = [node for node in self._free(allocation, others | self._lost) if node.id not in busy]
            if len(free) < allocation.count or free[: allocation.count] == list(nodes):
                return []
            self._taken = others | {node.name for node in free[: allocation.count]}
            self._admit()
            return free[: allocation.count]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _admit(self) -> None:
        with self._changed:
            reserved = self._taken | self._lost
            over: set[str] = set()  # On a resume, a step with no allocations still stands behind those that it needs.
            for step in self._steps:
                if over.issuperset(step.after):
                    over.update([] if self._unfinished[step.name] else [step.name])
                    self._admit_from(self._waiting[step.name], reserved)
            self._changed.notify_all()

    def _admit_from(self, line: deque[Allocation], reserved: set[str]) -> None:
        passed = []
        while line and (len(reserved) < self._size or not self._taken):
            allocation = line.popleft()
            nodes = self._free(allocation, reserved)[: allocation.count]
            if len(nodes) < allocation.count and len(self._free(allocation, self._lost)) < allocation.count:
                self._admitted[allocation.step.name].append((allocation, []))
                continue
            reserved.update(node.name for node in nodes)  # Also for one that waits for more, or it might for ever.
            if len(nodes) == allocation.count:
                self._taken.update(node.name for node in nodes)
                self._admitted[allocation.step.name].append((allocation, nodes))
            else:
                passed.append(allocation)
        line.extendleft(reversed(passed))

    def _free(self, allocation: Allocation, but: set[str]) -> list[Node]:
        """Nodes without GPUs go first, to leave the others to those who need them."""
        return sorted((node for node in allocation.eligible if node.name not in but), key=lambda node: node.gpus)
