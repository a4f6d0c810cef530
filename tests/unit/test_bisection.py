"""The search for a culprit, on commits whose losses are known."""

import numpy as np
import simulated_revisions as simulated
from hypothesis import given
from hypothesis import strategies as st

from benchloom._analysis.bisection import Finding, Loss, Search


def searched(losses, broken=(), lie_at=None):
    """`losses` are by commit. The measurement number `lie_at` gives the opposite of the truth."""
    asked, whole = [], sum(losses.values())

    def measure(span, _):
        asked.append(span)
        true = sum(loss for commit, loss in losses.items() if span[0] < commit <= span[1])
        loss = whole - true if len(asked) - 1 == lie_at else true
        return None if span[1] in broken else Loss(loss, loss - 0.001, loss + 0.001)

    finding, spans = Search(measure, 63, Loss(whole, whole, whole), 0.02).run()
    return finding, list(spans)


@given(st.integers(1, 63), st.sets(st.integers(1, 62), max_size=20), st.none() | st.integers(0, 3))
def test_it_finds_the_culprit_past_broken_commits_and_a_wrong_call(culprit, broken, lie_at):
    before = max(set(range(culprit)) - broken)
    after = min(set(range(culprit, 64)) - broken)
    expected = Finding.CULPRIT if after == before + 1 else Finding.HIDDEN
    assert searched({culprit: 0.1}, broken, lie_at) == (expected, [(before, after)])


@given(st.sets(st.integers(1, 63), min_size=2, max_size=10))
def test_a_loss_from_several_commits_has_no_culprit(commits):
    assert searched(dict.fromkeys(commits, 0.05))[0] == Finding.SPREAD


def test_a_creep_that_no_single_commit_shows_is_spread():
    assert searched(dict.fromkeys(range(1, 64), 0.002)) == (Finding.SPREAD, [(0, 31), (32, 63)])


def test_a_loss_that_is_gone_names_nobody():
    search = Search(lambda *_: Loss(0, -0.01, 0.01), 63, Loss(0.1, 0.08, 0.12), 0.02)
    assert search.run() == (Finding.UNSURE, {})


def test_under_noise_it_is_nearly_always_right():
    random = np.random.default_rng(0)
    outcomes = [simulated.bisection(random, simulated.Machine(0.04, drifts=True), [0.1])[0] for _ in range(200)]
    assert outcomes.count("right") + outcomes.count("right, among broken ones") >= 190
    assert outcomes.count("innocent") <= 4
