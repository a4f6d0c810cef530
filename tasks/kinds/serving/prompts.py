"""The prompts that one rank sends."""

import json
import random
from functools import cached_property
from itertools import count
from typing import Any

from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.config import OWN_WORDS, RANDOM, Serving
from benchloom.tasks.kinds.serving.deltas import tagged_reasoning
from benchloom.tasks.kinds.serving.words import cut, find_tokenizer, some_words

Prompt = dict[str, Any]  # The fields of a request that hold it.
_ALWAYS_FITS_BYTES = 1000  # No server's context is shorter.


class Prompts:
    """All follow the seed, but for their opening words: a server may have cached an earlier run with the same seed."""

    def __init__(self, trial: Trial, config: Serving) -> None:
        self._config, self._tokenizer = config, find_tokenizer(config)
        self._rng = random.Random(f"{config.seed} {trial.repeat} {trial.rank}")
        self._opening_rng = random.Random() if config.unique_prompts else self._rng
        shared = some_words(config.prefix_tokens, random.Random(config.seed))
        self._prefix = cut(shared, config.prefix_tokens, self._tokenizer)
        self._rows: list[Prompt] = []
        self.broken_rows = 0
        if config.data != RANDOM:
            from benchloom.tasks.kinds.serving.samples import read_prompts  # Arrow is slow to import.

            self._rows, self.broken_rows = read_prompts(config, self._tokenizer)
            random.Random(f"{config.seed} {trial.repeat}").shuffle(self._rows)
        self.tool_choice: str | None = None
        self._first, self._step = trial.rank, trial.world_size
        self.rewind(is_warmup=True)

    def rewind(self, *, is_warmup: bool) -> None:
        """Every measured load gets the same rows. Warm-up takes the last ones, so that it caches none of the first."""
        self._places = count(-1 - self._first, -self._step) if is_warmup else count(self._first, self._step)

    def __iter__(self) -> "Prompts":
        return self

    def __next__(self) -> Prompt:
        return self._for_the_api(self._next_row() if self._rows else _said(self._random_text()))

    def shortest(self) -> Prompt:
        """Its length is about that of the chat template, which all prompts share."""
        return self._for_the_api(_said(cut(some_words(OWN_WORDS, random.Random()), OWN_WORDS, self._tokenizer)))

    def longest(self, padding: int) -> Prompt:
        """The longest prompt that a load may send, with that many more words."""
        return self._for_the_api(_opened_row(self._longest, some_words(OWN_WORDS + padding, random.Random())))

    def with_tools(self) -> Prompt:
        row = min((row for row in self._rows if "tools" in row), key=_size)
        return self._for_the_api(_opened_row(row, some_words(OWN_WORDS, random.Random())))

    @property
    def has_tools(self) -> bool:
        return self._config.api == "chat" and any("tools" in row for row in self._rows)

    @property
    def may_be_cut(self) -> bool:
        return _size(self._longest) > _ALWAYS_FITS_BYTES

    @cached_property
    def _longest(self) -> Prompt:
        """All ranks have the same one."""
        if self._rows:
            return max(self._rows, key=_size)
        length = self._config.input_tokens
        return _said(cut(some_words(length, random.Random(self._config.seed)), length, self._tokenizer))

    def _random_text(self) -> str:
        length = self._config.input_tokens
        words = self._prefix.split() + some_words(OWN_WORDS, self._opening_rng) + some_words(length, self._rng)
        return cut(words, length, self._tokenizer)

    def _next_row(self) -> Prompt:
        row = self._rows[next(self._places) % len(self._rows)]
        if not self._config.unique_prompts:
            return row
        return _opened_row(row, some_words(OWN_WORDS, self._opening_rng))

    def _for_the_api(self, prompt: Prompt) -> Prompt:
        if self._config.api != "chat":
            return {"prompt": "\n\n".join(message["content"] for message in prompt["messages"])}
        return prompt | {"tool_choice": self.tool_choice} if "tools" in prompt else prompt


def count_words(prompt: Prompt) -> int:
    """Those that a server must read. A chat template may leave out what the assistant thought earlier."""
    if "prompt" in prompt:
        return len(prompt["prompt"].split())
    texts = ((message["content"], message["role"] == "assistant") for message in prompt["messages"])
    return sum(len(text[tagged_reasoning(text) if is_answer else 0 :].split()) for text, is_answer in texts)


def _size(row: Prompt) -> int:
    """In bytes, which are closer to tokens than characters are if the scripts differ."""
    return len(json.dumps(row, ensure_ascii=False, default=str).encode(errors="replace"))


def _opened_row(row: Prompt, words: list[str]) -> Prompt:
    first, *others = row["messages"]
    opening = " ".join(words)
    row = row | {"messages": [first | {"content": f"{opening}\n{first['content']}"}, *others]}
    if tools := row.get("tools"):  # Many templates write the tools before the first message.
        row["tools"] = [_opened(tools[0], opening), *tools[1:]]
    return row


def _opened(tool: dict[str, Any], opening: str) -> dict[str, Any]:
    if isinstance(function := tool.get("function"), dict):
        return tool | {"function": _opened(function, opening)}
    return tool | {"description": f"{opening}\n{tool.get('description') or ''}"}


def _said(text: str) -> Prompt:
    return {"messages": [{"role": "user", "content": text}]}
