"""Turns a tree of calls into rows.

A trace says exactly how long each operator and module ran, but not which Python function called it, nor where Python
spent the time between operators. The samples that fell into each of these times say that, and share it out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchloom._core.rows import CallPath
from benchloom.tasks.profiling.places import Place, Stack
from benchloom.tasks.profiling.tree import Node, Tree

UNKNOWN = Place("range", "(no operator or function)")
_CALLS_MODULES = "torch/nn/modules/module.py"


@dataclass(slots=True)
class _Own:
    calls: float | None = None
    host: float = 0
    slowed: float = 0
    device: float = 0
    whole: float = 0  # Its host time with that of all that it calls.


def call_paths(tree: Tree, series: str = "", counts: Mapping[Place, float] | None = None) -> list[CallPath]:
    """`counts` has the calls in one iteration of those functions that only a sampler has seen."""
    paths: dict[Stack, _Own] = defaultdict(_Own)
    callers = {top: _commonest_caller(node) for top, node in tree.root.children.items()}
    for node in tree.root.family():
        if node.host or node.device or node.calls:
            _add(paths, node, callers.get(node.path[0], ()) if node.path else (), tree.iterations)
    _add_callers(paths)
    _spread_calls(paths, counts or {})
    seconds = tree.nanoseconds / tree.iterations / 1e9
    return [_row(path, own, series, tree.iterations, seconds) for path, own in paths.items()]


def _add(paths: dict[Stack, _Own], node: Node, caller: Stack, iterations: int) -> None:
    unsampled = _without_recursion(caller) + node.path
    shares = list(_shares(node)) or [(unsampled, 1.0, 0.0)]
    for path, share, slowed in shares:
        own = paths[path or (UNKNOWN,)]
        own.host += node.host * share / iterations / 1e9
        own.slowed += node.host * slowed / iterations / 1e9
        own.device += node.device * share / iterations / 1e9
    # The time between a module's operators goes to the functions that it calls, but its calls stay its own.
    for path, share, _ in (shares if node.entry.is_operator else [(unsampled, 1.0, 0.0)]) if node.path else ():
        paths[path].calls = (paths[path].calls or 0) + node.calls * share / iterations


def _shares(node: Node) -> Iterator[tuple[Stack, float, float]]:
    """The paths, with their Python functions, that share the node's time. Each has its part, and its slowed part."""
    entry, total = node.entry, node.entry.samples.total()
    split = len(entry.path) - entry.is_operator
    around, operators = node.path[:split], node.path[split:]
    for stack, count in entry.samples.items():
        outer, inner = map(_without_recursion, _around_modules(stack))
        # Outside modules, it is unknown which of the functions lie within a range.
        is_placed = operators or not stack or any(place.category == "module" for place in around)
        yield outer + (around if is_placed else ()) + inner + operators, count / total, entry.slowed[stack] / total


def _around_modules(stack: Stack) -> tuple[Stack, Stack]:
    """The functions that call the outermost module, and those that the innermost one calls."""
    calls = [depth for depth, place in enumerate(stack) if place.file == _CALLS_MODULES and "call_impl" in place.name]
    return (stack[: calls[0]], stack[calls[-1] + 1 :]) if calls else (stack, ())


def _without_recursion(stack: Stack) -> Stack:
    """Each caller once. A recursive parser would otherwise have a path of its own for nearly every sample."""
    callers = tuple(dict.fromkeys(stack[:-1]))
    return callers if callers[-1:] == stack[-1:] else callers + stack[-1:]


def _commonest_caller(top: Node) -> Stack:
    """The caller of whatever is under this node, and was too short to be sampled."""
    callers: Counter[Stack] = Counter()
    for node in top.family():
        for stack, count in node.samples.items():
            callers[_around_modules(stack)[0]] += count
    return max(callers, key=callers.__getitem__, default=())


def _add_callers(paths: dict[Stack, _Own]) -> None:
    for path, own in list(paths.items()):
        for depth in range(1, len(path) + 1):
            paths[path[:depth]].whole += own.host


def _spread_calls(paths: dict[Stack, _Own], counts: Mapping[Place, float]) -> None:
    """Calls are counted by function, so its paths share them as they share its time."""
    own_paths = defaultdict(list)
    for path, own in paths.items():
        own_paths[path[-1]].append(own)
    for place, calls in counts.items():
        if place not in own_paths and place.in_project:
            paths[place,].calls = calls
        whole = sum(own.whole for own in own_paths[place])
        for own in own_paths[place]:
            own.calls = calls * (own.whole / whole if whole else 1 / len(own_paths[place]))


def _row(path: Stack, own: _Own, series: str, iterations: int, seconds: float) -> CallPath:
    *callers, place = path
    return CallPath(
        **place._asdict(),
        stack=[caller.name for caller in callers],
        stack_files=[caller.file for caller in callers],
        calls=own.calls,
        host_seconds=own.host,
        slowed_seconds=own.slowed,
        device_seconds=own.device,
        series=series,
        iterations=iterations,
        iteration_seconds=seconds,
    )
