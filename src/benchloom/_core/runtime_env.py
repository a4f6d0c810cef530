"""The `runtime_env` key: Ray's runtime environment, with its paths relative to the campaign file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue, ValidationInfo

from benchloom._core.documents import read_text
from benchloom._core.errors import InputError, suggestion
from benchloom._core.inputs import Input, Reads, strings
from benchloom._core.paths import Paths, paths

# Ray takes any other key for a plug-in's, so a misspelt one would measure the usual environment under a new name.
_KEYS = (
    "conda",
    "config",
    "container",
    "env_vars",
    "image_uri",
    "nsight",
    "pip",
    "py_executable",
    "py_modules",
    "uv",
    "working_dir",
)


def is_local(entry: str) -> bool:
    return "://" not in entry


def local_folders(given: Mapping[str, Any]) -> list[str]:
    """The folders that its local entries put on a job's path. Ray takes no local folder for a task."""
    folders = [given["working_dir"]] if "working_dir" in given and is_local(given["working_dir"]) else []
    return folders + [str(Path(module).parent) for module in given.get("py_modules", ()) if is_local(module)]


def _runtime_env(given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    for key in given.keys() - _KEYS:
        raise ValueError(f"a runtime_env has no key '{key}'. {suggestion(key, _KEYS)}")
    return {key: _resolved(key, value, paths(info)) for key, value in given.items()}


def _resolved(key: str, value: Any, start: Paths) -> Any:
    match key, value:
        # A file is replaced by its content, so that the stored config says what was used, and no edit changes a run.
        case "pip" | "uv", str():
            return read_text(start.file(value), "a list of requirements").strip().splitlines()
        case "conda", str() if value.endswith((".yaml", ".yml")):
            return _conda(start.file(value))
        case "working_dir", str():
            return _code(value, start, ())
        case "py_modules", list() if all(isinstance(each, str) for each in value):
            return [_code(each, start, (".py",)) for each in value]
        case "env_vars", dict() if all(isinstance(each, str) for each in value.values()):
            return value
        case "working_dir" | "py_modules" | "env_vars", _:
            raise ValueError(f"{key} cannot be {value!r}. See Ray's documentation of runtime environments")
    return value


def _conda(path: Path) -> Any:
    from benchloom._core.yaml_tree import compose, construct  # Not at the top, where every rank would wait for it.

    text = read_text(path, "a conda environment")
    try:
        return construct(compose(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _code(entry: str, start: Paths, suffixes: tuple[str, ...]) -> str:
    if not is_local(entry):
        return entry
    for path in (candidates := start.candidates(entry)):
        if os.path.isdir(path) or (os.path.isfile(path) and path.suffix in suffixes):
            return os.path.normpath(path)
    raise ValueError(f"there is no folder {candidates[0]}. Give a folder of code, or the URI of an archive")


def _local_code(key: str, given: dict[str, Any], _: object) -> Iterator[Input]:
    for path in filter(is_local, strings([given.get("working_dir"), given.get("py_modules")])):
        yield Input(key, (path,), "code" if os.path.isdir(path) else "named")


RuntimeEnv = Annotated[dict[str, JsonValue], AfterValidator(_runtime_env), Reads(_local_code)]
