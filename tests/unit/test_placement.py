import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom._campaign.locations import with_locations
from benchloom._campaign.pairing import pair_rounds
from benchloom._campaign.placement import Node, decided, plan_allocations
from benchloom._campaign.plan import load_plan, make_plan
from benchloom._campaign.source import Source
from benchloom._core.errors import InputError
from benchloom.flows.scheduling.node_queue import NodeQueue
from benchloom.tasks.kinds.gemm import Gemm
from benchloom.tasks.worker.rank import Rank, run_rank
from benchloom.tasks.worker.start_barrier import StartBarrier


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
        plan_allocations(plan_of(g={key: 9}), [node("a"), node("b")])


def test_the_cases_of_a_repeat_share_a_node_where_one_suits_them_all():
    plan = plan_of(g={"matrix": {"gpus": [0, 1], "threads": [1, 64]}, "exclude": [{"gpus": 1, "threads": 64}]})
    [allocation] = plan_allocations(plan, [node("cpu", 64), node("gpu", 64, gpus=1)])
    assert (len(allocation.trials), [each.name for each in allocation.eligible]) == (3, ["gpu"])
    assert [
        len(allocation.trials) for allocation in plan_allocations(plan, [node("cpu", 64), node("gpu", 8, gpus=1)])
    ] == [1, 1, 1]


@given(st.integers(1, 3), st.lists(st.integers(1, 3), min_size=3, max_size=3), st.randoms(use_true_random=False))
def test_allocations_never_share_a_node_and_on_one_node_keep_the_plans_order(size, wanted, random):
    a, b, c = ({"nodes": min(count, size), "repeats": 2} for count in wanted)
    plan = plan_of(a=a, b=b | {"needs": ["a"]}, c=c)
    allocations = plan_allocations(plan, [node(str(n)) for n in range(size)])
    queue, order, locks = NodeQueue(plan.steps, allocations, size), [], {str(n): threading.Lock() for n in range(size)}

    def take(allocation, nodes):
        alone = [locks[each.name].acquire(blocking=False) for each in nodes] == [True] * allocation.count
        threading.Event().wait(0.001)
        order.append(allocation)
        for each in nodes:
            locks[each.name].release()
        queue.leave(allocation, nodes)
        return alone

    with ThreadPoolExecutor(len(allocations) + 3) as pool:
        steps = pool.map(
            lambda name: [pool.submit(take, *each) for each in queue.admitted(name)], random.sample("abc", 3)
        )
        assert [future.result() for futures in steps for future in futures] == [True] * len(allocations)
    assert [allocation.step.name for allocation in order if allocation.step.name != "c"] == ["a", "a", "b", "b"]
    assert size > 1 or order == allocations


def test_an_allocation_moves_off_a_lost_or_busy_node_and_gets_none_when_too_few_are_left():
    cluster = [Node(name, 8, 0, {}, id=name) for name in "abc"]
    allocations = plan_allocations(plan := plan_of(g={"nodes": 2}), cluster)
    admitted = (queue := NodeQueue(plan.steps, allocations, 3)).admitted("g")
    allocation, nodes = next(admitted)
    assert queue.swap(allocation, nodes, busy={"a", "b"}) == []
    nodes = queue.swap(allocation, nodes, busy={"a"})
    assert nodes == cluster[1:]
    queue.leave(allocation, nodes, lost=["b"], again=[allocation])
    allocation, nodes = next(admitted)
    assert nodes == cluster[::2]
    queue.leave(allocation, nodes, lost=["c"], again=[allocation])
    assert next(admitted) == (allocation, [])
    queue.leave(allocation, [])
    assert list(admitted) == []


def test_a_step_with_nothing_left_still_keeps_those_after_it_waiting():
    plan = plan_of(a={}, b={"needs": ["a"]}, c={"needs": ["b"]})
    first, _, last = plan_allocations(plan, cluster := [node("x"), node("y")])
    queue = NodeQueue(plan.steps, [first, last], 2)
    assert next(queue.admitted("a")) == (first, cluster[:1])
    queue.leave(first, cluster[:1])
    assert next(queue.admitted("c")) == (last, cluster[:1])  # Let in early, it would have had the other node.


LABELLED = [
    Node(name, 8, gpus, {"cpu": {"cores": 8}}, labels=labels)
    for name, gpus, labels in (("a", 2, {"ray.io/type": "A100"}), ("h", 8, {"ray.io/type": "H100"}), ("cpu", 0, {}))
]


