"""What makes a load's figures doubtful."""

from collections.abc import Iterator

from benchloom._core.rows import Details, Flag, Metric, Note, Row
from benchloom.tasks.kinds.serving.config import OWN_WORDS, RANDOM, Serving
from benchloom.tasks.kinds.serving.mismatches import CUT_PROMPTS
from benchloom.tasks.kinds.serving.tally import Tally

_MOST_LAG_SECONDS = 0.01
_FEWEST_FOR_P99 = 100
_MOST_IDLE_SHARE = 0.05
_ERRORS_TOLD = 5
_LENGTH_TOLERANCE = 0.15


def checks(tally: Tally, config: Serving, template_tokens: int | None) -> Iterator[Row]:
    """Every prompt starts with the chat template, so a cache that holds no more than that is no fault."""
    outputs = {each.output_tokens for each in tally.answered}
    cached = max((each.cached_tokens or 0 for each in tally.answered), default=0)
    facts = {
        "client-lag": tally.lag > _MOST_LAG_SECONDS,
        "cache-hits": cached > (template_tokens or 0) + config.prefix_tokens,
        "short-outputs": config.ignore_eos
        and any(each is not None and each < config.output_tokens for each in outputs),
        "no-usage": None in outputs,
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


def _is_inexact(tally: Tally, config: Serving, template_tokens: int | None) -> bool:
    """Whether the server counted a random prompt as far from `input_tokens`, beside its template."""
    if config.data != RANDOM or not template_tokens:
        return False
    expected = config.input_tokens + template_tokens - OWN_WORDS
    errors = (abs(each.input_tokens - expected) for each in tally.answered if each.input_tokens)
    return max(errors, default=0) > OWN_WORDS + _LENGTH_TOLERANCE * config.input_tokens


def _idle_share(tally: Tally, config: Serving) -> float:
    """The share of the wall time in which the load was below what the step asks for, by which throughput reads low."""
    if tally.errors or config.rate == "auto":  # Failures have a flag, and a search's answer is no throughput.
        return 0
    wall = max(each.due + each.latency for each in tally.answered) - min(each.due for each in tally.answered)
    if config.rate:
        return min(each.latency for each in tally.answered) / wall
    return 1 - sum(each.latency for each in tally.answered) / (config.concurrency or 1) / wall
