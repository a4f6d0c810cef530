"""Reads a user's file whole, within stated limits of size and nesting."""

import codecs
import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchloom._core.errors import InputError

MIB = 2**20
JSON_DEPTH = 100
TOO_DEEP = f"is nested too deeply: the limit is {JSON_DEPTH} levels"


def encoding_of(start: bytes) -> str:
    """Text is UTF-8, unless it starts with the byte order mark of UTF-16."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_bytes(path: Path, what: str, most_bytes: int) -> bytes:
    """`what` names the kind of file in a refusal, as in "a campaign"."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > most_bytes:
        raise InputError(f"{path}: {what} may have up to {most_bytes // MIB} MiB. Is this the right file?")
    return content


def read_text(path: Path, what: str, most_bytes: int = MIB) -> str:
    """Return the text with LF line ends."""
    content = read_bytes(path, what, most_bytes)
    try:
        return content.decode(encoding_of(content)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this line is not UTF-8 text. Save the file as UTF-8.") from None


def read_json(path: Path, what: str, most_bytes: int = MIB) -> Any:
    text = read_text(path, what, most_bytes)
    try:
        return loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: this is not JSON: {error.msg}.") from None
    except InputError as error:
        raise InputError(f"{path} {error}.") from None


def loads(text: str, **options: Any) -> Any:
    """Parse JSON. Past a limit, raise an InputError whose message lacks only its subject."""
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except (json.JSONDecodeError, InputError):
        raise
    except ValueError:
        raise InputError("holds a number that is too long") from None
    if text.count("[") + text.count("{") > JSON_DEPTH and is_too_deep(value):
        raise InputError(TOO_DEEP)
    return value


def is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(JSON_DEPTH + 1):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return False
    return True


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that stands twice, of which `json` would silently keep the last."""
    if len(entries := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"has the key {key!r:.80} twice. Keep one")
    return entries
