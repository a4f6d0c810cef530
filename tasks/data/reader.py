"""Opens whatever a `data` key names, and reads it in chunks of bounded size."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from benchloom._core.bundle import file_digest
from benchloom._core.data_source import DOCSTRINGS, Data, Hub, split_dialect
from benchloom._core.errors import InputError
from benchloom.tasks.data.arrow_rows import ipc_chunks, parquet_chunks, table_chunks
from benchloom.tasks.data.docstrings import docstrings
from benchloom.tasks.data.rows import Chunk, DataRow, chunked
from benchloom.tasks.data.text_files import TextReader

_OTHER_FORMATS = {b"PK\3\4": "a zip file or a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"\x28\xb5\x2f\xfd": "zstd"}


def read_rows(data: Data, names: Collection[str] = (), *, blank_lines: bool = False) -> Iterator[DataRow]:
    """Yield the rows one by one. The arguments are those of `Reader`."""
    for chunk in Reader(data, names, blank_lines=blank_lines).chunks():
        yield from chunk.rows


class Reader:
    """Making a reader downloads a hub data set, so that the reading alone can be timed.

    `names` are the columns that the caller looks for. Together with the usual ones, they mark a table's header.
    With `blank_lines`, a blank line of plain text is a row, so that the rows keep the numbers of the lines.
    """

    def __init__(self, data: Data, names: Collection[str] = (), *, blank_lines: bool = False) -> None:
        data, dialect = split_dialect(data)
        text = TextReader(dialect, names, blank_lines)
        self._parts = [_part(each, text) for each in (data if isinstance(data, list) else [data])]

    def chunks(self, limit: int | None = None) -> Iterator[Chunk]:
        for index, part in enumerate(self._parts):
            for chunk in part.chunks():
                if rows := chunk.rows[:limit]:
                    yield Chunk(rows, (index + chunk.share) / len(self._parts))
                if limit is not None and not (limit := limit - len(rows)):
                    return

    def digest(self) -> list[str]:
        """Return words that are equal for equal content and layout, wherever the files lie."""
        return [word for part in self._parts for word in part.digest()]


class _File:
    def __init__(self, path: Path, text: TextReader) -> None:
        self._path, self._text = path, text
        self._suffix = Path(path.name.lower().removesuffix(".gz")).suffix

    def digest(self) -> list[str]:
        return [self._suffix, _sha256(self._path), repr(self._text.dialect)]

    def chunks(self) -> Iterator[Chunk]:
        try:
            with self._path.open("rb") as raw:
                zipped = raw.peek(2).startswith(b"\x1f\x8b")
                yield from self._chunks(cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if zipped else raw, raw)
        except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
            raise InputError(f"{self._path} is damaged or cannot be read: {error}") from None

    def _chunks(self, file: BinaryIO, raw: BinaryIO) -> Iterator[Chunk]:
        name, size, magic = str(self._path), self._path.stat().st_size, file.read(6)
        file.seek(0)
        if other := _OTHER_FORMATS.get(magic[:4]):
            raise InputError(f"{name} is {other}. Unpack it, or save it as CSV or JSONL.")
        if magic.startswith(b"PAR1") or self._suffix == ".parquet":
            return parquet_chunks(file, name)
        if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")) or self._suffix == ".arrow":
            return ipc_chunks(pa.memory_map(name) if file is raw else file, name, is_stream=magic != b"ARROW1")
        return chunked(self._text.rows(file, name, self._suffix), lambda: raw.tell() / (size or 1))


class _Dataset:
    """A data set that `datasets` keeps in memory-mapped Arrow files."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._dataset, self._name = dataset, name

    def digest(self) -> list[str]:
        return [str(self._dataset.split), *(_sha256(Path(file["filename"])) for file in self._dataset.cache_files)]

    def chunks(self) -> Iterator[Chunk]:
        return table_chunks(self._dataset.data.table, self._name)


class _Docstrings:
    def __init__(self) -> None:
        self._pairs = list(docstrings())

    def digest(self) -> list[str]:
        return [text for pair in self._pairs for text in pair]

    def chunks(self) -> Iterator[Chunk]:
        pairs = ({"prompt": f"Summarize: {body}", "completion": summary} for body, summary in self._pairs)
        yield Chunk([DataRow(f"{DOCSTRINGS}:{number}", pair) for number, pair in enumerate(pairs, 1)], 1)


def _part(data: Hub | str, text: TextReader) -> _File | _Dataset | _Docstrings:
    if isinstance(data, Hub):
        return _Dataset(_from_hub(data), data.hub)
    if data == DOCSTRINGS:
        return _Docstrings()
    return _Dataset(_from_disk(Path(data)), data) if Path(data).is_dir() else _File(Path(data), text)


def _from_hub(data: Hub) -> Any:
    import datasets

    try:
        return datasets.load_dataset(
            data.hub, data.config, split=data.split, revision=data.revision, keep_in_memory=False
        )
    except Exception as error:  # Each of its many layers has errors of its own.
        raise InputError(f"The data set {data.hub} did not load: {type(error).__name__}: {error}") from None


def _from_disk(folder: Path) -> Any:
    if not any((folder / name).exists() for name in ("state.json", "dataset_dict.json")):
        raise InputError(f"{folder} was not written by save_to_disk. To read its files, give a glob: {folder}/*.jsonl")
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder), keep_in_memory=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is damaged or cannot be read: {error}") from None
    if not isinstance(saved, dict):
        return saved
    if "train" not in saved and len(saved) != 1:
        raise InputError(f"{folder} has the splits {', '.join(saved)} and no train. Give the folder of one of them.")
    return saved["train"] if "train" in saved else next(iter(saved.values()))


def _sha256(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
