"""Recognises what kind of sample a row is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchloom.tasks.data.header import NO_HEADER
from benchloom.tasks.data.rows import BrokenRowError, refuse_python_chat
from benchloom.tasks.packing.cells import as_list, as_text, decoded, refuse_media
from benchloom.tasks.packing.chats.messages import chat
from benchloom.tasks.packing.chats.preferences import is_answered, is_bad_answer, with_chosen
from benchloom.tasks.packing.chats.turns import Chat
from benchloom.tasks.packing.config import SHAPES
from benchloom.tasks.packing.labels import IGNORE, Encoding

Sample = Chat | str | Encoding

_MESSAGES = re.compile(
    r'\[\s*\{\s*"(role"\s*:\s*"(system|user|assistant)"|content"\s*:.*"role"\s*:).*\]\s*\Z', re.DOTALL
)
_ANSWER = re.compile(r'(\[\s*)?\{\s*"(role|from)"\s*:\s*"(assistant|gpt|function_call)"')
_PROMPTS = ("messages", "conversations", "instruction", "prompt", "question")
_ANSWERS = ("output", "completion", "answer")
_OTHER_NAMES = {"chosen_messages": "chosen", "rejected_messages": "rejected", "kto_tag": "label"}


def recognise(row: Mapping[str, Any], columns: Mapping[str, str]) -> tuple[str, Sample]:
    """Return the name of the row's shape, and its sample. `columns` gives the row's own name for any of ours."""
    fields = _fields(row, columns)
    if _is_preference(fields, columns):
        return "chosen", _chat(*_preferred(fields, columns), fields)
    shapes = [shape for shape in SHAPES if not columns.keys().isdisjoint(shape)] or SHAPES
    if not (present := [shape for shape in shapes if all(name in fields for name in shape)]):
        known = ", ".join("/".join(shape) for shape in shapes)
        raise BrokenRowError(
            f"this row has the keys {list(row)}, and not {known}. Name its columns with `columns`, "
            f"such as prompt=COLUMN and completion=COLUMN. {NO_HEADER}"
        )
    # In a table of mixed shapes, the other shapes' cells are empty.
    shape = next((shape for shape in present if any(fields[name] not in (None, "") for name in shape)), present[0])
    return "/".join(shape), _sample(shape, fields)


def _fields(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Return the row's values under our names for its columns."""
    fields = {key.strip().lower(): value for key, value in row.items()}
    refuse_media(fields)
    for theirs in columns.values():
        if theirs.strip().lower() not in fields:
            raise BrokenRowError(f"this row has no column '{theirs}', only {list(row)}")
    mapped = {ours: row.get(theirs, fields[theirs.strip().lower()]) for ours, theirs in columns.items()}
    for theirs in columns.values():  # A column named `input` that is the prompt must not also follow the prompt.
        fields.pop(theirs.strip().lower(), None)
    return {ours: fields[other] for other, ours in _OTHER_NAMES.items() if other in fields} | fields | mapped


def _sample(shape: tuple[str, ...], fields: dict[str, Any]) -> Sample:
    if shape == ("input_ids",):
        return _tokens(fields)
    if shape == ("text",):
        return as_text(fields["text"], "text")
    context, turns = _exchange(shape, fields) if len(shape) == 2 else ([], as_list(fields[shape[0]], shape[0]))
    return _chat(context, turns, fields)


def _chat(context: list[Any], turns: list[Any], fields: dict[str, Any]) -> Chat:
    """Add the row's `system` and `tools`. A chat that is labelled as bad has nothing to train on."""
    system = fields.get("system")
    has_own = bool(system) and _has_system(context + turns)
    if system and not has_own:
        context = [{"role": "system", "content": system}, *context]
    untrained = len(context) + len(turns) * is_bad_answer(fields.get("label"))
    read = chat(context + turns, fields.get("tools") or fields.get("functions"), untrained)
    if has_own and str(system).strip() not in read.turns[0].content.text:
        return read._replace(overrides_system=True)
    return read


def _is_preference(fields: dict[str, Any], columns: Mapping[str, str]) -> bool:
    """Say whether `chosen` holds the answer. In a row with another answer, it does only beside `rejected`."""
    if "chosen" in columns:
        return True
    if fields.get("chosen") in (None, "") or not columns.keys().isdisjoint((*_ANSWERS, "text", "input_ids")):
        return False
    if fields.get("input_ids") or (fields.get("text") and not any(map(fields.get, _PROMPTS))):
        return False
    has_answer = any(map(fields.get, _ANSWERS)) or is_answered(_any_prompt(fields, columns))
    is_vote = str(fields["chosen"]).strip().lower() in ("0", "1", "0.0", "1.0", "true", "false")
    return not has_answer or ("rejected" in fields and not is_vote)


