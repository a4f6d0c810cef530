"""Writes a chat with a template, so that each part is in the text and exactly the trained parts are labelled.

The chat is rendered with marks around its pieces, and that rendering is checked. If the template lost a part, the chat
gets the rewording for that part, and is checked again. If the template refuses the chat, it does not say which part it
cannot take, so sets of rewordings are tried until one passes.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

from benchloom.tasks.data.rows import BrokenRowError
from benchloom.tasks.packing.chats import checks
from benchloom.tasks.packing.chats.borders import Borders
from benchloom.tasks.packing.chats.layout import ChatLayout, Rendering
from benchloom.tasks.packing.chats.marks import Marked
from benchloom.tasks.packing.chats.rewordings import NAMES, WORDS, always_needed, reworded
from benchloom.tasks.packing.chats.template import ANSWERED, ASKED, PROBE, Template
from benchloom.tasks.packing.chats.turns import Chat, Turn, said

_MOST_FRAMES = 500


class Written(NamedTuple):
    rendering: Rendering
    rewordings: Collection[str]
    hides_reasoning: bool


class ChatWriter:
    def __init__(self, tokenizer: Any, chat_template: str | None) -> None:
        self.template = Template(tokenizer, chat_template)
        self._borders = Borders(self.template, tokenizer)
        self._always = always_needed(self.template)
        self._has_developer = self.template.shows(said("developer", PROBE), ASKED, ANSWERED)
        self._frames: dict[tuple[tuple[str, bool], ...], ChatLayout | None] = {}

    def __call__(self, chat: Chat) -> Written:
        """Raise `BrokenRowError` if no rewording lets the template say the whole chat."""
        if not self._has_developer:
            turns = [turn._replace(role="system") if turn.role == "developer" else turn for turn in chat.turns]
            chat = Chat(turns, chat.tools)
        chosen, errors = list(self._always), list[BrokenRowError]()
        while True:
            try:
                return self._write(*reworded(chat, chosen))
            except BrokenRowError as error:
                errors.append(error)
                if not isinstance(error, checks.LostError) or error.rewording in chosen:
                    break
                chosen.append(error.rewording)
        for other, used in self._other_wordings(chat, chosen):
            with suppress(BrokenRowError):
                return self._write(other, used)
        raise errors[0]

    def _other_wordings(self, chat: Chat, chosen: list[str]) -> Iterator[tuple[Chat, list[str]]]:
        """Yield the chat with each set of further rewordings, from the smallest set up."""
        plainest, needed = reworded(chat, NAMES)
        choices = [name for name in NAMES if name not in chosen and (name in needed or reworded(chat, [name])[1])]
        for size in range(1, len(choices) + 1):
            if size == 3:  # The larger sets are many, so first make sure that rewording can help at all.
                self._write(plainest, needed)
            for further in combinations(choices, size):
                other, used = reworded(chat, [*chosen, *further])
                if set(further) <= set(used):
                    yield other, used

    def _write(self, chat: Chat, used: list[str]) -> Written:
        plain = None
        if WORDS not in used and (frame := self._frame(chat)):
            plain = self.template.render(chat)
            if (texts := _words_in(frame, chat, plain)) is not None:
                return Written(frame.filled(texts), {*used, *frame.rewordings}, False)
        layout = self._layout(chat, WORDS in used, plain)
        return Written(layout.filled(layout.texts), {*used, *layout.rewordings}, layout.hides_reasoning)

    def _layout(self, chat: Chat, blank: bool, plain: str | None = None) -> ChatLayout:
        """Lay a chat out by its marks. Unless they are blank, taking them out must give the plain rendering."""
        for trimmed in (False, True):
            marked = Marked(chat, trimmed=trimmed, blank=blank)
            found = marked.find(self.template.render(marked.chat))
            checks.check_pieces(chat, marked.pieces, found)
            checks.check_tools(chat, found)
            if blank or found.text == (plain := plain or self.template.render(chat)):
                return ChatLayout(self.template, self._borders, chat, marked, found)
        raise checks.LostError("rewrites this chat's words", WORDS)

    def _frame(self, chat: Chat) -> ChatLayout | None:
        """Return the layout that all chats of words alone with these roles share. It saves them a marked rendering."""
        if chat.tools or not all(map(_is_simple, chat.turns)):
            return None
        roles = tuple((turn.role, turn.trained) for turn in chat.turns)
        if roles not in self._frames:
            if len(self._frames) == _MOST_FRAMES:
                self._frames.clear()
            self._frames[roles] = None
            with suppress(BrokenRowError):
                layout = self._layout(Chat([said(role, "w", trained) for role, trained in roles], []), blank=True)
                layout.rewordings.discard(WORDS)
                self._frames[roles] = layout
        return self._frames[roles]


def _is_simple(turn: Turn) -> bool:
    return not (turn.calls or turn.reasoning.text or (not turn.trained) in turn.content.flags)


def _words_in(frame: ChatLayout, chat: Chat, plain: str) -> list[str] | None:
    """Return each turn's words, if the plain rendering is the frame with those words in it, as they are or trimmed."""
    for tidy in (str, str.strip):
        texts = [tidy(chat.turns[piece.turn].content.text) for piece in frame.pieces]
        if frame.found._replace(texts=texts).text == plain:
            return texts
    return None
