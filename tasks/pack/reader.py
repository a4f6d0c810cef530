"""Reads chat and text rows from JSONL."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchloom._errors import InputError
from benchloom.tasks.docstrings import DOCSTRINGS, docstrings
from benchloom.tasks.lines import is_text, read_lines

Chat = list[dict[str, str]]
_ROLES = ("system", "developer", "user", "assistant")
_SHAPES = 'Each line must be one object, {"messages": [{"role": ..., "content": ...}]} or {"text": ...}'


@dataclass(frozen=True)
class Sample:
    place: str
    content: Chat | str


def read_samples(data: str) -> Iterator[Sample]:
    if data == DOCSTRINGS:
        for number, (body, summary) in enumerate(docstrings(), 1):
            chat = [{"role": "user", "content": f"Summarize: {body}"}, {"role": "assistant", "content": summary}]
            yield Sample(f"{data}:{number}", chat)
        return
    for number, line in enumerate(read_lines(Path(data)), 1):
        if line.strip():
            try:
                yield Sample(f"{data}:{number}", _content(json.loads(line)))
            except json.JSONDecodeError as error:
                raise InputError(f"{data}:{number}: not JSON: {error.msg}, column {error.colno}. {_SHAPES}.") from None
            except InputError as error:
                raise InputError(f"{data}:{number}: {error}.") from None


def _content(row: Any) -> Chat | str:
    if not isinstance(row, dict):
        raise InputError(f"this is not a JSON object. {_SHAPES}")
    _refuse(row, "tools", "functions", "images", "audio")
    if isinstance(row.get("messages"), list):
        chat = [_turn(message) for message in row["messages"]]
        if not any(turn["role"] == "assistant" for turn in chat):
            raise InputError("this chat has no assistant turn, so there is nothing to learn from it. Remove it")
        return chat
    if row.get("messages") is None and "text" in row:
        return _string(row["text"], "text")
    raise InputError(f"this row has the keys {list(row)}. {_SHAPES}")


def _turn(message: Any) -> dict[str, str]:
    if not isinstance(message, dict) or "role" not in message:
        raise InputError(f"a message has no role. {_SHAPES}")
    _refuse(message, "tool_calls", "function_call", "reasoning_content")
    role = _string(message["role"], "role").strip().lower()
    if role not in _ROLES:
        raise InputError(f"the role {message['role']!r} is not supported. Use one of {', '.join(_ROLES)}")
    if message.get("weight") == 0:
        raise InputError("a message with weight 0 is not supported: every assistant turn is trained on")
    return {"role": role, "content": _string(message.get("content"), "content")}


def _string(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"'{key}' must be a string, not {json.dumps(value)[:60]}")
    if not is_text(value):
        raise InputError(f"'{key}' holds half of a surrogate pair. Remove it")
    return value


def _refuse(row: dict[str, Any], *keys: str) -> None:
    """Leaving these out would train on something other than what the row says."""
    for key in keys:
        if row.get(key):
            raise InputError(f"'{key}' is not supported. Only plain chats and plain text can be packed")
