"""Runs the four stages (tokenize, filter, plan and save), and times each as a series."""

import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Literal, TypeVar

from benchloom._core.errors import writing_to
from benchloom._core.paths import disk_of
from benchloom._core.rows import Details, Flag, Iteration, Metric, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.packing.config import Pack
from benchloom.tasks.packing.folder import Packs, save_packs, save_readme, save_stats
from benchloom.tasks.packing.planning.bound import lower_bound
from benchloom.tasks.packing.planning.fits import greedy
from benchloom.tasks.packing.planning.patterns import Lengths, PackLimits, histogram
from benchloom.tasks.packing.planning.plan import plan_packs
from benchloom.tasks.packing.selection import accounts, select
from benchloom.tasks.packing.shards import Notes
from benchloom.tasks.packing.store import Store
from benchloom.tasks.packing.tokenizing import Now, tokenized

_T = TypeVar("_T")
_BETTER: dict[str, Literal["higher", "lower"]] = {
    "samples_dropped": "lower",
    "samples_cut": "lower",
    "samples_broken": "lower",
    "tokens_dropped": "lower",
    "tokens_cut": "lower",
    "packs": "lower",
    "fill": "higher",
}
_FLAGS = {
    "samples_dropped": "dropped-samples",
    "samples_cut": "cut-samples",
    "samples_broken": "broken-rows",
    "samples_reworded": "reworded-samples",
    "samples_reasoning_hidden": "hidden-reasoning",
}


def pack(trial: Trial, config: Pack) -> Iterator[Row]:
    return pack_into(trial.output, config, trial.now)


def pack_into(folder: Path, config: Pack, now: Now = time.perf_counter) -> Iterator[Row]:
    store = yield from tokenized(config, folder.parent, now)
    yield from pack_tokens(store, folder, config, now)


def pack_tokens(store: Store, folder: Path, config: Pack, now: Now = time.perf_counter) -> Iterator[Row]:
    selection = yield from _timed("filter", lambda: select(store, config), now)
    packs = yield from _timed("plan", lambda: Packs(store, selection, _plan(selection.lengths, config)), now)
    stats = accounts(store, selection) | {"samples_reworded": store.notes.reworded}
    if store.notes.reasoning_hidden:
        stats["samples_reasoning_hidden"] = store.notes.reasoning_hidden
    figures = stats | _quality(selection.lengths, len(packs), config)

    start = now()
    with writing_to(disk_of(folder.parent)):
        for saved in save_packs(folder, packs, config.max_length, config.threads or 1):
            yield Stage("save", saved, len(packs))
        save_readme(folder)
        save_stats(folder, {"max_length": config.max_length, **figures})
    yield Iteration(now() - start, series="save")
    yield from _report(figures, store.notes)


def _timed(stage: str, work: Callable[[], _T], now: Now) -> Generator[Row, None, _T]:
    yield Stage(stage, 0, 1)
    start = now()
    result = work()
    yield Iteration(now() - start, series=stage)
    yield Stage(stage, 1, 1)
    return result


def _plan(lengths: Lengths, config: Pack) -> Lengths:
    options = config.model_dump(include={"strategy", "window", "max_samples_per_pack", "seed"})
    return plan_packs(lengths, config.max_length, **options)


def _quality(lengths: Lengths, packs: int, config: Pack) -> dict[str, float]:
    limits = PackLimits(config.max_length, config.max_samples_per_pack or len(lengths))
    return {
        "packs": packs,
        "lower_bound": lower_bound(histogram(lengths), limits),
        "greedy_packs": len(greedy(lengths, limits)),
        "fill": int(lengths.sum()) / (packs * config.max_length),
    }


def _report(figures: dict[str, float], notes: Notes) -> Iterator[Row]:
    yield from (Metric(name, value, better=_BETTER.get(name)) for name, value in figures.items())
    yield from (Flag(flag) for name, flag in _FLAGS.items() if figures.get(name))
    yield Details({"shapes": dict(notes.shapes), "rewordings": dict(notes.rewordings), "broken_rows": notes.faults})