@pytest.mark.parametrize(
    ("selector", "names", "gpus"),
    [("A100", ["a"], 2), ("in(A100, H100)", ["h"], 8), ("!H100", ["a"], 2), ("!in(A100)", ["h"], 8)],
)
def test_to_a_step_the_cluster_is_the_nodes_that_its_labels_select(selector, names, gpus):
    [allocation] = plan_allocations(plan_of(g={"labels": {"ray.io/type": selector}, "gpus": "all"}), LABELLED)
    assert [each.name for each in allocation.eligible] == names
    assert decided(allocation.trials[0].case.config, allocation.eligible, LABELLED).gpus == gpus


def test_each_node_means_each_selected_node_and_selecting_none_is_refused():
    assert spots(LABELLED, placement="each-node", labels={"ray.io/type": "!in(A100,H100)"}) == {("cpu", "cpu"): (0, 8)}
    with pytest.raises(InputError, match=r"steps.g.labels: no node .* ray.io/type is A100, H100"):
        spots(LABELLED, placement="each-node", labels={"ray.io/type": "B200"})


def spots(cluster, **keys):
    plan = with_locations(plan_of(g=keys), cluster)
    allocations = plan_allocations(plan, cluster)
    assert [trial for allocation in allocations for trial in allocation.trials] == plan.trials
    return {
        (t.location.node, t.location.device): t.location.problem or (t.case.config.gpus, t.case.config.threads)
        for t in plan.trials
    }


def test_each_gpu_shares_a_nodes_cores_unless_they_take_turns():
    cluster = [node("a", gpus=2), node("head")]
    problem = {("head", None): "It needs 1 CPU(s) and 1 GPU(s), and the node has 8 and 0."}
    assert spots(cluster, placement="each-gpu") == {("a", "cuda:0"): (1, 4), ("a", "cuda:1"): (1, 4)} | problem
    assert spots(cluster, placement="each-gpu", parallel=False)["a", "cuda:1"] == (1, 8)
    assert spots(cluster[1:], placement="each-gpu") == {("head", "cpu"): (0, 8)}


def test_all_gpus_are_those_of_each_node_or_pair():
    cluster = [node("a", gpus=4), node("b", gpus=2)]
    assert spots(cluster, placement="each-node", gpus="all") == {("a", None): (4, 2), ("b", None): (2, 4)}
    assert spots(cluster, placement="each-pair", gpus="all") == {("a+b", None): (2, 4)}
    assert "a second node" in spots(cluster[:1], placement="each-pair")["a", None]


def test_a_gpu_falls_back_to_the_cpu_only_where_the_step_says_how():
    with pytest.raises(InputError, match="asks for"):
        spots([node("a")], placement="each-node", gpus="all")
    keys = {"placement": "each-node", "gpus": "all", "without_gpus": {"gpus": 0, "threads": 3}}
    assert spots([node("a")], **keys) == {("a", "cpu"): (0, 3)}
    assert spots([node("a", gpus=1)], **keys) == {("a", "cuda:0"): (1, 8)}


def test_a_setting_outranks_what_a_step_says_for_cpus():
    plan = with_locations(load_plan("node-check", ["steps.burn.duration=7"]), [node("a")])
    assert plan.trials[-1].case.config.duration == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"placement": "each-gpu", "gpus": 2}, "each-gpu decides gpus"),
        ({"placement": "each-node", "nodes": 2}, "each-node decides nodes"),
        ({"parallel": False}, "parallel is for placement each-gpu"),
        ({"without_gpus": {"size": 1}}, "without_gpus.size: unknown key"),
    ],
)
def test_keys_that_contradict_a_placement_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        plan_of(g=keys)


@given(st.integers(2, 30))
def test_every_pair_meets_once_in_rounds_of_disjoint_pairs(count):
    rounds = pair_rounds(range(count))
    assert sorted(pair for pairs in rounds for pair in pairs) == list(combinations(range(count), 2))
    assert [len({each for pair in pairs for each in pair}) for pairs in rounds] == [count // 2 * 2] * (
        count - 1 + count % 2
    )


def test_a_gate_opens_when_every_trial_is_ready_or_over(tmp_path):
    barrier = StartBarrier("g", 2)
    for gpu, is_open in ((0, False), (0, False), (1, True)):
        barrier.arrive(tmp_path, gpu)
        assert barrier.wait(tmp_path, 0) == is_open


@pytest.mark.parametrize(("others", "flags"), [([1], []), ([], ["started-apart"])])
def test_a_trial_says_if_it_gave_up_waiting_for_the_others(tmp_path, others, flags):
    barrier, records = StartBarrier("g", 2), []
    for gpu in others:
        barrier.arrive(tmp_path, gpu)
    (scratch := tmp_path / "trial").mkdir()
    order = Rank("gemm", Gemm(sizes=[2], gpus=0, threads=1, timeout=0.02), 0, str(scratch), barrier=barrier)
    assert run_rank(order, lambda *record: records.append(record)).status == "ok"
    assert [values["name"] for topic, values in records if topic == "flag"] == flags
