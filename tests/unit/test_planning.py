from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom import plan_packs
from benchloom.tasks.packing.planning.bound import lower_bound
from benchloom.tasks.packing.planning.patterns import PackLimits, histogram


@st.composite
def problems(draw, most=60):
    capacity = draw(st.integers(1, 80))
    shortest = draw(st.integers(1, max(1, capacity // 3)))
    lengths = draw(st.lists(st.integers(shortest, draw(st.integers(shortest, capacity))), min_size=1, max_size=most))
    return lengths, capacity, draw(st.none() | st.integers(1, 5))


def bound(lengths, capacity, cap=None):
    return lower_bound(histogram(np.array(lengths)), PackLimits(capacity, cap or len(lengths)))


def count(*arguments, **options):
    return plan_packs(*arguments, **options).max() + 1


def fewest_by_search(lengths, capacity, cap):
    @cache
    def fewest(placed, room, slots):
        options = [
            fewest(placed | 1 << n, room - length, slots - 1)
            if slots and length <= room
            else 1 + fewest(placed | 1 << n, capacity - length, (cap or len(lengths)) - 1)
            for n, length in enumerate(lengths)
            if not placed >> n & 1
        ]
        return min(options, default=0)

    return fewest(0, 0, 0)


def best_fit_one_by_one(lengths, capacity):
    rooms = []
    for length in sorted(lengths, reverse=True):
        if fitting := [room for room in rooms if room >= length]:
            rooms.remove(min(fitting))
        rooms.append(min(fitting, default=capacity) - length)
    return len(rooms)


@pytest.mark.parametrize("strategy", ["optimal", "greedy", "best-fit"])
@given(problems(), st.none() | st.integers(1, 20), st.integers(0, 9))
def test_every_sample_gets_a_pack_within_both_limits(strategy, problem, window, seed):
    lengths, capacity, cap = problem
    packs = plan_packs(lengths, capacity, strategy=strategy, window=window, max_samples_per_pack=cap, seed=seed)
    sizes = np.bincount(packs)
    assert len(packs) == len(lengths)
    assert 1 <= sizes.min() <= sizes.max() <= (cap or len(lengths))
    assert np.bincount(packs, lengths).max() <= capacity


@given(problems(most=8))
def test_no_plan_can_beat_the_bound(problem):
    lengths, capacity, cap = problem
    assert -(-sum(lengths) // capacity) <= bound(*problem) <= fewest_by_search(lengths, capacity, cap)


@given(problems())
def test_optimal_never_needs_more_than_best_fit_or_greedy(problem):
    lengths, capacity, _ = problem
    assert count(lengths, capacity, strategy="best-fit") == best_fit_one_by_one(lengths, capacity)
    assert count(lengths, capacity) <= min(count(lengths, capacity, strategy=each) for each in ("best-fit", "greedy"))


@pytest.mark.parametrize(
    ("lengths", "capacity", "cap", "fewest"),
    [([6] * 5, 10, None, 5), ([7, 7, 4, 4, 4], 10, None, 4), ([4] * 7, 11, None, 4), ([1] * 7, 10, 2, 4)],
)
def test_the_bound_knows_more_than_the_token_count(lengths, capacity, cap, fewest):
    assert bound(lengths, capacity, cap) == count(lengths, capacity, max_samples_per_pack=cap) == fewest


def test_each_strategy_has_its_own_count():
    lengths = [3, 3, 2, 2, 2, 2] * 2
    assert [count(lengths, 7, strategy=each) for each in ("optimal", "best-fit")] == [4, 5]
    assert count(lengths, 7, strategy="best-fit", window=6) == 6
    assert [count([5, 5, 2, 2], 7, strategy="greedy", window=window) for window in (None, 2, 1)] == [3, 3, 4]


@pytest.mark.parametrize(("low", "high", "excess"), [(1, 2049, 0.0005), (513, 1025, 0.01)])
def test_large_sets_come_close_to_the_bound(low, high, excess):
    lengths = np.random.default_rng(0).integers(low, high, 200_000)
    assert count(lengths, 2048) <= bound(lengths, 2048) * (1 + excess)


def test_packs_are_mixed_and_the_seed_decides_how():
    lengths = np.random.default_rng(0).lognormal(6.8, 1, 20_000).clip(16, 32768).astype(int)
    packs, logs = plan_packs(lengths, 32768), np.log(lengths)
    means = np.bincount(packs, logs) / np.bincount(packs)
    assert packs.max() + 1 == bound(lengths, 32768)
    assert means[packs].var() < 0.15 * logs.var()
    assert abs(np.corrcoef(packs, lengths)[0, 1]) < 0.05
    assert [np.array_equal(packs, plan_packs(lengths, 32768, seed=seed)) for seed in (0, 1)] == [True, False]


def test_totals_past_32_bits_are_exact():
    lengths = np.array([2**30 + 1, 2**30 - 2] * 5, np.int32)
    assert np.bincount(plan_packs(lengths, 2**31 - 1), lengths).tolist() == [2**31 - 1] * 5


def test_no_samples_need_no_packs():
    assert plan_packs([], 8).tolist() == []


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([3, 9], {}, "Sample 1 has length 9"),
        ([0], {}, "Sample 0 has length 0"),
        ([1.5], {}, "integers"),
        ([[1]], {}, "integers"),
        ([1], {"strategy": "bestfit"}, "Did you mean 'best-fit'"),
        ([1], {"window": 0}, "window must be"),
    ],
)
def test_bad_arguments_are_named(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        plan_packs(lengths, 8, **options)
