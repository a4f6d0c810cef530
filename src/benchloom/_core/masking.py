"""Keeps secrets out of what is stored or shown.

The process remembers each secret that it finds in settings. It can then also mask one that turns up with no name beside
it, as in what a program prints.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

from benchloom._core.secret_shapes import is_distinctive, is_reference, is_secret, referred_name, with_values_replaced

HIDDEN = "[hidden]"
Value = TypeVar("Value")
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_LOGIN = re.compile(r"[A-Za-z][\w.@-]*:(?!//|\$).|[\w-]{16,}:$")  # A key may stand in for the user.
_SHORTEST = 4  # Masking a shorter text wherever it is printed would leave a log unreadable.


class _Known:
    """The sets are replaced and never changed, so that other threads can read them meanwhile."""

    names: frozenset[str] = frozenset()  # Of variables and keys that hold a secret, whatever they look like.
    distinctive: frozenset[str] = frozenset()
    ordinary: frozenset[str] = frozenset()  # A harmless setting may have such a value too.


def masked(settings: Value) -> Value:
    """A copy of plain data, with each secret in it replaced by a mark that does not depend on the secret."""
    return cast(Value, _masked("", _masked("", settings)))  # The first pass may meet a value before its name.


def masked_text(text: str) -> str:
    """What a program or an error says, without secrets."""
    text = with_values_replaced(masked_values(text), lambda name, value: HIDDEN if _holds_one(name, value) else value)
    return _pattern(_Known.ordinary, r"(?<![\w\[])(?:{})(?!\w)").sub(HIDDEN, text) if _Known.ordinary else text


def masked_values(text: str) -> str:
    """The text without the remembered secrets. Nothing is guessed, so this suits data."""
    return _pattern(_Known.distinctive, "{}").sub(HIDDEN, text) if _Known.distinctive else text


def has_mark(value: object) -> bool:
    """Whether something in this plain data was masked."""
    return HIDDEN[:-1] in str(value)


def numbered(settings: Value, number: int) -> Value:
    """Masked settings with a number in their marks, to tell them from others that differ only in a secret."""
    return cast(Value, json.loads(json.dumps(settings).replace(HIDDEN, f"{HIDDEN[:-1]}-{number}]")))


def remember(settings: object) -> None:
    masked(settings)


def remember_names(names: Iterable[str]) -> None:
    _Known.names |= set(names)


def remember_values(secrets: Iterable[str]) -> None:
    """Remember these as secrets, whatever they look like."""
    forms = {form for secret in secrets for form in _forms(secret) if len(form) >= _SHORTEST}
    _Known.distinctive |= set(filter(is_distinctive, forms))
    _Known.ordinary |= forms - _Known.distinctive


def remember_environment() -> None:
    """Remember the secrets among this process's variables, which the programs that it starts inherit."""

    def note(name: str, value: str) -> str:
        return _mask(name, value) if is_distinctive(value) and not is_reference(value) else value

    for name, value in os.environ.copy().items():
        with_values_replaced(note(name, value), note)


def remembered_in(text: str) -> tuple[str, ...]:
    """The secrets that a process which is sent this text must be told of. It is told no other."""
    return tuple(secret for secret in _Known.distinctive | _Known.ordinary if secret in text)


def split_unfinished(text: str) -> tuple[str, str]:
    """Split off the end of a text that goes on, if that end could be the start of a secret."""
    secrets = _Known.distinctive | _Known.ordinary
    starts = (secret[:size] for secret in secrets for size in range(1, len(secret) + 1))
    held = max(filter(text.endswith, starts), key=len, default="")
    return text.removesuffix(held), held


def forget() -> None:
    _Known.names = _Known.distinctive = _Known.ordinary = frozenset()


def _masked(name: str, value: Any) -> Any:
    match value:
        case dict():
            return {key: _masked(str(key), item) for key, item in value.items()}
        case list() | tuple():
            return [_masked_word(name, before, item) for before, item in zip([None, *value], value, strict=False)]
        case str():
            return masked_values(with_values_replaced(_mask(name, value), _mask))
        case int() if not isinstance(value, bool) and _mask(name, str(value)) == HIDDEN:
            return HIDDEN
    return value


def _masked_word(name: str, before: object, word: object) -> Any:
    """Mask an item of a list, which may be a program's arguments. There a value is whole, whatever signs it has."""
    if not isinstance(word, str):
        return _masked(name, word)
    option, equals, value = word.partition("=")
    if equals and _OPTION.fullmatch(option):
        return f"{option}={_masked_value(option, value)}"
    if isinstance(before, str) and _OPTION.fullmatch(before) and not _is_option(word):
        return _masked_value(before, word)
    return _masked(name, word)


def _masked_value(option: str, value: str) -> Any:
    is_login = option in ("-u", "--user", "--proxy-user") and _LOGIN.match(value)
    return _masked("password" if is_login else option, value)


def _is_option(word: str) -> bool:
    """A random token may start with a dash too."""
    return word.startswith("--") or (word.startswith("-") and not (is_distinctive(word) and re.search(r"\d", word)))


def _mask(name: str, value: str) -> str:
    if referred := referred_name(name, value):
        remember_names([referred])
    if not _holds_one(name, value):
        return value
    remember_values([value])
    return HIDDEN


def _holds_one(name: str, value: str) -> bool:
    if not value or has_mark(value) or (is_reference(value) and value not in _Known.distinctive | _Known.ordinary):
        return False
    return name.rpartition(".")[2] in _Known.names or is_secret(name, value)


def _forms(secret: str) -> set[str]:
    """The ways in which a program may print a secret: quoted, escaped, or only a part such as a login's password."""
    secret = secret.strip()
    parts = {secret, *filter(is_distinctive, [*secret.removesuffix(":").splitlines(), *re.split(r"[\s:]", secret)[1:]])}
    escapes = unquote, lambda text: quote(text, safe="", errors="replace"), lambda text: json.dumps(text)[1:-1]
    in_quotes = {shlex.quote(f" {secret}")[2:-1], repr(secret)[1:-1]}
    return parts | in_quotes | {escape(part) for part in parts for escape in escapes}


@lru_cache(4)
def _pattern(secrets: frozenset[str], template: str) -> re.Pattern[str]:
    return re.compile(template.format("|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))))
