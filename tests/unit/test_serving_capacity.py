"""How far the answer of a search can be trusted."""

import json
from collections import Counter
from pathlib import Path

import pytest
from capacity import Queue
from paced_server import running
from servings import Served

from benchloom.tasks.kinds.serving.evidence import SequentialTest, cluster_size


def chance_to_pass(test, share):
    """Exactly, if the test were asked after every request."""
    chances, passed = {0: 1.0}, 0.0
    for requests in range(1, test.most_requests + 1):
        after = Counter()
        for misses, chance in chances.items():
            after[misses] += chance * (1 - share)
            after[misses + 1] += chance * share
        passed += sum(after.pop(misses) for misses in list(after) if requests >= test.needed(misses))
        chances = {misses: chance for misses, chance in after.items() if misses <= test.most_misses(requests)}
    return passed


@pytest.mark.parametrize("error_rate", [0.3, 0.05, 0.01])
def test_twice_the_allowed_misses_pass_no_more_often_than_stated(error_rate):
    test = SequentialTest(error_rate)
    assert chance_to_pass(test, 0.02) <= error_rate
    assert chance_to_pass(test, 0.005) >= 1 - error_rate


def test_slow_requests_count_as_a_cluster_only_in_runs_and_near_a_limit():
    calm = [0.1 + place / 10**4 for place in range(100)]
    assert [cluster_size(each) for each in (calm, calm[:90] + [0.9] * 10, ([0.1] * 19 + [0.9]) * 5)] == [1, 12, 5]


@pytest.mark.slow
def test_a_queue_whose_misses_come_together_passes_as_rarely():
    """In a long load on this queue, 2% miss at a rate of 0.53."""
    assert Queue(1, 4).passes(0.53, 40) <= 0.05


@pytest.mark.slow
def test_the_rate_found_is_within_a_tenth_of_the_capacity():
    """In a long load on this queue, 1% miss at a rate of 12.7."""
    assert [Queue(16, 1.5).found(seed) for seed in range(3)] == pytest.approx([12.7] * 3, rel=0.1)


def test_a_stage_with_twice_the_allowed_misses_rarely_passes():
    assert Queue(64, 60, failures=0.02).passes(1, 40) <= 0.05 < Queue(64, 60, failures=0.002).passes(1, 3)


@pytest.mark.parametrize(("slots", "limit", "users"), [(1, 1.5, 1), (1, 3.5, 3), (4, 3.1, 12), (1, 0.5, 0)])
def test_the_most_users_are_found(slots, limit, users):
    assert Queue(slots, limit).found(0, rate=None, concurrency="auto") == users


@pytest.mark.slow
def test_a_trace_is_replayed_whole_at_each_speed_that_passes():
    rows = ({"timestamp": 100 * place, "input_length": 20, "output_length": 1} for place in range(7))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with running(slots=1, ttft=0.02) as url:
        keys = {"limits": {"ttft": 0.3}, "requests": 7, "output_tokens": 128, "max_output_tokens": 1}
        ran = Served(url=url, trace="t.jsonl", speed="auto", **keys)
    [chosen] = ran.rows("from request_stages where is_chosen")
    assert (chosen.requests % 7, "rough-capacity" in ran.flags) == (0, True)
    assert chosen.speed == ran.figures.max_speed == pytest.approx(ran.figures.max_rate_per_second / 10)
