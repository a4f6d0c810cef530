"""Turns `data` into rows that the model can take. One rank on each node does the work for all."""

import shutil
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from benchloom._core.errors import InputError, writing_to
from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Flag, Metric, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.train.config import RANDOM, Train
from benchloom.tasks.kinds.train.packs import PackedSamples, Samples
from benchloom.tasks.kinds.train.split import Pool, choose, copies
from benchloom.tasks.kinds.train.tokens import TokenFiles, set_aside, unpack, unpacked
from benchloom.tasks.models.batch import Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.synthetic import random_data
from benchloom.tasks.packing.config import Pack
from benchloom.tasks.packing.pipeline import pack_tokens
from benchloom.tasks.packing.store import Store
from benchloom.tasks.packing.tokenizing import tokenized

_MAX_LENGTH = 2048
_RANDOM_ROWS = 65_536


def load_data(trial: Trial, config: Train, blueprint: Blueprint) -> Generator[Row, None, Dataset]:
    if config.data == RANDOM:
        return random_data(blueprint, config, config.limit or _RANDOM_ROWS, trial.device)
    tokens = yield from _load_tokens(trial, config, blueprint)
    return PackedSamples(tokens) if config.packed else Samples(tokens, blueprint)


def _load_tokens(trial: Trial, config: Train, blueprint: Blueprint) -> Generator[Row, None, TokenFiles]:
    _check_objective(config, blueprint)
    scratch, leads = trial.output.with_name("tokens"), trial.rank % (config.ranks or 1) == 0
    try:
        if leads:
            scratch.mkdir()
            yield from prepare_tokens(config, blueprint, scratch)
        from_all_ranks("the files are written")
        tokens = TokenFiles(scratch)
        from_all_ranks("the files are open")
    finally:
        if leads:
            shutil.rmtree(scratch, ignore_errors=True)
    _check_fit(tokens, blueprint)
    return tokens


def prepare_tokens(config: Train, blueprint: Blueprint, scratch: Path) -> Iterator[Row]:
    """Write the files of `TokenFiles` into the empty folder `scratch`."""
    packs, limit = (scratch / "packs", None) if config.raw else (Path(config.data), config.limit)
    raw = (yield from _pack(config, blueprint, packs)) if config.raw else None
    with writing_to(scratch):
        unpack(packs, limit, scratch)
        if config.held_out:
            packed, length = unpacked(scratch, packs), min(blueprint.largest(config.held_out_length))
            held_out = choose(raw or packed, config.held_out, length)
            if len(found := copies(packed, list(held_out.values()), length)) == len(packed.lengths):
                raise InputError(
                    f"Holding out {len(held_out)} sample(s) leaves none to train on. Lower held_out, or give more data."
                )
            set_aside(scratch, held_out, found)


def _pack(config: Train, blueprint: Blueprint, folder: Path) -> Generator[Row, None, Pool]:
    """Pack raw data, and return all its samples, also those that are too long for a pack."""
    settings = Pack(
        tokenizer=config.tokenizer or config.model,
        max_length=config.max_length or min(blueprint.largest(_MAX_LENGTH)),
        **config.model_dump(include={"data", "columns", "limit", "seed", "threads"}),
    )
    stores: list[Store] = []

    def rows() -> Iterator[Row]:
        stores.append((yield from tokenized(settings, folder.parent, time.perf_counter)))
        yield from pack_tokens(stores[0], folder, settings)

    yield from _as_set_up(rows(), settings)
    [store] = stores
    return Pool(store.input_ids, store.labels, store.lengths, np.arange(len(store.lengths)))


def _as_set_up(rows: Iterator[Row], settings: Pack) -> Iterator[Row]:
    """Record what packing dropped. Its times are not figures of this trial."""
    counts: dict[str, float] = {"max_length": settings.max_length}
    for row in rows:
        if isinstance(row, Metric):
            counts[row.name] = row.value
        elif isinstance(row, Stage | Flag) and row.name != "cached-tokens":
            yield row
    yield Details({"pack": counts})


def _check_objective(config: Train, blueprint: Blueprint) -> None:
    what = f"{config.model} is a model for {blueprint.objective.name}"
    if not blueprint.objective.collate:
        raise InputError(f"{what}, which cannot learn from text. Remove data, and it gets random inputs.")
    if config.packed and not blueprint.objective.is_causal:
        raise InputError(f"{what}, in which packed samples see each other. Set batching: padded.")
    if config.held_out and blueprint.objective.has_made_up_labels:
        raise InputError(f"{what}, whose labels are made up here, so their loss says nothing. Remove held_out.")


def _check_fit(tokens: TokenFiles, blueprint: Blueprint) -> None:
    if tokens.highest_token >= (vocabulary := blueprint.vocabulary):
        raise InputError(
            f"The packs hold token {tokens.highest_token}, but {blueprint.name} has only {vocabulary} tokens. "
            "Pack with this model's tokenizer."
        )
    if (longest := tokens.lengths.max()) > (positions := blueprint.limits[0]):
        raise InputError(
            f"The longest sample has {longest} tokens, but {blueprint.name} takes {positions}. "
            "Pack with a lower max_length."
        )
