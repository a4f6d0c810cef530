"""Generates for a whole corpus in file order, then scores it."""

import hashlib
import json
from collections.abc import Generator as Yields
from collections.abc import Iterator
from itertools import cycle, islice

from benchloom.tasks.rows import Details, Flag, Iteration, Metric, Output, Row
from benchloom.tasks.seq2seq.config import Seq2seq
from benchloom.tasks.seq2seq.corpus import read_corpus
from benchloom.tasks.seq2seq.detokenizers import Inline, Pool, detokenizers
from benchloom.tasks.seq2seq.generator import Generator
from benchloom.tasks.seq2seq.scores import scores
from benchloom.tasks.trial import Trial


def seq2seq(trial: Trial, config: Seq2seq) -> Iterator[Row]:
    corpus = read_corpus(config.data, config.limit)
    sources, references = corpus.sources, corpus.references
    generate = Generator(config, trial.device)
    yield Details(
        {"prefix": generate.prefix, "generation": generate.options, "max_source_length": generate.max_source_length}
    )
    batches = [sources[first : first + config.batch_size] for first in range(0, len(sources), config.batch_size)]
    with detokenizers(generate.tokenizer, config.detokenizers) as pool:
        yield from _timed_pass(trial, generate, pool, list(islice(cycle(batches), config.warmup)), warmup=True)
        generate.unfinished = 0
        texts = yield from _timed_pass(trial, generate, pool, batches, warmup=False)

    for sample, (source, text) in enumerate(zip(sources, texts, strict=True)):
        yield Output(sample, source, text, references[sample] if references else None)
    yield Details({"outputs_sha256": hashlib.sha256(json.dumps(texts).encode()).hexdigest()})
    for side, count in (("inputs", sum(map(generate.count_truncated, batches))), ("outputs", generate.unfinished)):
        yield Metric(f"truncated_{side}", count, better="lower")
        if count:
            yield Flag(f"truncated-{side}")
    if not all(map(str.strip, sources)):
        yield Flag("empty-inputs")
    if references:
        yield from scores(texts, references)


def _timed_pass(
    trial: Trial, generate: Generator, pool: Inline | Pool, batches: list[list[str]], *, warmup: bool
) -> Yields[Iteration, None, list[str]]:
    """Yield a row per batch, and return the texts.

    Only the reporting of a row lies between two batches, and the last batch waits for the pool, so the rows add up to
    the wall time of the whole pass.
    """
    texts: list[str] = []
    for number, batch in enumerate(batches, 1):
        start = trial._clock.now()
        generated = generate(batch)
        pool.submit(generated.sequences)
        if number == len(batches):
            texts = pool.drain()
        seconds = trial._clock.now() - start
        tokens = sum(map(len, generated.sequences))
        yield Iteration(seconds, warmup=warmup, samples=len(batch), tokens=tokens, padded_tokens=generated.slots)
    return texts
