"""What every source of prompts offers, and the source of random ones."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from benchloom._core.rows import Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.config import OWN_WORDS, Serving
from benchloom.tasks.kinds.serving.deltas import tagged_reasoning
from benchloom.tasks.kinds.serving.load import Load, arrivals
from benchloom.tasks.kinds.serving.mismatches import Habits
from benchloom.tasks.kinds.serving.words import cut, find_tokenizer, some_words

Prompt = dict[str, Any]  # Its `messages`, and any `tools`.
_ALWAYS_FITS_BYTES = 1000  # No server's context is shorter.


class Ask(NamedTuple):
    """What one request asks for, in the terms of no API."""

    prompt: Prompt
    shared: float | None = None  # The share of its text that an unlimited cache would hold.
    output_tokens: int | None = None
    input_tokens: int | None = None  # What the server should count, its template included.
    session: int | None = None
    turn: int | None = None
    following: Callable[[str], "Ask"] | None = None  # Makes the next turn from this one's reply.


class Prompts:
    """One rank's prompts. All follow the seed, but for their salt: a server may have cached a run with that seed."""

    turns = 1.0  # The mean number of requests in a conversation.
    period: tuple[int, float] | None = None  # A trace's number of requests, and the seconds that they take.
    with_tools: Prompt | None = None  # A short prompt that has tools, if any has.

    def __init__(self, trial: Trial, config: Serving) -> None:
        self._trial, self._config, self._tokenizer = trial, config, find_tokenizer(config)
        self.salt = random.Random().getrandbits(64)  # All ranks then take the first one's.
        self.habits = Habits()
        self.output_tokens = config.output_tokens  # Of a reply that is typical enough to probe with.
        self._loads = count()

    def facts(self) -> Iterator[Row]:
        """What was left out of the source, or changed in it."""
        yield from ()

    def asks(self, load: Load) -> Iterator[Ask]:
        """Every measured stage gets the same prompts. Warm-up takes the last ones, and each call a salt of its own."""
        first, step = self._trial.rank, self._trial.world_size
        salt = f"{self.salt} {next(self._loads)}"
        return (self._ask(place, salt) for place in (count(first, step) if load.stage else count(-1 - first, -step)))

    def offsets(self, requests: int, rate: float, seed: str) -> Sequence[float]:
        """When each conversation of an open loop begins."""
        return arrivals(max(1, round(requests / self.turns)), rate / self.turns, seed)

    def shortest(self, padding: int = 0) -> Ask:
        """With no padding, its length is about that of the chat template, which all prompts share."""
        words = cut(some_words(OWN_WORDS, random.Random()), OWN_WORDS, self._tokenizer)
        return Ask(said(" ".join([words, *some_words(padding, random.Random(self._config.seed))])))

    def longest(self, padding: int) -> Ask:
        """The longest prompt that a load may send, with that many more words."""
        return fresh(self._longest, padding)

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    @property
    def may_be_cut(self) -> bool:
        return size(self._longest) > _ALWAYS_FITS_BYTES

    @cached_property
    def _longest(self) -> Prompt:
        """All ranks have the same one."""
        raise NotImplementedError

    def _ask(self, place: int, salt: str) -> Ask:
        raise NotImplementedError


class RandomPrompts(Prompts):
    def __init__(self, trial: Trial, config: Serving) -> None:
        super().__init__(trial, config)
        self._rng = random.Random(f"{config.seed} {trial.repeat} {trial.rank}")
        self._opening_rng = random.Random() if config.unique_prompts else self._rng
        shared = some_words(config.prefix_tokens, random.Random(config.seed))
        self._prefix = cut(shared, config.prefix_tokens, self._tokenizer)

    @cached_property
    def _longest(self) -> Prompt:
        length = self._config.input_tokens
        return said(cut(some_words(length, random.Random(self._config.seed)), length, self._tokenizer))

    def _ask(self, place: int, salt: str) -> Ask:
        config, length = self._config, self._config.input_tokens
        words = self._prefix.split() + some_words(OWN_WORDS, self._opening_rng) + some_words(length, self._rng)
        shared = config.prefix_tokens / length if config.unique_prompts else None
        return Ask(said(cut(words, length, self._tokenizer)), shared)


def count_words(prompt: Prompt) -> int:
    """Those that a server must read. A chat template may leave out what the assistant thought earlier."""
    texts = ((message["content"], message["role"] == "assistant") for message in prompt["messages"])
    return sum(len(text[tagged_reasoning(text) if is_answer else 0 :].split()) for text, is_answer in texts)


def size(prompt: Prompt) -> int:
    """In bytes, which are closer to tokens than characters are if the scripts differ."""
    return len(json.dumps(prompt, ensure_ascii=False, default=str).encode(errors="replace"))


def fresh(prompt: Prompt, padding: int = 0) -> Ask:
    """The prompt, behind words that no server has seen."""
    return Ask(opened(prompt, some_words(OWN_WORDS + padding, random.Random())))


def opened(prompt: Prompt, words: list[str], place: int = 0) -> Prompt:
    """The prompt with these words at the start of one of its messages."""
    messages, opening = list(prompt["messages"]), " ".join(words)
    messages[place] = messages[place] | {"content": f"{opening}\n{messages[place]['content']}"}
    prompt = prompt | {"messages": messages}
    if not place and (tools := prompt.get("tools")):  # Many templates write the tools before the first message.
        prompt["tools"] = [_opened_tool(tools[0], opening), *tools[1:]]
    return prompt


def _opened_tool(tool: dict[str, Any], opening: str) -> dict[str, Any]:
    if isinstance(function := tool.get("function"), dict):
        return tool | {"function": _opened_tool(function, opening)}
    return tool | {"description": f"{opening}\n{tool.get('description') or ''}"}


def said(text: str) -> Prompt:
    return {"messages": [{"role": "user", "content": text}]}