def _prompt_name(fields: dict[str, Any], columns: Mapping[str, str]) -> str | None:
    """Return the first column that holds a prompt or a chat, starting with those that are named."""
    names = sorted(_PROMPTS, key=lambda name: name not in columns)
    return next((name for name in names if fields.get(name) not in (None, "")), None)


def _any_prompt(fields: dict[str, Any], columns: Mapping[str, str]) -> list[Any]:
    if not (name := _prompt_name(fields, columns)):
        return []
    return as_list(fields[name], name) if (name,) in SHAPES else _prompt(fields, name)


def _preferred(fields: dict[str, Any], columns: Mapping[str, str]) -> tuple[list[Any], list[Any]]:
    """Return a preference row's prompt and its chosen answer, as messages."""
    chosen = _cell(fields, "chosen")
    if isinstance(chosen, str) and _ANSWER.match(chosen):
        chosen = decoded(chosen, "'chosen'")
    if not isinstance(chosen, list):
        chosen = [chosen if isinstance(chosen, dict) else _said("assistant", chosen, "chosen")]
    context, answer = with_chosen(
        _any_prompt(fields, columns), chosen, is_chat=(_prompt_name(fields, columns),) in SHAPES
    )
    if not context:
        raise BrokenRowError("this row has 'chosen' and no prompt. Name one with `columns`, or set text=chosen there")
    return context, answer


def _has_system(turns: list[Any]) -> bool:
    first = turns[0] if turns and isinstance(turns[0], dict) else {}
    return any(key.lower() in ("role", "from") and str(value).lower() == "system" for key, value in first.items())


def _exchange(shape: tuple[str, ...], fields: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return the messages that are only context, and those that follow them."""
    asked, answered = shape
    prompt, answer = _cell(fields, asked), _cell(fields, answered)
    answers = (
        answer if isinstance(prompt, list) and isinstance(answer, list) else [_said("assistant", answer, answered)]
    )
    return (prompt, answers) if isinstance(prompt, list) else ([], [*_prompt(fields, asked), *answers])


def _prompt(fields: dict[str, Any], asked: str) -> list[Any]:
    """Return the messages before the answer: a list that the row gives, or else its `history` and the user's words."""
    if isinstance(prompt := _cell(fields, asked), list):
        return prompt
    turns = []
    for pair in as_list(fields.get("history") or [], "history"):
        if not isinstance(pair, list) or len(pair) != 2:
            raise BrokenRowError("'history' must be a list of [prompt, answer] pairs")
        turns += [_said("user", pair[0], "history"), _said("assistant", pair[1], "history")]
    extra = "" if fields.get("input") is None else as_text(fields["input"], "input")
    text = "\n\n".join(filter(None, [as_text(prompt, asked), extra]))
    return [*turns, _said("user", text, asked)]


def _cell(fields: dict[str, Any], name: str) -> Any:
    """Return a cell's value. A table holds a list of messages as JSON text, which is parsed."""
    refuse_python_chat(value := fields[name], f"'{name}'")
    return as_list(value, name) if isinstance(value, str) and _MESSAGES.match(value) else value


def _said(role: str, value: Any, name: str) -> dict[str, str]:
    return {"role": role, "content": as_text(value, name)}


def _tokens(fields: dict[str, Any]) -> Encoding:
    if fields.get("seq_lengths"):
        raise BrokenRowError("this row is a pack already, as it has 'seq_lengths'. Pack the samples that it came from")
    input_ids = _integers(fields, "input_ids")
    names = ("labels", "completion_mask", "assistant_masks", "attention_mask")
    given = {name: _integers(fields, name) for name in names if fields.get(name) is not None}
    for name, values in given.items():
        if len(values) != len(input_ids):
            raise BrokenRowError(f"'{name}' has {len(values)} values and 'input_ids' has {len(input_ids)}")
    labels, real = given.pop("labels", input_ids), given.pop("attention_mask", np.ones_like(input_ids)) != 0
    for mask in given.values():
        labels = np.where(mask, labels, IGNORE)
    return Encoding(input_ids[real], labels[real])


def _integers(fields: dict[str, Any], name: str) -> NDArray[np.int64]:
    values = as_list(fields[name], name)
    if not all(isinstance(value, int) and abs(value) < 2**63 for value in values):
        raise BrokenRowError(f"'{name}' must be a list of integers")
    return np.array(values, np.int64)
