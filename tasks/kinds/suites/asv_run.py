"""Runs an asv suite through asv's own runner. As in asv, each benchmark is a fork of a process that has the imports."""

from __future__ import annotations

import importlib
import math
import os
import pickle
import pkgutil
import re
import tempfile
from bisect import bisect
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.benchmarks.time import TimeBenchmark
from asv_runner.benchmarks.timeraw import TimerawBenchmark
from asv_runner.discovery import disc_benchmarks

from benchloom._core.bundle import listing
from benchloom._core.guard.search_path import first_on_path
from benchloom._core.rows import Benchmark, Metric, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.suites.child import Child
from benchloom.tasks.kinds.suites.names import places, series_names
from benchloom.tasks.kinds.suites.outcomes import failure, suite_rows
from benchloom.tasks.kinds.suites.timing import Harness, Profiled, Rules

if TYPE_CHECKING:
    from benchloom.tasks.kinds.suites.config import Asv

_TIMEOUT_SECONDS = 60  # asv's default.
_CACHE = "cache.pickle"
_OF_MEMORY = {"peakmemory": ("peakmem_bytes", "Peak memory"), "memory": ("mem_bytes", "Size")}


class _Variant(NamedTuple):
    """One of asv's benchmarks, with one combination of its parameters."""

    series: str
    benchmark: Any
    number: int

    @property
    def version(self) -> str:
        """asv's digest of its code. The alternative ignores comments."""
        return str(next(iter(self.benchmark.version_alts), self.benchmark.version))[:16]

    @property
    def is_profiled(self) -> bool:
        return isinstance(self.benchmark, TimeBenchmark) and not isinstance(self.benchmark, TimerawBenchmark)


def asv(trial: Trial, config: Asv) -> Iterator[Row]:
    first_on_path(list(map(str, config.roots)))
    update_sys_path(config.suite)
    os.environ.update(ASV="true", ASV_CONF_DIR=str(config.root), ASV_BUILD_DIR=str(config.root))
    with trial._turns.importing():
        broken = list(_import_failures(config))
    runner = _Runner(trial, {each.series: each for each in _variants(config)}, _modules(config))
    if config.profile:
        yield Rerun(runner.profile)
    chosen = f" that matches '{config.select}'" if config.select else ""
    yield from suite_rows(trial, partial(runner.run, broken), f"{config.suite} has no asv benchmark{chosen}.")


def _modules(config: Asv) -> list[str]:
    """In order, and as the names of their benchmarks begin."""
    files = (name for name in listing(Path(config.suite), "code") if name.endswith(".py"))
    return sorted(name.removesuffix("py").replace("/", ".") for name in files)


def _import_failures(config: Asv) -> Iterator[Benchmark]:
    """asv's discovery would stop at the first, or else not say which they are."""
    package = importlib.import_module(Path(config.suite).name).__name__
    for module in pkgutil.walk_packages([config.suite], f"{package}.", onerror=lambda _: None):
        name = module.name.removeprefix(f"{package}.")
        try:
            importlib.import_module(module.name)
        except NotImplementedError as error:
            yield Benchmark(name, "skipped", str(error))
        except (Exception, SystemExit) as error:
            if _may_select_from(name, config):
                yield failure(name, error)


def _may_select_from(module: str, config: Asv) -> bool:
    file = Path(config.suite, *module.split(".")).with_suffix(".py")
    if re.search(config.select, f"{module}.") or not file.is_file():
        return True
    return any(re.search(config.select, f"{module}.{name}") for name in _defined_in(file))


def _defined_in(file: Path) -> Iterator[str]:
    """Its functions, and those of its classes. The file may not even parse."""
    outer = ""
    for indent, keyword, name in re.findall(r"^( *)(class|def) (\w+)", file.read_text(errors="replace"), re.MULTILINE):
        outer = outer if indent else f"{name}." * (keyword == "class")
        yield outer + name


def _variants(config: Asv) -> Iterator[_Variant]:
    found = [
        _Variant(f"{benchmark.name}({', '.join(values)})" if values else benchmark.name, benchmark, number)
        for benchmark in sorted(disc_benchmarks(config.suite, ignore_import_errors=True), key=lambda each: each.name)
        for number, values in enumerate(product(*benchmark.params))
    ]
    for variant, series in zip(found, series_names((each.series for each in found), config.root), strict=True):
        if re.search(config.select, series):
            yield variant._replace(series=series)


