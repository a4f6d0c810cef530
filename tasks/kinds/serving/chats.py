"""Prompts from the rows of a data set, as single requests or as conversations."""

import json
import random
from collections.abc import Iterator
from functools import cached_property, partial
from statistics import fmean

from benchloom._core.data_source import describe
from benchloom._core.errors import InputError
from benchloom._core.rows import Flag, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.config import OWN_WORDS, PER_TRIAL, Serving
from benchloom.tasks.kinds.serving.prompts import Ask, Prompt, Prompts, opened, size
from benchloom.tasks.kinds.serving.samples import read_prompts
from benchloom.tasks.kinds.serving.sharing import estimated_tokens, shared_lengths
from benchloom.tasks.kinds.serving.words import some_words


class Chats(Prompts):
    def __init__(self, trial: Trial, config: Serving) -> None:
        super().__init__(trial, config)
        self._rows, self._broken_rows = read_prompts(config, self._tokenizer)
        random.Random(f"{config.seed} {trial.repeat}").shuffle(self._rows)
        if config.api == "chat":
            self.with_tools = min((row for row in self._rows if "tools" in row), key=size, default=None)
        self.turns = fmean(len(self._ends(row)) for row in self._rows)
        if config.sessions and self.turns == 1:
            raise InputError(f"No row of {describe(config.data)} has a second turn. Give chats, or remove sessions.")
        self._common = _common_messages(self._rows)
        # A live reply is the server's own, so conversations can share only their first turns.
        known = [self._head(row) if config.history == "live" else row for row in self._rows]
        self._shared = shared_lengths([_text(row) for row in known])

    def facts(self) -> Iterator[Row]:
        if self._broken_rows:
            yield Flag("broken-rows")

    @cached_property
    def _longest(self) -> Prompt:
        reply = " ".join(some_words(self._config.output_tokens, random.Random(self._config.seed)))

        def whole(row: Prompt) -> Prompt:
            for end in self._ends(row)[:-1]:
                row = self._answered(row, end, reply)
            return row

        return max(map(whole, self._rows), key=size)

    def _ask(self, place: int, salt: str) -> Ask:
        lap, index = divmod(place, len(self._rows))
        row, unique = self._rows[index], self._config.unique_prompts
        if unique == PER_TRIAL:
            text = _text(row)[: max(self._shared[index], len(_text(row, self._common)))]
            salts = OWN_WORDS * (bool(self._common) + (index > 0))
            return self._turn(self._salted(row, f"{salt} {lap}"), place, 0, estimated_tokens(text) + salts)
        row = opened(row, some_words(OWN_WORDS, random.Random())) if unique else row
        return self._turn(row, place, 0, 0 if unique else None)

    def _salted(self, row: Prompt, salt: str) -> Prompt:
        """Messages that open every row stay cached all through the trial. The rest is new in each lap of the data."""
        row = opened(row, some_words(OWN_WORDS, random.Random(salt)), self._common)
        return opened(row, some_words(OWN_WORDS, random.Random(self.salt))) if self._common else row

    def _turn(self, row: Prompt, place: int, turn: int, cached: float | None) -> Ask:
        """`cached` is how much of the row's start an unlimited cache holds, in estimated tokens."""
        ends = self._ends(row)
        prompt = row | {"messages": row["messages"][: ends[turn]]}
        shared = None if cached is None else min(1, cached / estimated_tokens(_text(prompt)))
        if not self._config.sessions:
            return Ask(prompt, shared)
        following = partial(self._next_turn, row, place, turn, cached) if turn + 1 < len(ends) else None
        return Ask(prompt, shared, session=place, turn=turn + 1, following=following)

    def _next_turn(self, row: Prompt, place: int, turn: int, cached: float | None, reply: str) -> Ask:
        end = self._ends(row)[turn]
        answered = self._answered(row, end, reply)
        seen = estimated_tokens(_text(answered, end + (answered is not row)))  # A server caches its own reply too.
        return self._turn(answered, place, turn + 1, None if cached is None else max(cached, seen))

    def _answered(self, row: Prompt, end: int, reply: str) -> Prompt:
        """A recorded call of a tool always stays, because the next message is its result."""
        messages = row["messages"]
        if self._config.history == "recorded" or messages[end].get("tool_calls"):
            return row
        return row | {"messages": [*messages[:end], {"role": "assistant", "content": reply}, *messages[end + 1 :]]}

    def _head(self, row: Prompt) -> Prompt:
        return row | {"messages": row["messages"][: self._ends(row)[0]]}

    def _ends(self, row: Prompt) -> list[int]:
        return _turn_ends(row) if self._config.sessions else [len(row["messages"])]


def _turn_ends(row: Prompt) -> list[int]:
    """How many messages each turn sends. An assistant's greeting answers nobody, and so ends no turn."""
    roles = [message["role"] for message in row["messages"]]
    answers = (end for end in range(1, len(roles)) if roles[end] == "assistant" and roles[end - 1] in ("user", "tool"))
    return [*answers, len(roles)]


def _common_messages(rows: list[Prompt]) -> int:
    """How many messages open every row, such as a system prompt. The last one of a first turn never counts."""
    most = min(_turn_ends(row)[0] for row in rows) - 1 if len(rows) > 1 else 0
    return next((end for end in range(most) if len({_text(row, end + 1) for row in rows}) > 1), most)


def _text(row: Prompt, messages: int | None = None) -> str:
    """The row, or its first messages, in the order in which a server reads them."""
    if messages == 0:
        return ""
    parts = [row.get("tools")]
    for message in row["messages"][:messages]:
        parts += [f"{message['role']}:{message['content']}", message.get("tool_calls")]
    return "".join(f"{part if isinstance(part, str) else json.dumps(part, default=str)}\n" for part in parts if part)
