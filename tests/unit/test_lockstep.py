"""Which trials take turns, in what order, and what a trial's clock and telemetry leave out."""

import itertools
import os
import secrets
import threading
from collections import Counter
from contextlib import nullcontext

import psutil
import pytest
from commands import write_campaign
from hypothesis import given
from hypothesis import strategies as st

from benchloom._campaign.lockstep import MOST_MEMBERS, groups, obstacle
from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError
from benchloom._core.guard.reads import ReadWatch
from benchloom._core.records import Outcome
from benchloom.flows.scheduling.setbacks import crowding
from benchloom.tasks.worker.lockstep import binding, conductor
from benchloom.tasks.worker.lockstep.protocol import Ask, Phase, address, new_socket, receive_answer, send

NO_PROCESS = 2**22 + 1  # Above the kernel's highest process id.


def planned(folder, **step):
    return load_plan(str(write_campaign(folder, {"s": step}, repeats=1))).steps[0]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"kind": "gemm", "ranks": 2}, "several ranks"),
        ({"kind": "gemm", "gpus": "all"}, "several ranks"),
        ({"kind": "gemm", "placement": "each-gpu"}, "all of a node's GPUs"),
        ({"kind": "infer", "model": "preset:gpt2", "batch_size": "auto"}, "batch_size: auto"),
        ({"kind": "burn"}, "must not be interrupted"),
        ({"kind": "command", "run": ["fio"], "parser": "fio"}, "times itself"),
    ],
)
def test_some_settings_rule_lockstep_out_and_refuse_to_be_told_otherwise(tmp_path, keys, reason):
    step = planned(tmp_path, **keys, matrix={"seed": [0, 1]})
    assert groups(step.trials) == []
    assert reason in obstacle(step.cases[0])
    with pytest.raises(InputError, match=reason):
        planned(tmp_path, **keys, lockstep=True)


@pytest.mark.parametrize(
    ("keys", "is_open"),
    [
        ({}, True),
        ({"warmup": 1}, True),
        ({"iterations": 10}, False),
        ({"duration": 1}, False),
        ({"lockstep": False}, False),
    ],
)
def test_only_a_compared_case_that_sets_no_length_gets_a_second(tmp_path, keys, is_open):
    assert planned(tmp_path, kind="gemm", matrix={"seed": [0, 1]}, **keys).cases[0].has_open_length == is_open
    assert not planned(tmp_path, kind="gemm", **keys).cases[0].has_open_length


@given(st.integers(2, 12), st.integers(1, 6))
def test_a_case_takes_turns_with_its_baseline_in_a_group_of_bounded_size(tmp_path_factory, sides, others):
    matrix = {"seed": list(range(sides)), "warmup": list(range(others))}
    step = planned(tmp_path_factory.mktemp("plan"), kind="gemm", matrix=matrix, baseline={"seed": 0})
    found = groups(step.trials)
    assert Counter(trial.key for group in found for trial in group) == Counter(trial.key for trial in step.trials)
    for group in found:
        assert len(group) <= MOST_MEMBERS
        assert {trial.case.baseline for trial in group} <= {trial.case.id for trial in group}


