"""Writes the tokens that a case trained on, since TRL would choose, label and pack the samples in ways of its own."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from transformers import AutoTokenizer

from benchloom._core.errors import InputError
from benchloom._core.rows import Details
from benchloom._formats.trl.cases import Measured
from benchloom._formats.trl.sources import Tokenizing, changed
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.order import step_rows
from benchloom.tasks.kinds.train.packs import PackedSamples
from benchloom.tasks.kinds.train.sources import prepare_tokens
from benchloom.tasks.kinds.train.tokens import TokenFiles
from benchloom.tasks.models.batch import Array, TokenRow
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.refusal import one_line
from benchloom.tasks.packing.chats.template import Template

_ROWS_PER_BATCH = 256
_PROOF = ("samples_packed", "tokens", "packs")  # Another tokenizer or template would change these counts.


class Length(NamedTuple):
    """Of the exported training."""

    steps: int
    is_one_epoch: bool
    left_out_share: float | None


def write_data(folder: Path, case: Measured, config: Train, blueprint: Blueprint, tokenizing: Tokenizing) -> Length:
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        tokens = _tokens(Path(scratch), case, config, blueprint)
    starts = tokens.pack_starts if config.packed else np.arange(len(tokens.lengths) + 1)
    (data := folder / "data").mkdir()
    _write(data / "train.arrow", (tokens.samples(*span) for span in pairwise(starts.tolist())), config.packed)
    if tokens.held_out:
        _write(data / "held_out.arrow", tokens.held_out, False)
    rows, per_step = len(starts) - 1, config.rows_per_batch * config.gradient_accumulation * case.processes
    order = _order(rows, per_step, PackedSamples(tokens).costs if config.packed else None, config, case.steps)
    np.save(data / "order.npy", order)
    has_prompts = tokens.targets < tokens.lengths.sum() - len(tokens.lengths)
    _save_tokenizer(folder / "tokenizer", tokenizing, has_prompts)
    return Length(-(-len(order) // per_step), len(order) == rows, tokens.left_out_share)


def _tokens(scratch: Path, case: Measured, config: Train, blueprint: Blueprint) -> TokenFiles:
    for row in prepare_tokens(config, blueprint, scratch):
        if isinstance(row, Details) and "pack" in row.facts:
            now, then = row.facts["pack"], case.details.get("pack", {})
            if any(then.get(name, now[name]) != now[name] for name in _PROOF):
                raise InputError(changed("The data, its tokenizer or Benchloom's way to pack it"))
    return TokenFiles(scratch)


def _order(rows: int, per_step: int, costs: Array | None, config: Train, steps: int) -> Array:
    """The rows of the measured steps, and then those that they did not reach."""
    total = max(1, round(config.epochs * rows)) if config.epochs else None
    measured = np.concatenate(list(islice(step_rows(rows, per_step, costs, config.seed, total), steps)))
    epoch = np.concatenate(list(step_rows(rows, per_step, costs, config.seed, rows)))
    return np.concatenate([measured, epoch[~np.isin(epoch, measured)]])


def _write(path: Path, rows: Iterable[TokenRow], are_packs: bool) -> None:
    """Write a file that `datasets` maps into memory as it is."""
    names = ("input_ids", "labels", "seq_lengths")[: 3 if are_packs else 2]
    schema = pa.schema(dict.fromkeys(names, pa.list_(pa.int32())))
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for some in _batched(iter(rows)):
            writer.write_table(pa.table(dict(zip(names, map(list, zip(*some, strict=True)), strict=False)), schema))


def _batched(rows: Iterator[TokenRow]) -> Iterator[list[TokenRow]]:
    while some := list(islice(rows, _ROWS_PER_BATCH)):
        yield some


def _save_tokenizer(folder: Path, tokenizing: Tokenizing, has_prompts: bool) -> None:
    """The trained model is saved with it, so it gets the template in which the model has seen its chats."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(tokenizing.tokenizer, revision=tokenizing.commit)
    except (OSError, ValueError) as error:
        raise InputError(
            f"TRL needs a tokenizer, and that of {tokenizing.tokenizer} did not load: {one_line(error)}"
        ) from None
    if has_prompts and tokenizing.is_known:
        tokenizer.chat_template = Template(tokenizer, tokenizing.chat_template).source
    tokenizer.save_pretrained(folder)
