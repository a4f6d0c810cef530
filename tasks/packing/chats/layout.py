"""Lays a chat out as its pieces and the gaps between them, and decides which of that text is labelled."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from benchloom.tasks.packing.chats import checks
from benchloom.tasks.packing.chats.borders import Borders
from benchloom.tasks.packing.chats.marks import Marked, Segments, after, leading_thought
from benchloom.tasks.packing.chats.rewordings import WORDS
from benchloom.tasks.packing.chats.template import PROBE, Template
from benchloom.tasks.packing.chats.turns import Chat, Turn, said

Span = tuple[int, int]

_EMPTY_THOUGHT = re.compile(r"(?:<think>\s*)?</think>\s*\Z")


class Rendering(NamedTuple):
    """A chat as text. A token is labelled if it overlaps one of `spans`, and none of `switched_off`."""

    text: str
    spans: list[Span]
    switched_off: list[Span]


@dataclass
class Gap:
    """The template's own text between two pieces. Its first `ending` and last `opening` characters are labelled."""

    text: str
    ending: int = 0
    opening: int = 0

    @property
    def labelled(self) -> str:
        return self.text[: self.ending] + self.text[max(self.ending, len(self.text) - self.opening) :]


class ChatLayout:
    """A checked rendering of a marked chat. Making one raises `BrokenRowError` if the template lost a part."""

    def __init__(self, template: Template, borders: Borders, chat: Chat, marked: Marked, found: Segments) -> None:
        self._template, self._borders, self._chat, self._marked, self.found = template, borders, chat, marked, found
        self.pieces = [marked.pieces[number] for number in found.numbers]
        self.hides_reasoning = len(self.pieces) < len(marked.pieces)
        self.rewordings: set[str] = set()
        self._gaps = [Gap(text) for text in found.gaps]
        self.texts = [self._restored(place) for place in range(len(self.pieces))]
        for index, group in groupby(range(len(self.pieces)), key=lambda place: self.pieces[place].turn):
            places = list(group)
            if chat.turns[index].trained:
                self._label_turn(index, places[0], places[-1])
        self._check_calls()
        answers = {index for index, turn in enumerate(chat.turns) if turn.role == "assistant"}
        self._is_off = [not piece.trained and piece.turn in answers for piece in self.pieces]

    def filled(self, texts: list[str]) -> Rendering:
        """Return the rendering that has these texts in place of the pieces."""
        text, spans, switched_off = "", list[Span](), list[Span]()
        for place, gap in enumerate(self._gaps):
            start, text = len(text), text + gap.text
            _extend(spans, start, start + gap.ending)
            _extend(spans, len(text) - gap.opening, len(text))
            if place < len(texts):
                start, text = len(text), text + (words := texts[place])
                if self.pieces[place].trained:
                    _extend(spans, start, len(text))
                elif self._is_off[place] and words.strip():  # A space alone does not unlabel the word that it joins.
                    switched_off.append((len(text) - len(words.lstrip()), start + len(words.rstrip())))
        return Rendering(text, spans, switched_off)

    def _restored(self, place: int) -> str:
        """Return a piece as the template wrote it, or as the chat has it if the template changed its words."""
        text, gap = self.pieces[place].text, self._gaps[place]
        if checks.is_intact(text, written := self.found.texts[place]) and (written or not text):
            return written
        self.rewordings.add(WORDS)
        if text.lstrip().startswith("<think>"):
            gap.text = _EMPTY_THOUGHT.sub("", gap.text)
        return text

    def _label_turn(self, index: int, first: int, last: int) -> None:
        turn, closing = self._chat.turns[index], self._gaps[last + 1]
        if self._has_opening(index, first):
            self._gaps[first].opening = len(self._opening(index, first))
        while first < last and self.pieces[first].kind == "reasoning" and not self.pieces[first].trained:
            first += 1  # The tags around reasoning that is switched off are not labelled either.
            self._gaps[first].opening = len(self._gaps[first].text) if self.pieces[first].call else 0
        for gap in self._gaps[first + 1 : last + 1]:
            gap.ending = len(gap.text)
        if turn.role != "assistant":
            closing.ending = self._borders.end_of_other(closing.text)
            return
        as_last = self._after(last, self._marked.chat.turns[: index + 1]) if turn.calls else None
        end, added = self._borders.end(closing.text, last + 1 == len(self.pieces), as_last)
        closing.text, closing.ending = closing.text[:end] + added + closing.text[end:], end + len(added)
        self.rewordings.update(["ending"] if added else [])

    def _has_opening(self, index: int, first: int) -> bool:
        """Say whether a turn starts before its first piece, as it does with the tag before a call or reasoning."""
        piece, content = self.pieces[first], self._chat.turns[index].content
        if piece.kind != "words" or self._chat.turns[index].calls:
            return piece.trained
        thought = leading_thought(content.text) if self._chat.turns[index].role == "assistant" else None
        return bool(thought and not thought[1].strip() and content.flags[0])

    def _opening(self, index: int, first: int) -> str:
        """Return the text between a turn's prompt and its first piece, less any frame before the words' own tag."""
        gap, turn = self._gaps[first].text, self._chat.turns[index]
        opening = gap[self._borders.start(gap, self._prompt(index, first)) :]
        frame, tag, rest = opening.rpartition("<think>")
        has_own_tag = turn.content.text.lstrip().startswith("<think>") and not (turn.reasoning.text or turn.calls)
        return tag + rest if has_own_tag and frame.strip() else opening

    def _prompt(self, index: int, first: int) -> str:
        """Return the gap before a turn as it is when the model is asked for that turn."""
        earlier = self._marked.chat.turns[:index]
        usual = self._borders.prompts.get(earlier[-1].role) if earlier else None
        if usual and self._gaps[first].text.startswith(usual):
            return usual
        if self._borders.has_prompt and earlier:
            return self._after(first - 1, earlier, prompt=True)
        return self._after(first - 1, [*earlier, said("assistant", PROBE)]).partition(PROBE)[0]

    def _after(self, place: int, turns: list[Turn], *, prompt: bool = False) -> str:
        """Render some other turns, and return the text that follows the piece at `place`."""
        if len(turns) == len(self._chat.turns) and turns[-1] is self._marked.chat.turns[-1]:
            return self.found.gaps[place + 1]
        rendering = self._template.render(Chat(turns, self._chat.tools), prompt=prompt)
        if (rest := rendering if place < 0 else after(self.found.numbers[place], rendering)) is None:
            raise checks.lost(self._chat, self.pieces[place])
        return rest

    def _check_calls(self) -> None:
        """Refuse a call whose arguments are not beside its name, or are labelled otherwise than the chat asks."""
        for place, piece in enumerate(self.pieces):
            if piece.call:
                around = "".join(gap.labelled if piece.trained else gap.text for gap in self._gaps[place : place + 2])
                if piece.trained != self._chat.turns[piece.turn].trained or not checks.holds(
                    around, piece.call.arguments
                ):
                    raise checks.lost(self._chat, piece)


def _extend(spans: list[Span], start: int, end: int) -> None:
    if start < end:
        spans.append((spans.pop()[0] if spans and spans[-1][1] >= start else start, end))