class _Runner:
    def __init__(self, trial: Trial, variants: dict[str, _Variant], modules: list[str]) -> None:
        self._trial, self._variants, self._modules = trial, variants, modules
        self._caches: dict[str, Path] = {}
        self._made: dict[str, list[Row]] = {}  # For each `setup_cache` that has run, its failure, if any.
        self._timed: list[str] = []

    def run(self, broken: list[Benchmark], only: Collection[str] | None, takes_turns: bool) -> Iterator[Row]:
        self._made = {key: trouble for key, trouble in self._made.items() if not trouble}
        yield from broken
        chosen = [each for each in self._variants.values() if only is None or each.series in only]
        for variant, place in zip(chosen, places(bisect(self._modules, each.series) for each in chosen), strict=True):
            for row in self._rows(variant, (place, len(chosen)), takes_turns):
                yield row
                if isinstance(row, Benchmark) and row.status == "ok" and variant.is_profiled:
                    self._timed.append(row.series)

    def profile(self, trial: Trial) -> Iterator[Row]:
        for variant in map(self._variants.__getitem__, self._timed):
            _measure(variant, self._folder(variant), (0, 1), Profiled(trial))
        yield from ()

    def _rows(self, variant: _Variant, place: tuple[int, int], takes_turns: bool) -> Iterator[Row]:
        """`setup_cache` gets a process of its own, or it would count towards the first benchmark's peak memory."""
        trial, folder = self._trial, self._folder(variant)
        if (key := variant.benchmark.setup_cache_key) and key not in self._made:
            self._made[key] = list(Child(trial, partial(_set_up_cache, variant, folder, place), takes_turns).rows())
        if trouble := self._made.get(key):
            return iter([replace(row, series=variant.series) for row in trouble if isinstance(row, Benchmark)])
        return Child(trial, partial(_measure, variant, folder, place), takes_turns).rows()

    def _folder(self, variant: _Variant) -> Path:
        """A benchmark's current folder. Those with one `setup_cache` share it, with the files that this has written."""
        key = variant.benchmark.setup_cache_key
        folder = self._caches.get(key) or Path(tempfile.mkdtemp(dir=self._trial.output.parent))
        return self._caches.setdefault(key, folder) if key else folder


def _set_up_cache(variant: _Variant, folder: Path, place: tuple[int, int], harness: Harness) -> None:
    benchmark = variant.benchmark
    harness.begin(variant.series, *place, benchmark.setup_cache_timeout or benchmark.timeout or _TIMEOUT_SECONDS)
    with chdir(folder), _reporting_errors(variant, harness):
        (folder / _CACHE).write_bytes(pickle.dumps(benchmark.do_setup_cache()))


def _measure(variant: _Variant, folder: Path, place: tuple[int, int], harness: Harness) -> None:
    benchmark = variant.benchmark
    harness.begin(variant.series, *place, benchmark.timeout or _TIMEOUT_SECONDS)
    with chdir(folder), _reporting_errors(variant, harness):
        benchmark.set_param_idx(variant.number)
        benchmark.set_cache(pickle.loads((folder / _CACHE).read_bytes()) if benchmark.setup_cache_key else None)
        figures = _figures(variant, harness)
        harness.end([*figures, Benchmark(variant.series, "ok" if figures else "skipped", version=variant.version)])


@contextmanager
def _reporting_errors(variant: _Variant, harness: Harness) -> Iterator[None]:
    try:
        yield
    except SkipNotImplemented as error:
        harness.end([Benchmark(variant.series, "skipped", str(error) or None, variant.version)])
    except (Exception, SystemExit) as error:
        harness.end([failure(variant.series, error, variant.version)])


def _figures(variant: _Variant, harness: Harness) -> list[Row]:
    """Empty if the benchmark is skipped."""
    benchmark, rows = variant.benchmark, list[Row]()

    def timing(timer: Any, least: int, most: int, **limits: Any) -> tuple[list[float], int]:
        rows.extend(harness.time(timer.timeit, _rules(benchmark, least, most, limits)))
        return [], 1

    is_skipped = benchmark.do_setup()
    try:
        if is_skipped:
            return []
        if not isinstance(benchmark, TimeBenchmark):
            return _metric(variant, benchmark.do_run())
        benchmark.benchmark_timing = timing
        if variant.is_profiled:
            benchmark.timer = harness.clock(benchmark.timer)
        benchmark.do_run()
        return rows
    finally:
        benchmark.do_teardown()


def _rules(benchmark: Any, least: int, most: int, limits: dict[str, Any]) -> Rules:
    """What the benchmark sets itself holds. With no warm-up, it may not bear more calls than asv would make."""
    rules = Rules(limits["number"] or None, has_set_up=bool(benchmark._setups))
    if benchmark.warmup_time >= 0:
        rules = rules._replace(warmups=0, warmup_seconds=benchmark.warmup_time)
    if benchmark.repeat or benchmark.warmup_time == 0:
        rules = rules._replace(samples=most, least_samples=max(least, 1), most_seconds=limits["max_time"] or math.inf)
    return rules


def _metric(variant: _Variant, value: Any) -> list[Row]:
    benchmark = variant.benchmark
    name, label = _OF_MEMORY.get(benchmark.type, ("value", "Value"))
    if isinstance(value, dict) and "samples" in value:
        value = fmean(value["samples"])
    unit = {"bytes": "B", "seconds": "s", "unit": None}.get(benchmark.unit, benchmark.unit)
    metric = Metric(name, value, unit=unit, better="lower", series=variant.series, role="score", label=label)
    return [metric] if math.isfinite(metric.value) else []
