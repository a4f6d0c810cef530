"""Tokenize, plan and save, each timed as a series."""

import math
import random
from collections.abc import Iterator
from itertools import islice

from transformers import AutoTokenizer

from benchloom._errors import InputError
from benchloom.tasks.pack.config import Pack
from benchloom.tasks.pack.folder import save_packs
from benchloom.tasks.pack.labels import IGNORE, Labeller, Tokens
from benchloom.tasks.pack.planner import best_fit
from benchloom.tasks.pack.reader import read_samples
from benchloom.tasks.rows import Flag, Iteration, Metric, Row
from benchloom.tasks.trial import Trial


def pack(trial: Trial, config: Pack) -> Iterator[Row]:
    now = trial._clock.now
    label = Labeller(AutoTokenizer.from_pretrained(config.tokenizer))
    rows = list(islice(read_samples(config.data), config.limit))

    start = now()
    samples = [label(row) for row in rows]
    seconds = now() - start
    tokens_in = sum(len(sample.input_ids) for sample in samples)
    yield Iteration(seconds, series="tokenize", samples=len(samples), tokens=tokens_in)

    start = now()
    lengths = _usable_lengths(samples, config)
    packs = best_fit(lengths, config.max_length)
    random.Random(config.seed).shuffle(packs)
    yield Iteration(now() - start, series="plan")

    tokens = sum(lengths.values())
    metrics = [
        Metric("samples_in", len(samples)),
        Metric("samples_packed", len(lengths)),
        Metric("samples_dropped", len(samples) - len(lengths), better="lower"),
        Metric("tokens", tokens),
        Metric("tokens_dropped", tokens_in - tokens, better="lower"),
        Metric("packs", len(packs), better="lower"),
        Metric("lower_bound", math.ceil(tokens / config.max_length)),
        Metric("fill", tokens / (len(packs) * config.max_length), better="higher"),
    ]
    stats = {metric.name: metric.value if metric.name == "fill" else int(metric.value) for metric in metrics}
    start = now()
    save_packs(trial._output, packs, samples, {"max_length": config.max_length, **stats})
    yield Iteration(now() - start, series="save")
    yield from metrics
    if len(lengths) < len(samples):
        yield Flag("dropped-samples")


def _usable_lengths(samples: list[Tokens], config: Pack) -> dict[int, int]:
    """The length of each sample that fits whole and has something to learn. A sample is never cut."""
    if not samples:
        raise InputError(f"{config.data} has no rows.")
    lengths = {index: len(s.input_ids) for index, s in enumerate(samples) if (s.labels != IGNORE).any()}
    if not lengths:
        raise InputError(f"No row of {config.data} has a token to train on.")
    if (shortest := min(lengths.values())) > config.max_length:
        raise InputError(
            f"No row of {config.data} fits in max_length {config.max_length}: the shortest has {shortest} tokens."
        )
    return {index: length for index, length in lengths.items() if length <= config.max_length}
