"""Tokenizes samples, and labels the tokens to train on."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from benchloom._errors import InputError
from benchloom.tasks.pack.reader import Chat, Sample

IGNORE = -100
_OPEN, _CLOSE = "\U0010fff0", "\U0010fff1"  # Private-use characters, which mark the assistant's words in a rendering.


@dataclass(frozen=True)
class Tokens:
    input_ids: NDArray[np.int32]
    labels: NDArray[np.int32]


class Labeller:
    """In a chat, the assistant's words and the token that ends its turn are labelled; in plain text, all is.

    A sample's first token never is, or a pack would train the end of one sample to predict the start of the next.
    """

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.is_fast:
            raise InputError(f"{tokenizer.name_or_path} gives no offsets for labels. Use one with a tokenizer.json.")
        self._tokenizer = tokenizer
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        alternatives = "|".join(map(re.escape, sorted(special, key=len, reverse=True)))
        self._end_of_turn = re.compile(rf"\s*(?:{alternatives or '(?!)'})")

    def __call__(self, sample: Sample) -> Tokens:
        if isinstance(sample.content, str):
            return self._text(sample.content)
        return self._chat(sample.content, sample.place)

    def _text(self, text: str) -> Tokens:
        ids, eos = self._tokenizer(text, verbose=False)["input_ids"], self._tokenizer.eos_token_id
        if eos is not None and ids[-1:] != [eos]:
            ids.append(eos)
        return _labelled(ids, np.ones(len(ids), bool))

    def _chat(self, chat: Chat, place: str) -> Tokens:
        try:
            text, spans = self._render_with_spans(chat)
        except (InputError, TemplateError) as error:
            raise InputError(f"{place}: {error}") from None
        # The rendering holds the start token already, if the model has one.
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts, ends = np.array(encoded["offset_mapping"]).reshape(-1, 2).T
        trained = np.zeros(len(starts), bool)
        for start, end in spans:
            # A tokenizer that trims offsets gives a token of spaces no width.
            trained |= (starts < end) & ((ends > start) | (starts >= start))
        return _labelled(encoded["input_ids"], trained)

    def _render_with_spans(self, chat: Chat) -> tuple[str, list[tuple[int, int]]]:
        """Render the chat with the assistant's words marked, and trust the marks only if they changed nothing."""
        answers = sum(turn["role"] == "assistant" for turn in chat)
        text = self._render(chat)
        for strip in (False, True):  # A template that trims each turn cannot trim past a mark.
            pieces = re.split(f"[{_OPEN}{_CLOSE}]", self._render([_marked(turn, strip) for turn in chat]))
            if "".join(pieces) == text and len(pieces) == 2 * answers + 1:
                edges = np.cumsum([len(piece) for piece in pieces]).tolist()
                return text, [(a, self._turn_end(text, b)) for a, b in zip(edges[:-1:2], edges[1::2], strict=True)]
        raise InputError(
            f"the chat template of {self._tokenizer.name_or_path} rewrites the assistant's words, so they cannot be "
            "labelled. Use another tokenizer, or give the row as text."
        )

    def _turn_end(self, text: str, words_end: int) -> int:
        return match.end() if (match := self._end_of_turn.match(text, words_end)) else words_end

    def _render(self, chat: Chat) -> str:
        tokenizer = self._tokenizer
        if tokenizer.chat_template:
            return str(tokenizer.apply_chat_template(chat, tokenize=False))
        endings = {"assistant": tokenizer.eos_token or ""}
        turns = (f"{turn['role']}: {turn['content']}{endings.get(turn['role'], '')}" for turn in chat)
        return str((tokenizer.bos_token or "") + "\n".join(turns))


def _marked(turn: dict[str, str], strip: bool) -> dict[str, str]:
    if turn["role"] != "assistant":
        return turn
    words = turn["content"].strip() if strip else turn["content"]
    return {**turn, "content": turn["content"].replace(words, f"{_OPEN}{words}{_CLOSE}", 1)}


def _labelled(ids: list[int], trained: NDArray[np.bool_]) -> Tokens:
    input_ids = np.array(ids, np.int32)
    labels = np.where(trained, input_ids, IGNORE).astype(np.int32)
    labels[:1] = IGNORE
    return Tokens(input_ids, labels)
