"""The share of an overlap, from literal times."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom._core.rows import Flag, Metric
from benchloom.tasks.kinds.overlap import _shares, hidden_share


@pytest.mark.parametrize(("together", "share"), [(10, 1), (12, 0.5), (14, 0), (16, -0.5), (9.5, 1), (8, None)])
def test_steady_times_give_the_share_of_the_shorter_part_unless_it_is_impossible(together, share):
    assert hidden_share([10] * 5, [4] * 5, [together] * 5) == share


def test_a_slow_spell_that_hits_whole_rounds_changes_nothing():
    assert hidden_share([10, 10, 30, 30, 10], [4] * 5, [12, 12, 32, 32, 12]) == 0.5


@pytest.mark.parametrize("seed", range(20))
def test_a_tiny_kernel_beside_a_noisy_all_reduce_gives_no_share(seed):
    noise = random.Random(seed)
    sent, together = ([2e-3 + noise.expovariate(1000) for _ in range(10)] for _ in range(2))
    assert hidden_share(sent, [44e-6] * 10, together) is None


@given(st.lists(st.tuples(*[st.floats(1e-6, 10)] * 3), min_size=1))
def test_never_more_than_all_is_hidden(rounds):
    assert (hidden_share(*zip(*rounds, strict=True)) or 0) <= 1


def test_the_slowest_rank_gives_each_time_and_an_unknown_share_is_flagged():
    first = {"all-reduce/alone": [10] * 5, "matmul/alone": [2] * 5, "matmul": [13] * 5}
    first |= {"mul/alone": [0.01] * 5, "mul": [9, 11, 10, 12, 9]}
    assert list(_shares([first, first | {"matmul/alone": [4] * 5}])) == [
        Flag("overlap-unknown"),
        Metric("hidden_share", 0.25, series="matmul", reduce_op="avg"),
    ]
