"""Judges whether a whole reply is the one that was asked for. Each mismatch is also the name of a flag."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.reply import SHORTEST_STEP_SECONDS, Reply

CUT_PROMPTS, LONG_OUTPUTS, BUFFERED_STREAM = "cut-prompts", "long-outputs", "buffered-stream"
_FEWEST_TOKENS_PER_WORD = 0.8  # A word takes a token or more. The rest allows for odd tokenizers and templates.
_LENGTH_TOLERANCE = 0.05  # A router may count a reply again, with another tokenizer.
_MOST_TOKENS_PER_STEP = 8  # Of a speculative decoder.
_FEW_TOKENS = 4  # A whole reply of no more than these may well come at once.
SILENCE_SECONDS = 0.05


@dataclass
class Habits:
    """What the probe found out about the server, and no single reply can show."""

    cuts_to: int | None = None  # The number of tokens that it keeps of a prompt that is too long.
    buffers: bool = False  # It sends its first token later if more are asked for.
    token_seconds: float = math.inf  # Its time for a token of a lone request, if that came as a sound stream.
    template_tokens: int = 0  # What it adds to a prompt.
    tokens_per_word: float = 1  # Of random text.


class Payload(NamedTuple):
    """A request's body, and what that asks for."""

    body: bytes
    words: int
    output_tokens: int  # 0 for an embedding.
    input_tokens: int | None = None
    shared: float | None = None
    session: int | None = None
    turn: int | None = None
    following: Callable[[str], "Payload"] | None = None  # Makes the next turn from this one's reply.


def mismatches(payload: Payload, row: Request, reply: Reply, habits: Habits, pause: float = 0) -> list[str]:
    """`pause` is the longest time for which the client was too busy to read, while the request was under way."""
    facts = {
        CUT_PROMPTS: _is_cut(payload, row, habits),
        LONG_OUTPUTS: _is_long(payload, row, reply),
        BUFFERED_STREAM: _is_buffered(row, reply, habits, pause),
    }
    return [name for name, fact in facts.items() if fact]


def _is_cut(payload: Payload, row: Request, habits: Habits) -> bool:
    if not row.input_tokens:
        return False
    counted = row.input_tokens + (row.cached_tokens or 0)  # Some servers count the cached ones apart.
    return row.input_tokens == habits.cuts_to or counted < _FEWEST_TOKENS_PER_WORD * payload.words


def _is_long(payload: Payload, row: Request, reply: Reply) -> bool:
    """A sound server may count its end marker too, or finish the step that it is in."""
    tokens = row.output_tokens or reply.text_chunks
    step = min(_MOST_TOKENS_PER_STEP, math.ceil(tokens / max(1, reply.text_chunks)))
    return tokens > payload.output_tokens + max(step, _LENGTH_TOLERANCE * payload.output_tokens)


def _is_buffered(row: Request, reply: Reply, habits: Habits, pause: float) -> bool:
    """Whether, after a silence, the tokens came faster than any model makes them."""
    if not (times := row.chunk_seconds):
        return False
    if row.server_decode_seconds and row.server_decode_seconds < SILENCE_SECONDS:
        return False  # By its own clock the server is that fast, and the silence was not spent on these tokens.
    sent = row.due_seconds if row.sent_seconds is None else row.sent_seconds
    wait = times[0] - sent
    if habits.buffers and reply.shown_tokens > 1 and not reply.hidden_tokens:
        return True
    piled_up = 2 * pause / habits.token_seconds  # While the client paused, with room for a server that has warmed up.
    if wait >= SILENCE_SECONDS and reply.shown_tokens > max(_FEW_TOKENS, piled_up) and _is_instant(times):
        return True
    held = (run for run in _runs(sent, times) if len(run) > max(_MOST_TOKENS_PER_STEP, piled_up) and _is_instant(run))
    return 2 * sum(map(len, held)) >= len(times)


def _runs(sent: float, times: list[float]) -> Iterator[list[float]]:
    """The times from each silence to the next."""
    starts = [place for place, (last, time) in enumerate(pairwise([sent, *times])) if time - last >= SILENCE_SECONDS]
    return (times[start:end] for start, end in pairwise([*starts, len(times)]))


def _is_instant(times: list[float]) -> bool:
    return times[-1] - times[0] < SHORTEST_STEP_SECONDS * len(times)
