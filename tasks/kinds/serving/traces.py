"""Reads a recorded trace: Mooncake's or Bailian's JSON lines, or Azure's or BurstGPT's CSV."""

import hashlib
import math
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from benchloom._core.errors import InputError
from benchloom.tasks.data.reader import read_rows
from benchloom.tasks.data.rows import BrokenRowError, DataRow
from benchloom.tasks.kinds.serving.config import MOST_TOKENS

ID_BYTES = 8
_ROWS_TO_RECOGNISE = 20
_KNOWN = (
    "Give JSON lines with timestamp, input_length and output_length, or a CSV file with the columns of Azure "
    "(TIMESTAMP, ContextTokens, GeneratedTokens) or of BurstGPT (Timestamp, Request tokens, Response tokens)"
)


class TraceFormat(NamedTuple):
    name: str
    columns: tuple[str, ...]  # The time, the input's length and the output's.
    seconds: Callable[[Any], float]
    block_tokens: int = 512  # How many tokens each of a row's `hash_ids` stands for.


def _moment(text: str) -> float:
    moment = datetime.fromisoformat(text.strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_LENGTHS = ("timestamp", "input_length", "output_length")
_BAILIAN = TraceFormat("bailian", _LENGTHS, float, 16)
_FORMATS = (
    TraceFormat("mooncake", _LENGTHS, lambda milliseconds: float(milliseconds) / 1000),
    TraceFormat("azure", ("TIMESTAMP", "ContextTokens", "GeneratedTokens"), _moment),
    TraceFormat("burstgpt", ("Timestamp", "Request tokens", "Response tokens"), float),
)


@dataclass
class Trace:
    """A column for each field, as a million objects would not fit in memory."""

    format: TraceFormat
    seconds: "array[float]" = field(default_factory=lambda: array("d"))
    inputs: "array[int]" = field(default_factory=partial(array, "I"))
    outputs: "array[int]" = field(default_factory=partial(array, "I"))
    blocks: list[bytes] = field(default_factory=list)  # Each request's ids, of `ID_BYTES` each.
    broken_rows: int = 0

    def add(self, row: dict[str, Any]) -> None:
        time, *lengths = self.format.columns
        seconds = _field(row, time, "a time", lambda value: _finite(self.format.seconds(value)))
        tokens, output = (_field(row, name, "a number of tokens", _tokens) for name in lengths)
        self.blocks.append(_blocks(row.get("hash_ids"), tokens, self.format.block_tokens))
        self.seconds.append(seconds)
        self.inputs.append(tokens)
        self.outputs.append(output)


def read_trace(path: str, block_tokens: int | None = None, *, skip_broken_rows: bool = False) -> Trace:
    rows = read_rows(path, [name for form in _FORMATS for name in form.columns])
    first = list(islice(rows, _ROWS_TO_RECOGNISE))
    form = _format_of(first, path)
    trace = Trace(form._replace(block_tokens=block_tokens or form.block_tokens))
    for row in chain(first, rows):
        try:
            trace.add(row.parse())
        except ValueError as error:
            if not skip_broken_rows:
                raise InputError(f"{row.place}: {error}. To leave such rows out, set skip_broken_rows.") from None
            trace.broken_rows += 1
    return trace


def _format_of(rows: list[DataRow], path: str) -> TraceFormat:
    """Find the format by the first row that has one's columns, and spell those as the file does."""
    for row in rows:
        with suppress(BrokenRowError):
            names = {name.lower(): name for name in row.parse()}
            for form in [_BAILIAN] if "parent_chat_id" in names else _FORMATS:
                if all(name.lower() in names for name in form.columns):
                    return form._replace(columns=tuple(names[name.lower()] for name in form.columns))
    if not rows:
        raise InputError(f"{path} has no request, so it is no known trace. {_KNOWN}.")
    columns = ", ".join(rows[0].fields)
    raise InputError(f"{rows[0].place}: this is the start of no known trace: it has {columns:.200}. {_KNOWN}.")


def _field(row: dict[str, Any], name: str, meaning: str, parse: Callable[[Any], Any]) -> Any:
    if row.get(name) in (None, ""):
        raise ValueError(f"this row has no {name}")
    try:
        return parse(None if isinstance(row[name], bool) else row[name])
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"{name} must be {meaning}, not {row[name]!r:.40}") from None


def _finite(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError
    return value


def _tokens(value: Any) -> int:
    if isinstance(value, str) and value.rstrip().endswith(".000"):  # A spreadsheet may mean thousands.
        raise ValueError
    if not (0 <= (number := float(value)) <= MOST_TOKENS and number.is_integer()):
        raise ValueError
    return int(number)


def _blocks(ids: Any, tokens: int, block_tokens: int) -> bytes:
    if ids is None or ids == []:
        return b""
    if not isinstance(ids, list) or not {*map(type, ids)} <= {int, str}:
        raise ValueError("hash_ids must be a list of whole numbers or texts")
    if len(ids) not in (tokens // block_tokens, math.ceil(tokens / block_tokens)):
        counts = f"{len(ids)} hash_ids do not fit {tokens} tokens in blocks of {block_tokens}"
        raise ValueError(f"{counts}. If the trace has another size of block, give it as block_tokens")
    try:
        return array("q", ids).tobytes()
    except (TypeError, OverflowError):
        return b"".join(map(_id, ids))


def _id(value: int | str) -> bytes:
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return array("q", [value]).tobytes()
    return hashlib.blake2b(ascii(value).encode(), digest_size=ID_BYTES).digest()
