"""Takes the prompt out of each row of a data set."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from benchloom._core.data_source import describe
from benchloom._core.errors import InputError
from benchloom.tasks.data.reader import Reader
from benchloom.tasks.data.rows import BrokenRowError
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.packing.cells import as_list
from benchloom.tasks.packing.chats.template import Message, as_message
from benchloom.tasks.packing.chats.turns import Chat, said
from benchloom.tasks.packing.config import COLUMNS, SHAPES
from benchloom.tasks.packing.labels import IGNORE, Encoding
from benchloom.tasks.packing.shapes import Sample, recognise

_MOST_ROWS = 10_000
_ANSWER_TO = {shape[0]: shape[1] for shape in SHAPES if len(shape) == 2}


def read_prompts(config: Serving, tokenizer: Any) -> tuple[list[dict[str, Any]], int]:
    """The `messages`, and any `tools`, of the first rows. With them, how many rows were broken."""
    chunks = Reader(config.data, [*COLUMNS, *config.columns.values()]).chunks(_MOST_ROWS)
    prompts, broken = [], 0
    for row in chain.from_iterable(chunk.rows for chunk in chunks):
        try:
            prompts.append(_prompt(_sample(row.parse(), config.columns), tokenizer))
        except BrokenRowError as error:
            if not config.skip_broken_rows:
                raise InputError(f"{row.place}: {error}. To leave such rows out, set skip_broken_rows.") from None
            broken += 1
    if not prompts:
        raise InputError(f"{describe(config.data)} has no row with a prompt.")
    return prompts, broken


def _sample(row: dict[str, Any], columns: Mapping[str, str]) -> Sample:
    """Training needs an answer, and serving does not. So a row that lacks one is given a blank."""
    try:
        return recognise(row, columns)[1]
    except BrokenRowError:
        return recognise(dict(_answered(row, columns)), columns)[1]


def _answered(row: dict[str, Any], columns: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    roles = {theirs.strip().lower(): ours for ours, theirs in columns.items()}
    present = {name: roles.get(name.strip().lower(), name.strip().lower()) for name in row}
    for name, role in present.items():
        if role in ("messages", "conversations") and row[name]:
            yield name, [*as_list(row[name], name), {"role": "assistant", "content": ""}]
        else:
            yield name, "" if role in _ANSWER_TO.values() and row[name] is None else row[name]
        if role in _ANSWER_TO and _ANSWER_TO[role] not in present.values():
            yield _ANSWER_TO[role], ""


def _prompt(sample: Sample, tokenizer: Any) -> dict[str, Any]:
    if isinstance(sample, Encoding):
        sample = _decoded(sample, tokenizer)
    chat = Chat([said("user", sample)], []) if isinstance(sample, str) else sample
    messages = [as_message(turn) for turn in chat.turns]
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["content"].strip() for message in messages):
        raise BrokenRowError("this row has no prompt")
    return {"messages": list(_for_the_api(messages))} | ({"tools": chat.tools} if chat.tools else {})


def _decoded(sample: Encoding, tokenizer: Any) -> str:
    """The tokens before the first label, or all if that leaves none."""
    if tokenizer is None:
        raise InputError("The data has token ids, and a server takes text. Add the key tokenizer.")
    labelled = (sample.labels != IGNORE).nonzero()[0]
    end = int(labelled[0]) if len(labelled) and labelled[0] > 1 else None
    return str(tokenizer.decode(sample.input_ids[:end].tolist(), skip_special_tokens=True))


def _for_the_api(messages: list[Message]) -> Iterator[Message]:
    """The API wants a call's arguments as text, and an id that ties each result to its call."""
    unanswered: list[str] = []
    for place, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            calls = [_call(call, f"{place:05d}{number:04d}") for number, call in enumerate(calls)]
            unanswered = [call["id"] for call in calls]
            yield message | {"tool_calls": calls}
        else:
            yield {"tool_call_id": unanswered.pop(0)} | message if message["role"] == "tool" and unanswered else message


def _call(call: dict[str, Any], spare_id: str) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False, default=str)
    return {"id": spare_id} | call | {"function": call["function"] | {"arguments": arguments}}
