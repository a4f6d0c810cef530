"""What makes a load's figures doubtful."""

from collections.abc import Iterator

from benchloom._core.rows import Details, Flag, Metric, Note, Row
from benchloom.tasks.kinds.serving.config import OWN_WORDS, PER_TRIAL, RANDOM, Serving
from benchloom.tasks.kinds.serving.mismatches import CUT_PROMPTS
from benchloom.tasks.kinds.serving.tally import Tally

_MOST_LAG_SECONDS = 0.01
_FEWEST_FOR_P99 = 100
_MOST_IDLE_SHARE = 0.05
_ERRORS_TOLD = 5
_LENGTH_TOLERANCE = 0.15
_TRACE_TOLERANCE = 0.02
_CACHE_TOLERANCE = 0.15  # What an unlimited cache would hold of a chat is an estimate.


def checks(tally: Tally, config: Serving, template_tokens: int | None) -> Iterator[Row]:
    embeds = config.api == "embeddings"
    facts = {
        "client-lag": tally.lag > _MOST_LAG_SECONDS,
        "cache-hits": _has_other_hits(tally, config, template_tokens or 0),
        "short-outputs": config.ignore_eos and tally.totals["short_outputs"],
        "no-usage": any((each.input_tokens if embeds else each.output_tokens) is None for each in tally.answered),
        "inexact-prompts": CUT_PROMPTS not in tally.mismatches and _is_inexact(tally, config, template_tokens),
        "few-requests": tally.requests < _FEWEST_FOR_P99,
        "short-load": _idle_share(tally, config) > _MOST_IDLE_SHARE,
        "failed-requests": bool(tally.errors),
    }
    yield from (Flag(name) for name, fact in facts.items() if fact)
    if tally.mismatches:
        yield from map(Flag, tally.mismatches)
        yield Details({"mismatches": dict(tally.mismatches)})
    yield Metric("client_lag_p99_seconds", tally.lag, unit="s", better="lower", reduce_op="max")
    if errors := dict(tally.errors.most_common(_ERRORS_TOLD)):
        yield Details({"errors": errors})
        yield from (Note(f"{count} of {tally.requests} requests failed: {error}") for error, count in errors.items())


def _has_other_hits(tally: Tally, config: Serving, template_tokens: int) -> bool:
    """Whether the server had cached more than the chat template and the trial's own prompts explain."""
    cached = [each.cached_tokens or 0 for each in tally.answered]
    if config.unique_prompts == PER_TRIAL or (config.unique_prompts and config.sessions):
        unexplained = sum(cached) - tally.totals["ideal_cached_tokens"]
        return unexplained > _CACHE_TOLERANCE * sum(each.input_tokens or 0 for each in tally.answered)
    return max(cached, default=0) > template_tokens + config.prefix_tokens


def _is_inexact(tally: Tally, config: Serving, template_tokens: int | None) -> bool:
    """Whether the server counted a random prompt as far from `input_tokens`, beside its template.

    For a trace, the total counts.
    """
    if asked := tally.totals["asked_input_tokens"]:
        return abs(sum(each.input_tokens or 0 for each in tally.answered) - asked) > _TRACE_TOLERANCE * asked
    if config.data != RANDOM or config.batch_size > 1 or not template_tokens:
        return False
    expected = config.input_tokens + template_tokens - OWN_WORDS
    errors = (abs(each.input_tokens - expected) for each in tally.answered if each.input_tokens)
    return max(errors, default=0) > OWN_WORDS + _LENGTH_TOLERANCE * config.input_tokens


def _idle_share(tally: Tally, config: Serving) -> float:
    """The share of the wall time in which the load was below what the step asks for, by which throughput reads low."""
    # Failures have a flag, a search's answer is no throughput, and a trace is as long as it is.
    if tally.errors or config.is_search or config.trace:
        return 0
    wall = max(each.due + each.latency for each in tally.answered) - min(each.due for each in tally.answered)
    if config.rate and config.sessions:
        return 1 - len(tally.answered) / float(config.rate) / wall
    if config.rate:
        return min(each.latency for each in tally.answered) / wall
    thinking = (config.think_time or 0) * tally.totals["later_turns"]
    return 1 - (thinking + sum(each.latency for each in tally.answered)) / config.users / wall
