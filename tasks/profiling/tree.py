"""Adds a trace's spans and a sampler's stacks up to a tree of calls, within the iterations' windows."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, NamedTuple

from benchloom.tasks.profiling.places import Place, Stack

if TYPE_CHECKING:
    from benchloom.tasks.profiling.trace import Kernel, Span, Trace


class Sample(NamedTuple):
    moment: int  # In nanoseconds.
    stack: Stack  # The Python functions that were running at it.
    slowing: float = 0  # How much the sampler slowed them: 1 if they were making many small calls.


class Windows:
    """Stretches of time that do not overlap, each from its start up to its end."""

    def __init__(self, stretches: Iterable[tuple[int, int]]) -> None:
        self._stretches = sorted(stretches)
        self._starts = [start for start, _ in self._stretches]
        self._before = [0, *accumulate(end - start for start, end in self._stretches)]

    def __len__(self) -> int:
        return len(self._starts)

    def __contains__(self, moment: int) -> bool:
        return (index := self.index(moment)) >= 0 and moment < self._stretches[index][1]

    def index(self, moment: float) -> int:
        """Which window was the last to start by then, or -1."""
        return bisect_right(self._starts, moment) - 1

    def covered(self, moment: float = math.inf) -> int:
        """How much of the windows lies before a moment."""
        if (index := self.index(moment)) < 0:
            return 0
        start, end = self._stretches[index]
        return self._before[index] + int(min(moment, end)) - start


class Node:
    """A call path of the trace, with its totals. The root stands for the time outside all of the trace's spans."""

    __slots__ = ("calls", "children", "device", "entry", "host", "parent", "path", "samples", "slowed")

    def __init__(self, parent: Node | None = None, path: Stack = ()) -> None:
        self.parent, self.path = parent, path
        self.children: dict[Place, Node] = {}
        self.calls = self.host = self.device = 0
        self.samples: Counter[Stack] = Counter()
        self.slowed: dict[Stack, float] = defaultdict(float)  # Those of the samples that the sampler has slowed.
        # Where the path leaves Python: its outermost operator, or else itself. That node holds the samples.
        self.entry: Node = parent.entry if parent and parent.entry.is_operator else self

    @property
    def is_operator(self) -> bool:
        return bool(self.path) and self.path[-1].category in ("operator", "kernel", "copy")

    def child(self, place: Place) -> Node:
        if place not in self.children:
            self.children[place] = Node(self, (*self.path, self._qualified(place)))
        return self.children[place]

    def family(self) -> Iterator[Node]:
        """Itself and all below it."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children.values()

    def _qualified(self, place: Place) -> Place:
        """A trace names no classes, but a file has a `forward` for each of its modules."""
        modules = [each for each in self.path[-3:] if each.category == "module"]
        if place.category == "function" and place.name == "forward" and modules:
            return place._replace(name=f"{modules[-1].name.rpartition('_')[0]}.forward")
        return place


class Tree:
    def __init__(self) -> None:
        self.root = Node()
        self.iterations = self.nanoseconds = 0

    def add(self, windows: Windows, trace: Trace | None = None, samples: Iterable[Sample] = ()) -> None:
        """Add an iteration for each window. Only the main thread has host time, as the others run beside it."""
        self.iterations += len(windows)
        self.nanoseconds += windows.covered()
        launches: dict[int, tuple[Node, bool]] = {}
        main, others = _threads(trace) if trace else ([], [])
        self._add_time(_count(_walk(main, self.root), windows, launches), windows, samples)
        for spans in others:
            for _ in _count(_walk(spans, self.root), windows, launches):
                pass
        for kernel in trace.kernels if trace else ():
            self._add_kernel(kernel, windows, launches)

    def _add_time(self, changes: Iterable[tuple[float, Node]], windows: Windows, samples: Iterable[Sample]) -> None:
        coming = sorted((each for each in samples if each[0] in windows), key=itemgetter(0), reverse=True)
        node, covered = self.root, 0
        for moment, following in changes:
            before, covered = covered, windows.covered(moment)
            node.host += covered - before
            while coming and coming[-1][0] < moment:
                _, stack, slowing = coming.pop()
                node.entry.samples[stack] += 1
                node.entry.slowed[stack] += 0 if node.entry.is_operator else slowing
            node = following

    def _add_kernel(self, kernel: Kernel, windows: Windows, launches: dict[int, tuple[Node, bool]]) -> None:
        """A kernel belongs to the iteration that launched it, however much later it ran.

        One that was launched before the trace began counts too, so that the trace's kernels add up.
        """
        known = (launches[link] for link in kernel.links if link in launches)
        caller, is_within = next(known, (self.root, bool(kernel.links[0]) or kernel.start in windows))
        if is_within:
            node = caller.child(kernel.place)
            node.calls += 1
            node.device += kernel.end - kernel.start


def _threads(trace: Trace) -> tuple[list[Span], list[list[Span]]]:
    """The spans of the main thread, with those of the backward pass that it waits for, and those of each other one."""
    main = trace.main_thread
    joined = {thread for thread in trace.threads if thread == main or trace.runs_backward(thread)}
    spans = [span for thread in sorted(joined) for span in trace.threads[thread]]
    return spans, [spans for thread, spans in trace.threads.items() if thread not in joined]


def _count(
    changes: Iterable[tuple[float, Node, Span | None]], windows: Windows, launches: dict[int, tuple[Node, bool]]
) -> Iterator[tuple[float, Node]]:
    """Pass the changes on, count the calls, and note what may have launched a kernel.

    A window's edges can be tens of microseconds off, so an operator's middle decides for it and all that it calls.
    """
    is_within = False
    for moment, node, span in changes:
        if span:
            if node.entry is node:
                is_within = ((span.start + span.end) // 2 if node.is_operator else span.start) in windows
            node.calls += is_within
            if span.link and node.parent:  # Vendors name their launches differently, so a kernel goes to the operator.
                launches[span.link] = node.parent if span.link > 0 else node, is_within
        yield moment, node


def _walk(spans: list[Span], root: Node) -> Iterator[tuple[float, Node, Span | None]]:
    """Each moment at which a span starts or ends, with the path from then on, and the span if it starts.

    Spans need not nest: a range starts within the function that opens it, and outlasts that.
    """
    spans.sort(key=attrgetter("end"), reverse=True)
    spans.sort(key=attrgetter("start"))
    running: list[int] = []
    nodes = [root]
    ends: list[tuple[int, int]] = []

    def close_until(moment: float) -> Iterator[tuple[float, Node, None]]:
        while ends and ends[0][0] <= moment:
            end, negative = heapq.heappop(ends)
            depth = len(running) - 1 if running[-1] == -negative else running.index(-negative)
            del running[depth], nodes[depth + 1 :]
            for outlasting in running[depth:]:
                nodes.append(nodes[-1].child(spans[outlasting].place))
            yield end, nodes[-1], None

    for index, span in enumerate(spans):
        yield from close_until(span.start)
        running.append(index)
        nodes.append(nodes[-1].child(span.place))
        heapq.heappush(ends, (span.end, -index))
        yield span.start, nodes[-1], span
    yield from close_until(math.inf)
    yield math.inf, root, None
