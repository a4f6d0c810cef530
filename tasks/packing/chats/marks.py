"""Puts numbered marks around each piece of a chat, and finds the pieces in the template's rendering by them.

The marks are ASCII signs with no letter in them, so they survive escaping and a change of case.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from benchloom.tasks.packing.chats.turns import Call, Chat, Turn, Words

Kind = Literal["words", "reasoning", "tool call"]

_MARK = re.compile(r"\^~(\d{1,9})~\^")
_SAME_FLAG = re.compile(b"\0+|\1+")
_THOUGHT = re.compile(r"(?:\s*<think>)?((?:(?!<think>).)*?)</think>", re.DOTALL)
_WRAPPED = re.compile(r"<(\w+)>(.*)</\1>", re.DOTALL)


class Piece(NamedTuple):
    """A call's name, or a stretch of words or reasoning that is either all trained or not trained at all."""

    turn: int
    kind: Kind
    text: str
    trained: bool
    call: Call | None = None


class Segments(NamedTuple):
    """A rendering cut at the marks. A gap is the template's own text before, between or after the pieces."""

    gaps: list[str]
    numbers: list[int]
    texts: list[str]
    repeated: set[int]

    @property
    def text(self) -> str:
        return "".join(gap + text for gap, text in zip(self.gaps, [*self.texts, ""], strict=True))


class Marked:
    """A chat with marks in it.

    `trimmed` leaves the space around an answer outside its marks, for a template that trims it.
    `blank` gives the template the marks without the words between them, so that it cannot cut those.
    """

    def __init__(self, chat: Chat, *, trimmed: bool = False, blank: bool = False) -> None:
        self.pieces: list[Piece] = []
        self._trimmed, self._blank, self._last_answer = trimmed, blank, chat.last_answer
        self.chat = Chat([self._turn(index, turn) for index, turn in enumerate(chat.turns)], chat.tools)

    def find(self, rendering: str) -> Segments:
        """Cut a rendering of this chat. A piece that lost a mark, or comes a second time, stays in its gap."""
        parts = _MARK.split(rendering)
        marks, seen = [int(mark) for mark in parts[1::2]], set()
        found = Segments([parts[0]], [], [], set())
        for (before, mark), (inside, after) in zip(pairwise([-1, *marks]), pairwise(parts[::2]), strict=True):
            number = mark // 2
            closes = mark % 2 == 1 and before == mark - 1 and number < len(self.pieces)
            if closes and number not in seen:
                found.gaps[-1:] = found.gaps[-1][: len(found.gaps[-1]) - len(inside)], after
                found.numbers.append(number)
                found.texts.append(inside)
                seen.add(number)
            else:
                found.gaps[-1] += after
                found.repeated.update([number] * closes)
        return found

    def _turn(self, index: int, turn: Turn) -> Turn:
        thought = turn.reasoning.text
        whole: list[tuple[Kind, int, int]] = [("reasoning", *_stripped(thought, 0, len(thought)))]
        reasoning = self._words(index, turn, turn.reasoning, whole if thought.strip() else [])
        content = self._words(index, turn, turn.content, list(self._stretches(index, turn)))
        calls = (
            call._replace(name=self._marked(Piece(index, "tool call", call.name, call.trained, call), call.name))
            for call in turn.calls
        )
        return turn._replace(reasoning=reasoning, content=content, calls=tuple(calls))

    def _stretches(self, index: int, turn: Turn) -> Iterator[tuple[Kind, int, int]]:
        """Yield what to mark in a turn's content. The tags that templates look for stay outside the marks."""
        text = turn.content.text
        start, end = 0, len(text)
        if turn.role != "assistant":
            if not turn.trained and (wrapped := _WRAPPED.fullmatch(text)):
                start, end = wrapped.span(2)
        elif not (self._blank and index == self._last_answer) and (thought := leading_thought(text)):
            start = thought.end()
            if thought[1].strip():
                yield "reasoning", *_stripped(text, *thought.span(1))
        if text[start:end].strip() or not (turn.calls or turn.role in ("system", "developer")):
            keeps_space = turn.role == "assistant" and not (self._trimmed or start)
            yield "words", *((start, end) if keeps_space else _stripped(text, start, end))

    def _words(self, index: int, turn: Turn, words: Words, stretches: list[tuple[Kind, int, int]]) -> Words:
        text, done = "", 0
        for kind, start, end in stretches:
            for first, past in [run.span() for run in _SAME_FLAG.finditer(words.flags, start, end)] or [(end, end)]:
                piece = Piece(
                    index, kind, words.text[first:past], words.flags[first] == 1 if past > first else turn.trained
                )
                text += words.text[done:first] + self._marked(piece, "" if self._blank else piece.text)
                done = past
        return Words(text + words.text[done:])

    def _marked(self, piece: Piece, text: str) -> str:
        self.pieces.append(piece)
        return f"^~{2 * len(self.pieces) - 2}~^{text}{_closing(len(self.pieces) - 1)}"


def leading_thought(text: str) -> re.Match[str] | None:
    """Match the reasoning that opens an answer's words. The first tag may be missing, as a prompt may hold it."""
    return _THOUGHT.match(text) if "</think>" in text else None


def after(number: int, rendering: str) -> str | None:
    """Return the text that follows a piece, without marks, or None if the rendering lacks the piece."""
    _, mark, rest = rendering.partition(_closing(number))
    return _MARK.sub("", rest) if mark else None


def _closing(number: int) -> str:
    return f"^~{2 * number + 1}~^"


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())
