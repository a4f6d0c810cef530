"""Which of a trace's calls count towards an iteration."""

import pytest

from benchloom.tasks.profiling.places import Place
from benchloom.tasks.profiling.trace import Span, Trace
from benchloom.tasks.profiling.tree import Tree, Windows


@pytest.mark.parametrize("clock_error", [-30, 0, 30])
def test_calls_at_an_iterations_edges_are_counted_right_though_the_clocks_differ(clock_error):
    """The iteration lasts from 1000 to 2000. Each operator starts and ends with a brief call of its own."""
    operators = {"before": (500, 995), "first": (1005, 1500), "last": (1500, 1995), "after": (2005, 2500)}
    trace = Trace()
    for name, (start, end) in operators.items():
        for each, since, until in (name, start, end), ("brief", start + 1, start + 3), ("brief", end - 3, end - 1):
            span = Span(since + clock_error, until + clock_error, Place("operator", each), None)
            trace.threads["1", "1"].append(span)
    (tree := Tree()).add(Windows([(1000, 2000)]), trace)
    calls = {"/".join(place.name for place in node.path): node.calls for node in tree.root.family() if node.calls}
    assert calls == {"first": 1, "first/brief": 2, "last": 1, "last/brief": 2}
