"""Reserves nodes with Ray's placement groups, which end with the flow however it ends."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from benchloom._campaign.placement import Node, fits, shape
from benchloom._campaign.plan import Plan
from benchloom._core.step import Step
from benchloom._runs.progress import log

# Holding a node's CPUs keeps out all that asks for one. This share of its own resource also keeps out other campaigns.
_NODE_SHARE = 0.95
# A node reports what is free every 0.1 s. Ray puts off a request that comes before that report for up to a second.
_REPORT_SECONDS = 0.15
_IDLE_SECONDS = 0.25
_SHARED_SECONDS = 10


@dataclass(eq=False)
class _Reservation:
    nodes: list[str]  # Their ids, in the order of the group's bundles.
    group: PlacementGroup
    since: float = field(default_factory=time.monotonic)
    lapse: threading.Timer | None = None  # It runs while nothing uses the reservation.


class Reservations:
    """A run's reserved nodes.

    Reserving anew takes longer than a short trial, so a reservation that is asked for again at once is used again. That
    ends after `_SHARED_SECONDS`, so that other work gets its turn.
    """

    def __init__(self) -> None:
        self._by_node: dict[str, _Reservation] = {}
        self._freed_at: dict[str, float] = {}
        self._lock = threading.RLock()

    @contextmanager
    def holding(self, nodes: Sequence[Node], give_up: Callable[[int], bool]) -> Iterator[bool]:
        held = self._kept([node.id for node in nodes]) or self._reserve(nodes, give_up)
        try:
            yield bool(held)
        finally:
            if held:
                self._keep(held)

    def inside(self, node: Node) -> PlacementGroupSchedulingStrategy:
        held = self._by_node[node.id]
        return PlacementGroupSchedulingStrategy(held.group, held.nodes.index(node.id))

    def close(self) -> None:
        with self._lock:
            for held in set(self._by_node.values()):
                self._free(held)

    def _kept(self, nodes: list[str]) -> _Reservation | None:
        """The unused reservation of just these nodes. Any other that has one of them is given back."""
        with self._lock:
            for held in {self._by_node[node] for node in nodes if node in self._by_node}:
                if held.lapse and held.nodes == nodes:
                    held.lapse.cancel()
                    held.lapse = None
                    return held
                if held.lapse:
                    self._free(held)
        return None

    def _reserve(self, nodes: Sequence[Node], give_up: Callable[[int], bool]) -> _Reservation | None:
        ids, waited = [node.id for node in nodes], 0
        time.sleep(max(0, *(self._freed_at.get(each, 0) + _REPORT_SECONDS - time.monotonic() for each in ids)))
        bundles = [{"CPU": node.cpus, "GPU": node.gpus, f"node:{node.address}": _NODE_SHARE} for node in nodes]
        with ExitStack() as unless_held:
            group = _group(bundles, [{"ray.io/node-id": each} for each in ids], unless_held)
            while not group.wait(timeout_seconds=1):
                if give_up(waited := waited + 1):
                    return None
                if waited % 300 == 5:
                    log.warning("Waiting for other work to leave %s", ", ".join(node.name for node in nodes))
            unless_held.pop_all()
        with self._lock:
            held = _Reservation(ids, group)
            self._by_node |= dict.fromkeys(ids, held)
        return held

    def _keep(self, held: _Reservation) -> None:
        def lapse() -> None:
            with self._lock:
                if held.lapse is threading.current_thread():
                    self._free(held)

        with self._lock:
            if time.monotonic() - held.since > _SHARED_SECONDS:
                self._free(held)
            else:
                held.lapse = threading.Timer(_IDLE_SECONDS, lapse)
                held.lapse.start()

    def _free(self, held: _Reservation) -> None:
        held.lapse = None
        remove_placement_group(held.group)
        for node in held.nodes:
            self._by_node.pop(node, None)
            self._freed_at[node] = time.monotonic()


def await_nodes(plan: Plan, living_nodes: Callable[[], list[Node]]) -> None:
    """Show an autoscaler what the campaign lacks, largest first, until it is there or `wait_for_nodes` has passed."""
    deadline = time.monotonic() + (plan.campaign.wait_for_nodes or 0)
    cases = [case for step in plan.steps for case in step.cases]
    with ExitStack() as requests:
        asked = None
        while time.monotonic() < deadline:
            nodes = living_nodes()
            if not (lacking := [_request(case.config, nodes) for case in cases if not _is_met(case.config, nodes)]):
                return
            if (wanted := max(lacking, key=lambda each: (each[0].gpus, each[0].cpus, each[1]))) != asked:
                node, count = asked = wanted
                log.info("Waiting for %d node(s) with %d CPU(s) and %d GPU(s)", count, node.cpus, node.gpus)
                bundle = {"CPU": float(node.cpus), "GPU": float(node.gpus)}
                _group([bundle] * count, [node.labels] * count, requests)
            time.sleep(1)


def _request(config: Step, nodes: Sequence[Node]) -> tuple[Node, int]:
    """The smallest node that can run this config, with the selector as its labels, and how many such nodes it needs."""
    gpus, ranks = shape(config, nodes)
    return Node("", ranks * (config.threads or 1), gpus, {}, labels=config.labels), _count(config)


def _count(config: Step) -> int:
    return 2 if config.is_on_pairs else config.nodes


def _is_met(config: Step, nodes: Sequence[Node]) -> bool:
    return sum(fits(config, node, nodes) for node in nodes) >= _count(config)


def _group(bundles: list[dict[str, float]], selectors: list[dict[str, str]], until: ExitStack) -> PlacementGroup:
    group: PlacementGroup = placement_group(bundles, strategy="STRICT_SPREAD", bundle_label_selector=selectors)
    until.callback(remove_placement_group, group)
    return group
