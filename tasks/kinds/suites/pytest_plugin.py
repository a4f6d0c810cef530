"""A pytest plug-in that keeps only the benchmarks, and takes over the loops of pytest-benchmark's fixture."""

from __future__ import annotations

import ast
import hashlib
import inspect
import io
import sys
import textwrap
from collections.abc import Callable, Collection, Generator
from contextlib import chdir, redirect_stderr, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchloom._core.errors import ProgramError, shortened
from benchloom._core.rows import Benchmark, Iteration
from benchloom.tasks.kinds.suites.names import places, series_names
from benchloom.tasks.kinds.suites.timing import Harness, Rules, Sample

if TYPE_CHECKING:
    from benchloom.tasks.kinds.suites.config import Pytest

# A project's own options may suit its tests, but not a measurement. These replace them, whichever plug-ins it has.
_OPTIONS: dict[str, object] = {
    "maxfail": 0,
    "numprocesses": 0,
    "dist": "no",
    "forked": False,
    "cov_source": [],
    "randomly_reorganize": False,
    **dict.fromkeys(("benchmark_disable", "benchmark_skip", "benchmark_autosave", "codspeed"), False),
    **dict.fromkeys(("benchmark_save", "benchmark_json", "benchmark_compare", "benchmark_compare_fail"), None),
    "benchmark_histogram": [],
    "benchmark_cprofile": None,
}


def run_session(
    config: Pytest, scratch: Path, only: Collection[str] | None, ended: Collection[str], harness: Harness
) -> None:
    """Run the benchmarks in `only`, or all, except those that have `ended`."""
    folders = [f"--rootdir={config.rootdir}", f"--basetemp={scratch}/pytest", f"--benchmark-storage={scratch}/saved"]
    folders += ["-o", f"cache_dir={scratch}/pytest-cache"]
    chosen = ["-k", config.select] if config.select else []
    arguments = [config.suite, *folders, "--continue-on-collection-errors", "--tb=short", *chosen, *config.options]
    with chdir(config.root), redirect_stderr(io.StringIO()) as complaints:
        code = pytest.main(arguments, [_Plugin(harness, only, ended, config.root)])
    sys.stderr.write(said := complaints.getvalue())
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        cause = next((line for line in reversed(said.splitlines()) if "error:" in line.lower()), "see its log.")
        raise ProgramError(f"pytest could not run the suite: {cause.removeprefix('E ').strip()}\n\n{said}".strip())


class _Plugin:
    def __init__(self, harness: Harness, only: Collection[str] | None, ended: Collection[str], root: Path) -> None:
        self._harness, self._only, self._ended, self._root = harness, only, ended, root
        self._series: dict[pytest.Item, str] = {}
        self._modules: dict[str, int] = {}  # The number of each, in pytest's order.
        self._places: dict[str, int] = {}
        self._rows: list[Iteration] = []
        self._reports: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any, Any]:
        vars(early_config.known_args_namespace).update(_OPTIONS)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(_OPTIONS)
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.nodeid.endswith(".py"):
            self._modules.setdefault(report.nodeid, len(self._modules))
        if not report.passed:
            self._harness.end([_outcome(report.nodeid, report)])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        """It has the last word, as another plug-in may choose or reorder the tests."""
        result = yield
        found = [each for each in items if "benchmark" in getattr(each, "fixturenames", ())]
        self._series = dict(zip(found, series_names((each.nodeid for each in found), self._root), strict=True))
        chosen = {name: item for item, name in self._series.items() if self._only is None or name in self._only}
        modules = (self._modules.get(item.nodeid.partition("::")[0], 0) for item in chosen.values())
        self._places = dict(zip(chosen, places(modules), strict=True))
        items[:] = [item for name, item in chosen.items() if name not in self._ended]
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A benchmark's figures count only if its test passes."""
        name, self._rows, self._reports = self._series[item], [], []
        self._harness.begin(name, self._places[name], len(self._places))
        result = yield
        if troubles := sorted((each for each in self._reports if not each.passed), key=lambda each: not each.failed):
            self._harness.end([_outcome(name, troubles[0], _version(item))])
        elif self._rows:
            self._harness.end([*self._rows, Benchmark(name, "ok", version=_version(item))])
        else:
            self._harness.end([Benchmark(name, "skipped", "The test did not call its benchmark fixture.")])
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A rerun starts the test afresh. A skipped subtest takes nothing from a figure."""
        if str(report.outcome) == "rerun":
            self._reports.clear()
        elif report.failed or type(report).__name__.lower() != "subtestreport":
            self._reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, Any, Any]:
        if isinstance(value := (yield), BenchmarkFixture) and "_raw" not in vars(value):
            loops = _Loops(value, self._time)
            vars(value).update(_raw=loops.plain, _raw_pedantic=loops.pedantic, _timer=self._harness.clock(value._timer))
        return value

    def _time(self, sample: Sample, rules: Rules) -> list[Iteration]:
        self._rows = self._harness.time(sample, rules)
        return self._rows


class _Loops:
    """The fixture's two ways to time a function. Its own runner makes the calls, with the test's timer and options."""

    def __init__(self, fixture: Any, time: Callable[[Sample, Rules], list[Iteration]]) -> None:
        self._fixture, self._time = fixture, time

    def plain(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        runner = self._fixture._make_runner(function, args, kwargs)
        self._keep(self._time(lambda calls: runner(range(calls)), Rules()), 1)
        return function(*args, **kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        *,
        args: Any,
        kwargs: Any,
        setup: Callable[[], Any] | None,
        rounds: int,
        warmup_rounds: int,
        iterations: int,
        teardown: Callable[..., Any] | None = None,
    ) -> Any:
        """It makes exactly the calls that pytest-benchmark would."""
        if min(rounds, iterations) < 1 or (iterations > 1 and setup):
            raise ValueError("pedantic needs at least one round and one iteration, and with a setup only one iteration")
        result = None

        def sample(calls: int) -> float:
            nonlocal result
            given, named = (setup and setup()) or (args, kwargs or {})
            runner = self._fixture._make_runner(target, given, named)
            seconds, result = runner(None) if calls == 1 else (runner(range(calls)), None)
            if teardown:
                teardown(*given, **named)
            return float(seconds)

        self._keep(self._time(sample, Rules(iterations, bool(setup), warmup_rounds, 0, rounds)), iterations)
        if iterations > 1:
            sample(1)
        return result

    def _keep(self, rows: list[Iteration], calls: int) -> None:
        """A test may read `benchmark.stats`."""
        stats = self._fixture._make_stats(calls)
        for seconds in [row.seconds for row in rows if not row.warmup] or [0.0]:
            stats.update(seconds * calls)


def _outcome(name: str, report: pytest.TestReport | pytest.CollectReport, version: str | None = None) -> Benchmark:
    if report.failed:
        text = report.longreprtext
        cause = next((line.removeprefix("E").strip() for line in text.splitlines() if line.startswith("E ")), "")
        return Benchmark(name, "failed", shortened(f"{cause}\n\n{text}".strip()), version)
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "It is expected to fail."
    return Benchmark(name, "skipped", reason.removeprefix("Skipped: "), version)


def _version(item: pytest.Item) -> str | None:
    """A digest of the test's body, without its comments and its layout."""
    with suppress(AttributeError, OSError, SyntaxError, TypeError):
        [function] = ast.parse(textwrap.dedent(inspect.getsource(item.function))).body  # type: ignore[attr-defined]
        return hashlib.sha256(ast.unparse(function.body).encode()).hexdigest()[:16]  # type: ignore[attr-defined]
    return None
