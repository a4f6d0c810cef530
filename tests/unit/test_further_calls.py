"""A case that sets no length gets a second, unless one of its figures would depend on the number of calls."""

from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom import Iteration, Trial
from benchloom._core.pace import Length
from benchloom._core.records import SetbackError
from benchloom.tasks.worker.lockstep.further_calls import with_length_checked


class Clock:
    def __init__(self, reading_seconds=0):
        self.seconds, self._reading_seconds = 0, reading_seconds

    def __call__(self):
        self.seconds += self._reading_seconds
        return self.seconds

    def spend(self, seconds):
        self.seconds += seconds


def measured(benchmark, clock=None, least_seconds=1):
    config, length = SimpleNamespace(warmup=3, iterations=10, duration=None), Length(least_seconds)
    trial = Trial("cpu", 0, 1, 0, config, clock := clock or Clock(), None, _length=length)
    rows = with_length_checked(benchmark(trial, clock.spend), length)
    return [row for row in rows if isinstance(row, Iteration) and not row.warmup]


def one_row_for_the_loop(trial, spend):
    start = trial.now()
    for _ in trial.schedule():
        spend(0.01)
    yield Iteration(trial.now() - start)


def two_inputs_in_a_series(trial, spend):
    yield from trial.measure(lambda: spend(0.01))
    yield from trial.measure(lambda: spend(0.05))


def growing_work(trial, spend):
    sizes = count(1)
    yield from trial.measure(lambda: spend(next(sizes) * 1e-4))


@pytest.mark.parametrize(
    ("benchmark", "reason"),
    [(one_row_for_the_loop, "same iterations"), (two_inputs_in_a_series, "same iterations"), (growing_work, "longer")],
)
def test_these_start_again_with_their_iterations(benchmark, reason):
    with pytest.raises(SetbackError, match=reason):
        measured(benchmark)


def two_series(trial, spend):
    yield from [*trial.measure(lambda: spend(0.01), series="a"), *trial.measure(lambda: spend(0.05), series="b")]


def two_rows_an_iteration(trial, spend):
    for warmup in trial.schedule():
        spend(0.01)
        yield from (Iteration(0.005, series=series, warmup=warmup) for series in ("forward", "backward"))


def inputs_that_end_the_loop(trial, spend):
    for warmup, _ in zip(trial.schedule(), range(53), strict=False):
        spend(0.01)
        yield Iteration(0.01, warmup=warmup)


def held_up_at_the_end(trial, spend):
    seconds = iter([0.03] * (3 + 22) + [0.1] * 4)
    yield from trial.measure(lambda: spend(next(seconds)))


@pytest.mark.parametrize(
    ("benchmark", "rows"),
    [(two_series, 120), (two_rows_an_iteration, 200), (inputs_that_end_the_loop, 50), (held_up_at_the_end, 26)],
)
def test_these_go_on(benchmark, rows):
    assert len(measured(benchmark)) == pytest.approx(rows, abs=2)


@given(st.floats(1e-7, 1e-3))
def test_a_short_call_counts_neither_the_clock_nor_the_freeing_of_its_result(seconds):
    def benchmark(trial, spend):
        class Result:
            def __init__(self):
                spend(seconds)

            def __del__(self):
                spend(seconds)

        yield from trial.measure(Result)

    rows = measured(benchmark, Clock(reading_seconds=1e-7), least_seconds=0.002)
    assert [row.seconds for row in rows] == pytest.approx([seconds] * len(rows), rel=1e-3)
