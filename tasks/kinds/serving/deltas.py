"""Finds a chunk's answer and its reasoning, in each of the forms that servers give them."""

import re
from typing import Any

_REASONING_FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "reasoning_details",
    "thinking",
    "thinking_blocks",
)
_TEXT_FIELDS = ("text", "thinking", "reasoning", "summary", "content", "refusal")
_REASONING_PARTS = ("thinking", "thought", "reasoning", "redacted_thinking")
_TAGS = "think|thinking|thought|reasoning|seed:think"
_OPENING = re.compile(rf"<(?:{_TAGS})>|\[THINK]")
_CLOSING = re.compile(rf"(?:</(?:{_TAGS})>|\[/THINK])\s*")


def answer_and_reasoning(choice: dict[str, Any]) -> tuple[str, str]:
    """Some routers repeat the reasoning under several names, so only the first of those counts."""
    delta = choice.get("delta") or {}
    content, reasoning = delta.get("content") or choice.get("text") or delta.get("refusal"), ""
    if content and not isinstance(content, str):
        parts = content if isinstance(content, list) else [content]
        content = _text([part for part in parts if not _is_reasoning(part)])
        reasoning = _text([part for part in parts if _is_reasoning(part)])
    for name in _REASONING_FIELDS:
        if not reasoning and name in delta:
            reasoning = _text(delta[name])
    return content or _calls(delta), reasoning


def tagged_reasoning(text: str) -> int:
    """How many characters at the start of a reply are reasoning. The chat template may have written the opening tag."""
    opening, closing = _OPENING.search(text), _CLOSING.search(text)
    if closing and not (opening and opening.start() < closing.start()):
        return closing.end()
    if opening and not text[: opening.start()].strip():
        return closing.end() if closing else len(text)
    return 0


def _is_reasoning(part: Any) -> bool:
    return isinstance(part, dict) and bool(part.get("thought") or str(part.get("type")).startswith(_REASONING_PARTS))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return next(filter(None, (_text(value.get(name)) for name in _TEXT_FIELDS)), "")
    if isinstance(value, list):
        return "".join(map(_text, value))
    return value if isinstance(value, str) else ""


def _calls(delta: dict[str, Any]) -> str:
    functions = [delta.get("function_call"), *(call.get("function") for call in delta.get("tool_calls") or ())]
    return "".join(f"{each.get('name') or ''}{each.get('arguments') or ''}" for each in functions if each)