def conducted(seed, turns, peak_bytes=1):
    """The order of the turns of members that each need so many, and the answers that ended any of them."""
    name, order, obstacles = secrets.token_hex(8), [], []

    def member(seat, count):
        with new_socket() as channel:
            channel.connect(address(name))
            for phase, progress in [(Phase.SET_UP, 0), *((Phase.MEASURE, turn / count) for turn in range(count))]:
                send(channel, Ask(seat, int(phase), progress, [NO_PROCESS], peak_bytes))
                if obstacle := receive_answer(channel):
                    obstacles.append(obstacle)
                    return
                order.extend([seat] if phase == Phase.MEASURE else [])

    threads = [conductor.Conductor(name, len(turns), seed)]
    threads += [threading.Thread(target=member, args=each) for each in enumerate(turns)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return order, obstacles


def test_the_seed_decides_the_order_of_turns():
    assert conducted("a", [20, 20]) == conducted("a", [20, 20]) != conducted("b", [20, 20])


@given(st.lists(st.integers(2, 30), min_size=2, max_size=4))
def test_no_member_gets_far_ahead_however_their_speeds_differ(turns):
    done = Counter()
    for seat in conducted("seed", turns)[0]:
        done[seat] += 1
        shares = [done[each] / count for each, count in enumerate(turns)]
        assert max(shares) - min(shares) <= 2 / min(turns) + 1e-9
    assert done == dict(enumerate(turns))


def test_a_member_that_would_not_fit_is_never_set_up():
    assert conducted("seed", [3, 3], peak_bytes=2**60) == ([], ["the cases do not fit in memory together"] * 2)


@pytest.mark.parametrize(
    ("cores", "status", "seats", "stalls"),
    [(0, "sleeping", 2, True), (0, "disk-sleep", 2, False), (1, "sleeping", 2, False), (0, "sleeping", 1, False)],
    ids=["idle", "waits for a disk", "at work", "alone"],
)
def test_only_an_idle_member_that_may_wait_for_a_frozen_one_has_stalled(monkeypatch, cores, status, seats, stalls):
    """The turn ends at the fourth look."""
    ends, used = iter([False, False, False, True]), itertools.count(step=5 * cores)
    monkeypatch.setattr(conductor, "_is_readable", lambda *_: next(ends))
    monkeypatch.setattr(conductor, "_cpu_seconds", lambda _: next(used))
    monkeypatch.setattr(psutil.Process, "status", lambda _: status)
    leader, ask = conductor.Conductor(secrets.token_hex(8), seats, "seed"), Ask(0, Phase.MEASURE, 0, [os.getpid()], 1)
    leader._members = [conductor._Member(None, ask, has_begun=True) for _ in range(seats)]
    with leader._listener, pytest.raises(conductor._ObstacleError) if stalls else nullcontext():
        leader._check_for_stall(leader._members[0])
    assert (next(ends, None) is not None) == stalls


@pytest.mark.parametrize(
    ("outcome", "saw_oom_kill", "starts_again"),
    [
        (Outcome("failed", "Out of memory on cuda:0 with batch_size 8. Lower it."), False, True),
        (Outcome("unsupported", "It does not fit in memory on cuda:0 with batch_size 8."), False, True),
        (Outcome("failed", "OperationalError: database is locked"), False, True),
        (Outcome("failed", "The process died on a: it got SIGKILL, as when memory runs out."), True, True),
        (Outcome("failed", "The process died on a: it got SIGKILL, as when memory runs out."), False, False),
        (Outcome("failed", "ValueError: no\n\n  File lock.py, line 1"), False, False),
        (Outcome("cancelled", "The run was stopped."), True, False),
    ],
)
def test_only_a_failure_that_the_others_may_have_caused_is_tried_alone(outcome, saw_oom_kill, starts_again):
    assert bool(crowding(outcome, saw_oom_kill=saw_oom_kill)) == starts_again


def test_what_another_side_reads_does_not_count_and_is_still_watched(tmp_path):
    (file := tmp_path / "data").write_text("x")
    with ReadWatch() as reads:
        reads.watch([str(file)])
        with reads.ignoring():
            file.read_text()
        assert reads.so_far() == set()
        file.read_text()
        with reads.ignoring():
            pass
        assert reads.so_far() == {str(file)}


@pytest.mark.parametrize(
    ("seconds", "of_process", "children", "bound"),
    [
        ({1: 1.0, 2: 0.5, 3: 0.01}, 1.51, [], {1: {4}, 2: {6}}),
        ({1: 1.0, 2: 0.01}, 1.01, [], {}),  # One thread works.
        ({1: 1.0, 2: 1.0, 3: 1.0}, 3.0, [], {}),  # More threads than CPUs.
        ({1: 1.0, 2: 1.0}, 3.0, [], {}),  # Some threads have come and gone.
        ({1: 1.0, 2: 1.0}, 2.0, [9], {}),
    ],
)
def test_threads_are_bound_only_if_each_cpu_has_one_that_stays(monkeypatch, seconds, of_process, children, bound):
    masks, readings, totals = {}, iter([{}, seconds]), iter([0, of_process])
    monkeypatch.setattr(binding, "_seconds_by_thread", lambda: next(readings))
    monkeypatch.setattr(binding, "_threads", lambda: list(seconds))
    monkeypatch.setattr(binding.time, "process_time", lambda: next(totals))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 6})
    monkeypatch.setattr(os, "sched_setaffinity", lambda task, cpus: masks.update({task: set(cpus)}))
    threads = binding.Binding()
    threads.update(children)
    threads.update(children)
    assert masks == bound
    threads.release(children)
    assert all(cpus == {4, 6} for cpus in masks.values())
