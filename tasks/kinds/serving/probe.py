"""Finds how a server must be asked, and what it does to prompts and streams. Each try is a warm-up row."""

import json
import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Details, Row
from benchloom.tasks.kinds.serving.config import OWN_WORDS, Serving
from benchloom.tasks.kinds.serving.driver import Driver, Tallied
from benchloom.tasks.kinds.serving.engines import BATCHING
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.mismatches import BUFFERED_STREAM, LONG_OUTPUTS, SILENCE_SECONDS
from benchloom.tasks.kinds.serving.prompts import Ask, Prompts, fresh
from benchloom.tasks.kinds.serving.reply import SHORTEST_STEP_SECONDS
from benchloom.tasks.kinds.serving.tally import Tally

_NOT_UNDERSTOOD = ("HTTP 400", "HTTP 422")
_SHOW_MARKERS = "skip_special_tokens"  # Or a server may send no chunk for an end marker, which would look like a stall.
_PADDING_WORDS, _SAMPLE_WORDS = 32, 128
_RUSHED_SHARE = 0.1
_ROUNDS, _LEAST_SLOWDOWN = 3, 1.25


class Probe:
    """Each rank sends each try, and all ranks draw the same conclusion from the replies."""

    def __init__(self, driver: Driver, prompts: Prompts, config: Serving, ranks: int) -> None:
        self._driver, self._prompts, self._config, self._ranks = driver, prompts, config, ranks

    def run(self) -> Generator[Row, None, int | None]:
        """Set the driver up, and return the length of a prompt that is little more than the chat template.

        A failure that is no refusal may come from the server's load, so it is left for later requests to judge.
        """
        driver, habits, streams = self._driver, self._prompts.habits, self._config.api != "embeddings"
        tally = yield from self._find_way() if streams else self._send(self._prompts.shortest)
        fields = [name for name in driver.bodies.way(1) if name != _SHOW_MARKERS]
        yield Details({"length_fields": fields, "reuses_connections": bool(tally.errors) or driver.check_reuse()})
        if not tally.answered:
            return None
        yield from self._offer_tools()
        if counted := tally.answered[0].input_tokens:
            yield from self._find_lengths(counted)
        habits.cuts_to = yield from self._find_cut()
        habits.buffers = streams and (yield from self._finds_buffer(tally))
        habits.token_seconds = _token_seconds(tally)
        return tally.answered[0].input_tokens

    def _find_way(self) -> Tallied:
        """Take the first way that the server obeys, or else the first that it accepts."""
        refusals, accepted = [], []
        for way in _ways(self._config):
            self._driver.bodies.way = way
            tally = yield from self._send(self._prompts.shortest)
            if _is_refusal(tally):
                refusals.append(tally.commonest_error)
            elif LONG_OUTPUTS in tally.mismatches:
                accepted.append(way)
            elif tally.answered or not accepted:
                return tally
        if not accepted:
            raise ProgramError(f"The server refused the plainest request. {refusals[-2]}")
        self._driver.bodies.way = accepted[0]
        return (yield from self._send(self._prompts.shortest))

    def _offer_tools(self) -> Iterator[Row]:
        """Unless it was started with a parser of calls, vLLM takes tools only if it need not recognise a call."""
        if (row := self._prompts.with_tools) and _is_refusal((yield from self._send(partial(fresh, row), 1))):
            self._driver.bodies.tool_choice = "none"
            if (yield from self._send(partial(fresh, row), 1)).answered:
                yield Details({"tool_choice": "none"})
            else:
                self._driver.bodies.tool_choice = None

    def _find_lengths(self, shortest: int) -> Iterator[Row]:
        """Learn how the server counts a prompt, so that a replay's prompts get their recorded lengths."""
        habits, own = self._prompts.habits, float(OWN_WORDS)
        if self._config.trace:
            tally = yield from self._send(partial(self._prompts.shortest, _SAMPLE_WORDS), 1)
            if tally.answered and (counted := tally.answered[0].input_tokens):
                habits.tokens_per_word = max(1, (counted - shortest) / _SAMPLE_WORDS)
            own *= 1 if self._prompts.has_tokenizer else habits.tokens_per_word
        habits.template_tokens = max(0, round(shortest - own))

    def _find_cut(self) -> Generator[Row, None, int | None]:
        """Whatever its tokenizer, a server that cuts the longest prompt counts as many tokens for a longer one."""
        if not self._prompts.may_be_cut:
            return None
        counts = []
        for padding in (0, _PADDING_WORDS):
            tally = yield from self._send(partial(self._prompts.longest, padding), 1)
            counts.append(tally.answered[0].input_tokens if tally.answered else None)
        return counts[0] if counts[0] == counts[1] else None

    def _finds_buffer(self, first: Tally) -> Generator[Row, None, bool]:
        """A fast server starts a long reply as soon as one of a single token. A buffer holds the long one back."""
        if self._prompts.output_tokens == 1 or not _is_rushed(first):
            return False
        singles, wholes = [], [each.ttft for each in first.answered]
        for tokens in (1, None) * _ROUNDS:
            tally = yield from self._send(self._prompts.shortest, tokens)
            if tokens == 1:
                singles += [each.latency for each in tally.answered]
            else:
                wholes += [each.ttft for each in tally.answered]
            if not singles or min(wholes) < max(SILENCE_SECONDS, _LEAST_SLOWDOWN * max(singles)):
                return False
        return True

    def _send(self, ask: Callable[[], Ask], output_tokens: int | None = None) -> Tallied:
        tokens = output_tokens or self._prompts.output_tokens
        asks = (each._replace(output_tokens=tokens) for each in iter(ask, None))
        return self._driver.run(Load(0, self._ranks, concurrency=self._ranks), asks)


def _is_refusal(tally: Tally) -> bool:
    return not tally.answered and tally.commonest_error.startswith(_NOT_UNDERSTOOD)


def _is_rushed(tally: Tally) -> bool:
    """Whether the streams were so short beside the wait for them that they may have been held back."""
    return all(each.ttft >= max(SILENCE_SECONDS, (each.latency - each.ttft) / _RUSHED_SHARE) for each in tally.answered)


def _token_seconds(tally: Tally) -> float:
    lone = tally.answered[0]
    seconds = (lone.latency - lone.ttft) / lone.output_tokens if lone.output_tokens else 0
    return math.inf if BUFFERED_STREAM in tally.mismatches or seconds < SHORTEST_STEP_SECONDS else seconds


def _ways(config: Serving) -> Iterator[Callable[[int], dict[str, Any]]]:
    """Those of vLLM, SGLang and llama.cpp; of transformers; of any server; and of OpenAI's newer models."""
    if config.ignore_eos:
        yield lambda tokens: {"max_tokens": tokens, "ignore_eos": True, _SHOW_MARKERS: False}
        yield lambda tokens: {"max_tokens": tokens, "ignore_eos": True}
        yield lambda tokens: {"max_tokens": tokens, "generation_config": _generation_config(tokens, config)}
    yield lambda tokens: {"max_tokens": tokens}
    yield lambda tokens: {"max_completion_tokens": tokens}


def _generation_config(tokens: int, config: Serving) -> str:
    """Under continuous batching, transformers ignores min_new_tokens."""
    return json.dumps({"eos_token_id": -1} if BATCHING in config.command else {"min_new_tokens": tokens})
