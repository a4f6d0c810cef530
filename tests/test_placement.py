import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom._campaign.placement import Node, decided, plan_turns
from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source
from benchloom._errors import InputError
from benchloom.flows.turnstile import Turnstile


def node(name, cpus=8, gpus=0, cores=None):
    return Node(name, cpus, gpus, {"cpu": {"cores": cores}})


def plan_of(**steps):
    steps = {name: {"kind": "gemm", **keys} for name, keys in steps.items()}
    return make_plan(Source("c.yaml", Path(), {"name": "n", "steps": steps}))


@pytest.mark.parametrize(
    ("keys", "machine", "expected"),
    [
        ({}, node("a"), (0, 1, 8)),
        ({}, node("a", cores=4), (0, 1, 4)),
        ({}, node("a", gpus=4), (1, 1, 8)),
        ({"gpus": 4}, node("a", gpus=4), (4, 4, 2)),
        ({"gpus": "all"}, node("a", gpus=4), (4, 4, 2)),
        ({"ranks": 2}, node("a", gpus=4), (2, 2, 4)),
        ({"gpus": 0, "ranks": 2, "threads": 1}, node("a", gpus=4), (0, 2, 1)),
    ],
)
def test_the_cluster_decides_what_a_step_leaves_open(keys, machine, expected):
    config = decided(plan_of(g=keys).trials[0].case.config, [machine], [machine])
    assert (config.gpus, config.ranks, config.threads) == expected


@pytest.mark.parametrize("key", ["gpus", "nodes", "ranks", "threads"])
def test_a_request_that_no_node_meets_says_what_there_is(key):
    with pytest.raises(InputError, match=rf"c.yaml: steps.g.{key}: .* there are 2 with 8 CPU\(s\) and 0 GPU"):
        plan_turns(plan_of(g={key: 9}), [node("a"), node("b")])


def test_the_cases_of_a_repeat_share_a_node_where_one_suits_them_all():
    plan = plan_of(g={"matrix": {"gpus": [0, 1], "threads": [1, 64]}, "exclude": [{"gpus": 1, "threads": 64}]})
    [turn] = plan_turns(plan, [node("cpu", 64), node("gpu", 64, gpus=1)])
    assert (len(turn.trials), [each.name for each in turn.eligible]) == (3, ["gpu"])
    assert [len(turn.trials) for turn in plan_turns(plan, [node("cpu", 64), node("gpu", 8, gpus=1)])] == [1, 1, 1]


@given(st.integers(1, 3), st.lists(st.integers(1, 3), min_size=3, max_size=3), st.randoms(use_true_random=False))
def test_turns_never_share_a_node_and_on_one_node_keep_the_plans_order(size, wanted, random):
    a, b, c = ({"nodes": min(count, size), "repeats": 2} for count in wanted)
    turns = plan_turns(plan_of(a=a, b=b | {"needs": ["a"]}, c=c), [node(str(n)) for n in range(size)])
    turnstile, order, locks = Turnstile(turns), [], {str(n): threading.Lock() for n in range(size)}

    def take(turn):
        with turnstile.admitted(turn) as nodes:
            assert [locks[each.name].acquire(blocking=False) for each in nodes] == [True] * turn.count
            threading.Event().wait(0.001)
            order.append(turn)
            for each in nodes:
                locks[each.name].release()

    with ThreadPoolExecutor(len(turns)) as pool:
        list(pool.map(take, random.sample(turns, len(turns))))
    assert [turn.step.name for turn in order if turn.step.name != "c"] == ["a", "a", "b", "b"]
    assert size > 1 or order == turns
