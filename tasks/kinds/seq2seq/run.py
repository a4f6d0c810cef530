"""Generates for a whole corpus, each rank for its share. The first rank reports the texts and their scores."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import TypeVar

import torch

from benchloom._core.errors import InputError
from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Flag, Iteration, Metric, Output, Rerun, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.decoding.detokenizers import detokenizers
from benchloom.tasks.decoding.engine import SourceBatch
from benchloom.tasks.decoding.pipeline import DecodingResult, Pipeline, deal
from benchloom.tasks.decoding.scores import scores
from benchloom.tasks.hardware.cudnn import cudnn_facts
from benchloom.tasks.kinds.seq2seq.config import Seq2seq
from benchloom.tasks.kinds.seq2seq.corpus import Corpus, read_corpus, split_name
from benchloom.tasks.kinds.seq2seq.model import Model, load_tokenizer
from benchloom.tasks.models.refusal import naming_model

T = TypeVar("T")

_ENOUGH_SAMPLES, _ENOUGH_BATCHES = 1000, 4


def seq2seq(trial: Trial, config: Seq2seq) -> Iterator[Row]:
    start = trial.now()
    corpus = read_corpus(config)
    if config.loss and not corpus.references:
        raise InputError("A loss needs references, and this data has none. Add them, or remove loss.")
    batches = deal(corpus.sources, config.rows_per_batch, sort=config.sort, rank=trial.rank, ranks=trial.world_size)
    tokenizer = load_tokenizer(config, corpus)
    with naming_model(config.model), detokenizers(tokenizer, config.detokenizers) as pool:
        model = Model(config, tokenizer, trial.device)
        pipeline = Pipeline(_encoder(model, corpus, config), model.engine, pool, corpus.references, trial.now)
        model.engine.prepare(model.size(_of(corpus.sources, samples)) for samples in batches if samples)
        pool.drain()
        loading = trial.now() - start
        yield Details(
            model.facts | cudnn_facts(trial.device) | {"split": split_name(config.data), "columns": corpus.columns}
        )
        yield from pipeline.run(list(islice(cycle(batches), config.warmup)), warmup=True)
        from_all_ranks(None)  # They start together.
        totals = yield from pipeline.run(batches)

    if totals.flags:  # The engine has changed its ways since it was loaded.
        yield Details(model.engine.facts)
        yield from map(Flag, sorted(totals.flags))
    yield Metric("loading_seconds", loading, unit="s", better="lower", reduce_op="max")
    yield Metric("waiting_seconds", totals.waiting_seconds, unit="s", better="lower", reduce_op="max")
    batches = [samples for samples in batches if samples]
    yield from _count("truncated_inputs", sum(model.count_truncated(_of(corpus.sources, each)) for each in batches))
    yield from _count("truncated_outputs", totals.unfinished)
    yield from _count("redone_batches", pool.redone)
    if config.loss:
        yield from _loss(model, corpus, batches)
    shares = from_all_ranks(totals)
    if trial.rank == 0:
        yield from _speed(shares)
        yield from _texts(shares, corpus, config)
        yield from _caveats(corpus, config.rows_per_batch * trial.world_size)
    if config.profile:
        batches = batches or [[0]]  # A rank with no share must still take the others' steps.
        chosen = [batches[len(batches) * sixth // 6] for sixth in (1, 3, 5)]  # A long one, a usual one and a short one.
        yield Rerun(partial(_further_batches, pipeline, chosen), is_warm=True, group=len(chosen))


def _further_batches(pipeline: Pipeline, batches: list[list[int]], trial: Trial) -> Iterator[Row]:
    """Only the generating is profiled, since other threads and processes tokenize and detokenize beside it."""
    for _, samples in zip(trial.schedule(), cycle(batches), strict=False):
        batch, start = pipeline.encode(samples), trial.now()
        pipeline.engine.generate(batch)
        yield Iteration(trial.now() - start)


def _encoder(model: Model, corpus: Corpus, config: Seq2seq) -> Callable[[list[int]], SourceBatch]:
    """A preset's outputs end where their references do, which keeps its work that of a trained model."""
    lengths = list(map(len, model.labels(corpus.references))) if config.preset and corpus.references else None
    return lambda samples: model.encode(_of(corpus.sources, samples), lengths and _of(lengths, samples))


def _count(name: str, count: int) -> Iterator[Row]:
    yield Metric(name, count, better="lower", reduce_op="sum")
    if count:
        yield Flag(name.replace("_", "-"))


def _loss(model: Model, corpus: Corpus, batches: list[list[int]]) -> Iterator[Row]:
    """The mean over the references' tokens, from a pass of its own."""
    nats, tokens = 0.0, 0
    for done, samples in enumerate(batches, 1):
        labels = model.labels(_of(corpus.references or [], samples))
        nats += model.engine.loss(model.encode(_of(corpus.sources, samples)), labels)
        tokens += sum(map(len, labels))
        if not all(map(model.is_whole, labels)):
            yield Flag("truncated-references")
        yield Stage("loss", done, len(batches))
    loss = sum(from_all_ranks(nats)) / sum(from_all_ranks(tokens))
    yield Metric("loss", loss, better="lower")
    yield Metric("perplexity", torch.tensor(loss, dtype=torch.float64).exp().item(), better="lower")


def _speed(shares: list[DecodingResult]) -> Iterator[Row]:
    seconds = max(share.seconds for share in shares)
    yield Metric("runtime_seconds", seconds, unit="s", better="lower")
    work = {"samples": sum(len(share.texts) for share in shares), "tokens": sum(share.tokens for share in shares)}
    for name, amount in work.items():
        yield Metric(name, amount)
        if len(shares) > 1:  # The views would take the slowest rank of each batch, but ranks never wait for each other.
            yield Metric(f"{name}_per_second", amount / seconds, unit=f"{name}/s", better="higher")


def _texts(shares: list[DecodingResult], corpus: Corpus, config: Seq2seq) -> Iterator[Row]:
    finished = sorted(text for share in shares for text in share.texts)
    for (sample, text, _), source in zip(finished, corpus.sources, strict=True):
        yield Output(sample, source, text, corpus.references[sample] if corpus.references else None)
    texts = [each.text for each in finished]
    yield Details({"outputs_sha256": hashlib.sha256(json.dumps(texts).encode()).hexdigest()})
    if config.preset:
        yield Flag("random-weights")
    elif corpus.references:
        yield from scores([each.scores for each in finished if each.scores], texts, corpus.references)


def _caveats(corpus: Corpus, samples_per_round: int) -> Iterator[Row]:
    if not all(map(str.strip, corpus.sources)):
        yield Flag("empty-inputs")
    if len(corpus.sources) < max(_ENOUGH_SAMPLES, _ENOUGH_BATCHES * samples_per_round):
        yield Flag("small-set")


def _of(values: list[T], samples: list[int]) -> list[T]:
    return [values[sample] for sample in samples]
