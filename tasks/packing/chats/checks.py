"""Checks that a rendering holds every part of its chat."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from benchloom.tasks.data.rows import BrokenRowError
from benchloom.tasks.packing.chats.marks import Piece, Segments
from benchloom.tasks.packing.chats.rewordings import WORDS
from benchloom.tasks.packing.chats.turns import Chat

_SIGNS = re.compile(r"\\+[nrt]|[\W_]")


class LostError(BrokenRowError):
    """The template lost a part of a chat. `rewording` names the one most likely to save it."""

    def __init__(self, fault: str, rewording: str) -> None:
        super().__init__(
            f"the chat template {fault}. Set chat_template, for instance to plain, or give the row as text"
        )
        self.rewording = rewording


def check_pieces(chat: Chat, pieces: list[Piece], found: Segments) -> None:
    """Refuse a rendering that lacks a piece, repeats trained words, or mixes turns up.

    A template may hide the reasoning of earlier answers, and may move system turns.
    """
    shown, last_answer = set(found.numbers), chat.last_answer
    for number, piece in enumerate(pieces):
        is_lost = number not in shown and (piece.kind != "reasoning" or piece.turn == last_answer)
        if is_lost or (number in found.repeated and piece.trained and not piece.call):
            raise lost(chat, piece)
    _check_order(chat, [pieces[number] for number in found.numbers])


def _check_order(chat: Chat, shown: list[Piece]) -> None:
    """Turns must come in order and in one run each, and each turn's reasoning must come first in it."""
    latest = (-1, False)
    for before, piece in pairwise([*shown[:1], *shown]):
        if chat.turns[piece.turn].role not in ("system", "developer"):
            place = (piece.turn, piece.kind != "reasoning")
            if place < latest or before.turn != piece.turn == latest[0]:
                raise lost(chat, piece)
            latest = place


def check_tools(chat: Chat, found: Segments) -> None:
    """Refuse a rendering that lacks the name or the description of a tool."""
    functions = (each if isinstance(each := tool.get("function"), dict) else tool for tool in chat.tools)
    wanted = [function.get(key) for function in functions for key in ("name", "description")]
    if wanted and not holds("".join(found.gaps), wanted):
        raise LostError("leaves out a tool", "tools")


def holds(text: str, value: Any) -> bool:
    """Say whether each key, string and number in a value is in the text, however it is quoted and escaped there."""
    missing = [leaf for leaf in _leaves(value) if not any(each in text for each in _spellings(leaf))]
    letters = _SIGNS.sub("", text) if missing else ""
    return all(any(_SIGNS.sub("", each) in letters for each in _spellings(leaf)) for leaf in missing)


def is_intact(text: str, written: str) -> bool:
    """Say whether the template wrote a text as it is, apart from its spacing and JSON's escapes."""
    return text == written or "".join(written.split()) in ("".join(each.split()) for each in _spellings(text))


def lost(chat: Chat, piece: Piece) -> LostError:
    turn = chat.turns[piece.turn]
    if piece.kind == "reasoning":
        rewording = "last-reasoning" if turn.reasoning.text else WORDS
    elif turn.role in ("system", "developer"):
        rewording = "later-system"
    else:
        rewording = "tool-calls" if turn.calls else "tool-results" if turn.role == "tool" else WORDS
    return LostError(f"rewrites, moves or leaves out the {piece.kind} of a turn of the {turn.role}", rewording)


def _spellings(text: str) -> Iterator[str]:
    yield text
    yield from (json.dumps(text, ensure_ascii=escaped)[1:-1] for escaped in (False, True))
    yield repr(text)[1:-1]


def _leaves(value: Any) -> Iterator[str]:
    """Yield the keys, strings and numbers. Templates spell true, false and null in too many ways to look for."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list):
            waiting += value
        elif type(value) in (str, int, float):
            yield str(value)
