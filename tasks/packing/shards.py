"""Turns a chunk of rows into a shard of tokens. This is the work that workers share."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchloom.tasks.data.arrow_rows import ArrowRows
from benchloom.tasks.data.lines import is_text
from benchloom.tasks.data.rows import BrokenRowError, DataRow
from benchloom.tasks.packing.chats.layout import Rendering
from benchloom.tasks.packing.chats.turns import Chat
from benchloom.tasks.packing.chats.writer import ChatWriter, Written
from benchloom.tasks.packing.labels import IGNORE, Encoding, Labeller
from benchloom.tasks.packing.shapes import recognise

_NOTHING = Encoding(np.empty(0, np.int32), np.empty(0, np.int32))


@dataclass
class Notes:
    """Counts of what was found in the rows, and the first ten faults."""

    shapes: Counter[str] = field(default_factory=Counter)
    rewordings: Counter[str] = field(default_factory=Counter)
    reworded: int = 0
    reasoning_hidden: int = 0
    broken: int = 0
    faults: list[str] = field(default_factory=list)

    def add(self, other: "Notes") -> None:
        self.shapes += other.shapes
        self.rewordings += other.rewordings
        self.reworded += other.reworded
        self.reasoning_hidden += other.reasoning_hidden
        self.broken += other.broken
        self.faults = (self.faults + other.faults)[:10]

    def count(self, chat: Chat, written: Written) -> None:
        if names := [*sorted(written.rewordings), *["system-column"] * chat.overrides_system]:
            self.rewordings.update(names)
            self.reworded += 1
        self.reasoning_hidden += written.hides_reasoning


@dataclass(frozen=True)
class Shard:
    """The tokens of a chunk's rows, end to end. A broken row has a length of 0."""

    input_ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    lengths: NDArray[np.int64]
    notes: Notes


class Tokenizer:
    def __init__(self, tokenizer: Any, chat_template: str | None, columns: Mapping[str, str]) -> None:
        self._tokenizer, self._columns, self._vocabulary = tokenizer, columns, len(tokenizer)
        self._labeller = Labeller(tokenizer)
        self._writer = ChatWriter(tokenizer, chat_template)

    def digest(self) -> list[str]:
        """List the settings that decide a row's tokens, for the cache's key."""
        template = json.dumps(self._writer.template.source)
        today = str(date.today()) if "strftime_now" in template else ""  # noqa: DTZ011
        settings = json.dumps([self._tokenizer.special_tokens_map, self._columns], sort_keys=True)
        return [self._tokenizer.backend_tokenizer.to_str(), template, today, settings]

    def __call__(self, rows: Sequence[DataRow]) -> Shard:
        if self.is_copied(rows) and (shard := self._copied(rows)):
            return shard
        notes = Notes()
        samples = [self._prepared(row, notes) for row in rows]
        texts = iter(self._labeller.texts([each for each in samples if isinstance(each, str)]))
        chats = iter(self._labeller.chats([each for each in samples if isinstance(each, Rendering)]))
        tokens = [s if isinstance(s, Encoding) else next(texts if isinstance(s, str) else chats) for s in samples]
        input_ids, labels = (np.concatenate(each, dtype=np.int32) for each in zip(*tokens, strict=True))
        return Shard(input_ids, labels, np.array([len(each.input_ids) for each in tokens]), notes)

    def is_copied(self, rows: Sequence[DataRow]) -> bool:
        """Say whether the rows are Arrow columns of token ids, which are quicker to copy than to send to a worker."""
        if not isinstance(rows, ArrowRows) or self._columns:
            return False
        lists = {f.name: f.type.value_type for f in rows.batch.schema if hasattr(f.type, "value_type")}
        plain = {name.lower() for name in rows.batch.schema.names} - lists.keys() <= {"id", "length", "text"}
        known = "input_ids" in lists and lists.keys() <= {"input_ids", "labels"}
        return plain and known and all(map(pa.types.is_integer, lists.values()))

    def _copied(self, rows: Any) -> Shard | None:
        """Copy the columns into a shard. Return None if a row has a fault, so that reading row by row names it."""
        columns = [rows.batch[name if name in rows.batch.schema.names else "input_ids"] for name in Encoding._fields]
        lengths, values = [pc.list_value_length(each) for each in columns], [each.flatten() for each in columns]
        if any(each.null_count for each in columns + values) or lengths[0] != lengths[1]:
            return None
        tokens = Encoding(*(each.to_numpy() for each in values))
        if self._fault(tokens):
            return None
        input_ids, labels = (each.astype(np.int32, copy=False) for each in tokens)
        return Shard(input_ids, labels, lengths[0].to_numpy().astype(np.int64), Notes(Counter(input_ids=len(rows))))

    def _prepared(self, row: DataRow, notes: Notes) -> Encoding | str | Rendering:
        try:
            shape, sample = recognise(row.parse(), self._columns)
            prepared = self._writer(sample) if isinstance(sample, Chat) else sample
            if fault := self._fault(prepared.rendering.text if isinstance(prepared, Written) else prepared):
                raise BrokenRowError(fault)
        except BrokenRowError as error:
            notes.add(Notes(broken=1, faults=[f"{row.place}: {error}."]))
            return _NOTHING
        notes.shapes[shape] += 1
        if not isinstance(prepared, Written):
            return prepared
        assert isinstance(sample, Chat)
        notes.count(sample, prepared)
        return prepared.rendering

    def _fault(self, sample: Encoding | str) -> str | None:
        if isinstance(sample, str):
            return None if is_text(sample) else "this row holds half of a surrogate pair. Remove it"
        input_ids, labels = sample
        highest = max(input_ids.max(initial=0), labels.max(initial=0))
        if highest >= self._vocabulary or input_ids.min(initial=0) < 0 or ((labels < 0) & (labels != IGNORE)).any():
            return f"a token id is outside this tokenizer's 0 to {self._vocabulary - 1}. Give the one that made the ids"
        return None
