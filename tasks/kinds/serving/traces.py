"""Reads a recorded trace: Mooncake's or Bailian's JSON lines, or Azure's or BurstGPT's CSV."""

import csv
import gzip
import hashlib
import json
import math
import zlib
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from benchloom._core.errors import InputError
from benchloom.tasks.kinds.serving.config import MOST_TOKENS

ID_BYTES = 8
_FORMATS = (
    "Give JSON lines with timestamp, input_length and output_length, or a CSV file with the columns of Azure "
    "(TIMESTAMP, ContextTokens, GeneratedTokens) or of BurstGPT (Timestamp, Request tokens, Response tokens)"
)


class TraceFormat(NamedTuple):
    name: str
    columns: tuple[str, str, str]  # The time, the input's length and the output's.
    seconds: Callable[[Any], float]
    block_tokens: int = 512  # How many tokens each of a row's `hash_ids` stands for.


def _moment(text: str) -> float:
    moment = datetime.fromisoformat(text.strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_LENGTHS = ("timestamp", "input_length", "output_length")
_MOONCAKE = TraceFormat("mooncake", _LENGTHS, lambda milliseconds: float(milliseconds) / 1000)
_BAILIAN = TraceFormat("bailian", _LENGTHS, float, 16)
_TABLES = (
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

    def add(self, row: Any) -> None:
        if not isinstance(row, dict):
            raise ValueError("this is no request")
        time, *lengths = self.format.columns
        seconds = _field(row, time, "a time", lambda value: _finite(self.format.seconds(value)))
        tokens, output = (_field(row, name, "a number of tokens", _tokens) for name in lengths)
        self.blocks.append(_blocks(row.get("hash_ids"), tokens, self.format.block_tokens))
        self.seconds.append(seconds)
        self.inputs.append(tokens)
        self.outputs.append(output)


def read_trace(path: str, block_tokens: int | None = None, *, skip_broken_rows: bool = False) -> Trace:
    opener: Any = gzip.open if path.endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip(",; \t\r\n"))
            form, parse, rows = _recognised(path, lines)
            trace = Trace(form._replace(block_tokens=block_tokens or form.block_tokens))
            for number, line in rows:
                try:
                    trace.add(parse(line))
                except (ValueError, csv.Error, RecursionError) as error:
                    if not skip_broken_rows:
                        advice = "To leave such rows out, set skip_broken_rows."
                        raise InputError(f"{path}:{number}: {error}. {advice}") from None
                    trace.broken_rows += 1
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The trace {path} cannot be read: {error}. {_FORMATS}.") from None
    return trace


_Lines = Iterator[tuple[int, str]]


def _recognised(path: str, lines: _Lines) -> tuple[TraceFormat, Callable[[str], Any], _Lines]:
    """The file's format, how one of its lines is parsed, and the lines that hold requests."""
    number, first = next(lines, (1, ""))
    if first.lstrip().startswith("{"):
        return _BAILIAN if '"parent_chat_id"' in first else _MOONCAKE, _object, chain([(number, first)], lines)
    delimiter = max(",;\t", key=first.count)
    names = [name.strip().strip('"').lower() for name in first.split(delimiter)]
    for form in _TABLES:
        if (columns := {name.lower(): name for name in form.columns}).keys() <= set(names):
            return form, partial(_cells, [columns.get(name, name) for name in names], delimiter), lines
    raise InputError(f"{path}:{number}: this is the start of no known trace. {_FORMATS}.")


def _object(line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error.msg} at column {error.colno}") from None


def _cells(header: list[str], delimiter: str, line: str) -> dict[str, str]:
    if len(cells := next(csv.reader([line], delimiter=delimiter))) != len(header):
        raise ValueError(f"this row has {len(cells)} cells, and the header has {len(header)}")
    return dict(zip(header, cells, strict=True))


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
