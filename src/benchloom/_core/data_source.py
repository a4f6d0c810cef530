"""What a `data` key may name. Checking it reads no data."""

import glob
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, ValidationError, ValidationInfo

from benchloom._core.bundle import listing
from benchloom._core.errors import suggestion
from benchloom._core.inputs import HubInput, Input, Reads, local_files
from benchloom._core.paths import Paths, paths, refuse_url
from benchloom._core.step import Count, Strict

DOCSTRINGS = "builtin:docstrings"
_FORMS = "Give a file, a folder, a glob, a list of them, or {hub: NAME, config: CONFIG, split: SPLIT}"
_VALUES = {
    "format": "text, csv or json",
    "encoding": "one that Python knows, such as cp1252",
    "delimiter": 'one character, such as ";" or "\\t"',
    "quotes": "true or false",
    "header": "the number of the header's line, or a list of names for a file that has no header",
}


class Hub(Strict):
    """A data set that `datasets.load_dataset` finds by name."""

    hub: str
    config: str | None = None
    split: str = "train"
    revision: str | None = None


class Dialect(Strict):
    """How a text file is written. A key that is not set is taken from the file's suffix and content."""

    format: Literal["text", "csv", "json"] | None = None
    encoding: str | None = None
    delimiter: Annotated[str, Field(pattern='^[^"\\r\\n]$')] | None = None
    quotes: bool | None = None
    header: Count | Annotated[list[str], Field(min_length=1)] | None = None


class _Files(Dialect):
    """Files with the keys that settle how they are read."""

    files: str | Annotated[list[str], Field(min_length=1)]


def split_dialect(data: Any) -> tuple[Any, Dialect]:
    """Separate what `data` names from the keys that say how to read it."""
    if not (isinstance(data, dict) and "files" in data):
        return data, Dialect.model_construct()
    return data["files"], Dialect.model_construct(**{key: value for key, value in data.items() if key != "files"})


def how_to_set(setting: str) -> str:
    """Word a remedy that is a key of `Dialect`, given as "KEY: VALUE"."""
    return f"set data: {{files: FILE, {setting}}} (for the pack command, --read '{setting.replace(': ', '=')}')"


def _data(value: Any, info: ValidationInfo) -> Any:
    """Return a `Hub`, an absolute path, a list of paths with the globs expanded, or such paths under `files`."""
    if isinstance(value, Hub) or value == DOCSTRINGS:
        return value
    if isinstance(value, dict) and "hub" in value:
        return _hub(value)
    if isinstance(value, dict) and "files" in value:
        files, dialect = _paths(value["files"], info), _dialect(value)
        return {"files": files, **dialect} if dialect else files
    return _paths(value, info)


def _paths(value: Any, info: ValidationInfo) -> str | list[str]:
    names = value if isinstance(value, list) else [value]
    if not names or not all(name and isinstance(name, str) for name in names):
        raise ValueError(f"{value!r:.200} names no data. {_FORMS}")
    found = [path for name in names for path in expand(name, paths(info))]
    return found[0] if len(found) == 1 else found


def _dialect(value: dict[str, Any]) -> dict[str, Any]:
    keys = {key: each for key, each in value.items() if key != "files" and each is not None}
    for key in keys.keys() - Dialect.model_fields.keys():
        raise ValueError(f"files have no key '{key}'. {suggestion(key, Dialect.model_fields)}")
    try:
        dialect = Dialect(**keys)
        io.TextIOWrapper(io.BytesIO(), dialect.encoding or "utf-8")
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        raise ValueError(f"{key} must be {_VALUES[key]}, not {keys[key]!r:.80}") from None
    except (LookupError, ValueError):
        raise ValueError(f"encoding must be {_VALUES['encoding']}, not {keys['encoding']!r:.80}") from None
    if dialect.format in ("text", "json") and (idle := keys.keys() - {"format", "encoding"}):
        raise ValueError(f"{min(idle)} is a key of format: csv. Remove it, or change the format")
    return keys


def _hub(keys: dict[str, Any]) -> Hub:
    for key, value in keys.items():
        if key not in Hub.model_fields:
            raise ValueError(f"a hub data set has no key '{key}'. {suggestion(str(key), Hub.model_fields)}")
        if not isinstance(value, str) and (value is not None or key in ("hub", "split")):
            raise ValueError(f"{key} must be text, not {value!r}. Put it in quotes")
    return Hub(**keys)


def expand(name: str, start: Paths) -> list[str]:
    """Return the file or folder of this name, or the files that match it as a glob."""
    refuse_url(name)
    candidates = start.candidates(name)
    for path in candidates:
        if os.path.isfile(path) or os.path.isdir(path):
            return [str(path)]
    for pattern in candidates:
        folder = next(filter(os.path.isdir, pattern.parents))  # Its own name may look like a pattern.
        matches = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
        if files := [str(folder / match) for match in sorted(matches) if os.path.isfile(folder / match)]:
            return files
    raise ValueError(
        f"there is no file {' or '.join(map(str, candidates))}. Give a path that is absolute, or relative to "
        f"{start.folder}, or for a data set on the hub {{hub: NAME}}"
    )


def _code_files(names: list[str], info: ValidationInfo) -> list[str]:
    named = (Path(os.path.normpath(each)) for name in names for each in expand(name, paths(info)))
    return [
        str(file)
        for path in map(paths(info).beside_code, named)
        for file in ([path / name for name in listing(path, "tree")] if path.is_dir() else [path])
    ]


CodeFiles = Annotated[list[str], AfterValidator(_code_files)]  # What a user's code finds relative to its own file.


def data_inputs(key: str, data: Any, _: object = None) -> Iterable[Input | HubInput]:
    data, _ = split_dialect(data)
    sets = data.values() if isinstance(data, dict) else data if isinstance(data, list) else [data]
    return [*(HubInput(key, each) for each in sets if isinstance(each, Hub)), *local_files(key, data)]


DataForms = str | Annotated[list[str], Field(min_length=1)] | Hub | _Files
Data = Annotated[Any, PlainValidator(_data, json_schema_input_type=DataForms), Reads(data_inputs)]


def describe(data: Data) -> str:
    """Name the data in a message."""
    data, _ = split_dialect(data)
    if isinstance(data, list):
        return f"{data[0]} and {len(data) - 1} more"
    return data.hub if isinstance(data, Hub) else str(data)
