"""Reads and writes one JSON document."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from benchloom._core.documents import MIB, read_json
from benchloom._core.errors import InputError
from benchloom._store.files import write_text

MOST_BYTES = 100 * MIB

_Model = TypeVar("_Model", bound=BaseModel)


def read_document(path: Path) -> Any:
    return read_json(path, "a JSON document", MOST_BYTES)


def checked(model: type[_Model], document: Any, path: Path, what: str, within: tuple[str, ...] = ()) -> _Model:
    """Return the document as the model, or refuse it by its first fault. `within` is its place in the file."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, (*within, *fault["loc"])))
        cause = "It must be an object" if fault["type"] == "model_type" else fault["msg"]
        raise InputError(f"{path} is not {what}. {f'{key:.200}: ' if key else ''}{cause}.") from None


def write_document(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=4) + "\n")
