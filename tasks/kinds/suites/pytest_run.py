"""Runs a pytest-benchmark suite through pytest. Its benchmarks share one process, as they do there."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from benchloom._core.guard.search_path import first_on_path
from benchloom._core.rows import Benchmark, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.suites.child import Child
from benchloom.tasks.kinds.suites.outcomes import suite_rows
from benchloom.tasks.kinds.suites.timing import Profiled

if TYPE_CHECKING:
    from benchloom.tasks.kinds.suites.config import Pytest


def pytest(trial: Trial, config: Pytest) -> Iterator[Row]:
    first_on_path(list(map(str, config.roots)))
    with trial._turns.importing():  # Only now, as pytest itself may be the project.
        from benchloom.tasks.kinds.suites.pytest_plugin import run_session
    session = partial(run_session, config, trial.output.parent)
    passed: set[str] = set()

    def run(only: Collection[str] | None, takes_turns: bool) -> Iterator[Row]:
        """After a crash, a new session takes the benchmarks that are left."""
        ended: set[str] = set()
        while True:
            child = Child(trial, partial(session, only, ended), takes_turns)
            for row in child.rows():
                yield row
                if isinstance(row, Benchmark):
                    ended.add(row.series)
                    passed.update([row.series] if row.status == "ok" else ())
            if not child.has_crashed:
                return

    def profile(trial: Trial) -> Iterator[Row]:
        session(passed, (), Profiled(trial))
        yield from ()

    if config.profile:
        yield Rerun(profile)
    chosen = f" and matches '{config.select}'" if config.select else ""
    remedy = "If the project's addopts leave them out with -m, set `options: [-m, '']`."
    yield from suite_rows(trial, run, f"pytest chose no test of {config.suite} with `benchmark`{chosen}. {remedy}")
