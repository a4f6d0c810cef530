"""Turns `data` into rows that the model can take. One rank on each node does the work for all."""

import shutil
from collections.abc import Generator, Iterator
from pathlib import Path

from benchloom._core.errors import InputError, writing_to
from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Flag, Metric, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.train.config import RANDOM, Train
from benchloom.tasks.kinds.train.packs import PackedSamples, Samples
from benchloom.tasks.kinds.train.tokens import TokenFiles, unpack
from benchloom.tasks.models.batch import Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.synthetic import random_data
from benchloom.tasks.packing.config import Pack
from benchloom.tasks.packing.pipeline import pack_into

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
            yield from _prepare(config, blueprint, scratch)
        from_all_ranks("the files are written")
        tokens = TokenFiles(scratch)
        from_all_ranks("the files are open")
    finally:
        if leads:
            shutil.rmtree(scratch, ignore_errors=True)
    _check_fit(tokens, blueprint)
    return tokens


def _prepare(config: Train, blueprint: Blueprint, scratch: Path) -> Iterator[Row]:
    if config.raw:
        yield from _pack(config, blueprint, scratch / "packs")
    packs, limit = (scratch / "packs", None) if config.raw else (Path(config.data), config.limit)
    with writing_to(scratch):
        unpack(packs, limit, scratch)


def _pack(config: Train, blueprint: Blueprint, folder: Path) -> Iterator[Row]:
    """Pack raw data, and record what was dropped.

    Packing is set-up here, so its times are not figures of this trial.
    """
    settings = Pack(
        tokenizer=config.tokenizer or config.model,
        max_length=config.max_length or min(blueprint.largest(_MAX_LENGTH)),
        **config.model_dump(include={"data", "columns", "limit", "seed", "threads"}),
    )
    counts: dict[str, float] = {"max_length": settings.max_length}
    for row in pack_into(folder, settings):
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
