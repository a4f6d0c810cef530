"""`screened-pairs`: which pairs run, and who gets the blame."""

import numpy as np
import pytest
from commands import query
from fleets import diagnosed, store, trial
from hypothesis import given
from hypothesis import strategies as st
from screening import fleet, screen

from benchloom._campaign.pairing import screening_round

RACKS = {f"{rack}{number}": f"rack={rack}" for rack in "abcde" for number in range(6)}


def named(groups, is_slow, seed=0):
    findings, *_ = screen(groups, lambda pair: 0.3 if is_slow(*pair) else 1, seed)
    return {finding.node for finding in findings if finding.verdict == "defective"}


@given(st.integers(3, 40), st.integers(0, 99), st.data())
def test_exactly_the_bad_nodes_are_named(size, seed, data):
    groups = dict.fromkeys(map(str, range(size)), "")
    bad = data.draw(st.sets(st.sampled_from(sorted(groups)), max_size=max(1, size // 6)))
    assert named(groups, lambda a, b: bad & {a, b}, seed) == bad


@given(st.lists(st.sampled_from("xyz"), min_size=4, max_size=20), st.randoms(use_true_random=False))
def test_whatever_the_results_no_node_is_twice_in_a_round_and_no_pair_runs_twice(racks, random):
    groups, tried = {str(node): rack for node, rack in enumerate(racks)}, {}
    while pairs := screening_round(groups, tried, 0):
        assert len({node for pair in pairs for node in pair}) == 2 * len(pairs)
        assert tried.keys().isdisjoint(pairs)
        tried |= {pair: random.choice([True, True, False, None]) for pair in pairs}
    assert tried


@pytest.mark.parametrize(
    ("is_slow", "expected"),
    [
        (lambda a, b: False, set()),
        (lambda a, b: "c2" in (a, b), {"c2"}),
        (lambda a, b: "c" in (a[0], b[0]), {"rack=c"}),
        (lambda a, b: a[0] == b[0] == "c", {"rack=c"}),
        (lambda a, b: (a[0] == "c") != (b[0] == "c"), {"rack=c"}),
        (lambda a, b: (a[0], b[0]) == ("b", "d"), {"rack=b+rack=d"}),
        (lambda a, b: (a[0], b[0]) == ("b", "d") or "a1" in (a, b), {"rack=b+rack=d", "a1"}),
        (lambda a, b: a[0] != b[0], set()),
    ],
    ids=["none", "node", "switch", "inside", "uplink", "link", "link-and-node", "slower-across-by-design"],
)
@pytest.mark.parametrize("seed", range(3))
def test_with_racks_the_slow_part_is_named(is_slow, expected, seed):
    assert named(RACKS, is_slow, seed) == expected


@pytest.mark.slow
def test_large_noisy_fleets_take_four_rounds():
    random = np.random.default_rng(1)
    for _ in range(20):
        counts = fleet(random, 512, 0.02, heavy_tails=True)
        assert (counts["found"], counts["accusing"]) == (counts["bad"], 0)
        assert any(counts[f"rounds {rounds}"] for rounds in range(5))


def pair(name, seconds, **keys):
    return trial(name, None, seconds, seconds, config={"placement": "screened-pairs", "group_by": "rack"}, **keys)


def test_diagnose_names_the_node_and_not_its_partners():
    sound, slow = ["a1+a2", "b1+b2", "a1+a3"], ["a3+a4", "a2+a4"]
    failed = pair("a1+a4", 1, status="failed", error="No route")
    trials = [*(pair(name, 1) for name in sound), *(pair(name, 9) for name in slow), failed]
    code, rows = diagnosed(store(*trials, labels=lambda node: {"rack": node[0]}).id)
    assert (code, [row["node"] for row in rows]) == (1, ["a4"])
    assert rows[0]["detail"].startswith("with all 3 of its partners")


def test_a_bad_partner_does_not_set_a_screened_nodes_own_figure():
    seconds = {"a+b": 4, "c+d": 1, "a+c": 1, "b+d": 4}
    config = {"placement": "screened-pairs"}
    store(*(trial(pair, None, each, each, kind="python", config=config) for pair, each in seconds.items()))
    for metric, slow in (("mean_seconds", 4), ("flops_per_second", 0.25)):
        found = dict(query("results", f"select node, value from node_summary where key like '%{metric}'"))
        assert {node: value / found["c"] for node, value in found.items()} == {"a": 1, "b": slow, "c": 1, "d": 1}
