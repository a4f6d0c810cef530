"""How a kind declares its inputs: by a mark on a key's type, never by the key's name."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast, get_args

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo

from benchloom._core.bundle import Scope
from benchloom._core.errors import InputError, suggestion
from benchloom._core.hub import HubModel
from benchloom._core.paths import paths, refuse_url

PRESET = "preset:"
_Mark = TypeVar("_Mark")


class Input(NamedTuple):
    """Paths that the config's `key` names, and that travel together. A `module` comes with what it imports."""

    key: str
    paths: tuple[str, ...]
    scope: Scope | Literal["module"]
    files: tuple[str, ...] = ()  # The real files, where `paths` only stand for them.
    extras: tuple[str, ...] = ()  # Files that come along, which `extras_key` names.
    extras_key: str = ""
    roots: tuple[Path, ...] = ()  # The folders that a `module` imports from.
    top: Path | None = None  # A folder that a `module`'s copy must reach up to, as names are taken from there.

    def sources(self) -> list[str]:
        """The text of a `module`'s own Python files."""
        return [Path(file).read_text(errors="replace") for file in self.files if file.endswith(".py")]


class HubInput(NamedTuple):
    key: str
    source: Any  # A model or a data set.


@dataclass(frozen=True)
class Reads:
    """Marks a key whose value is read from a disk or the hub. `find` takes the key, its value and the config."""

    find: Callable[[str, Any, Any], Iterable[Input | HubInput]]


@cache
def marked(config: type[BaseModel], mark: type[_Mark]) -> dict[str, _Mark]:
    """The keys whose type has this mark, also inside a list, a mapping or a union. The outermost one counts."""

    def within(annotation: Any) -> Iterator[_Mark]:
        if isinstance(annotation, mark):
            yield annotation
        elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and marked(annotation, cast(Any, mark)):
            raise InputError(f"{config.__name__} has an input inside {annotation.__name__}. Make it a key of the step.")
        for inner in reversed(get_args(annotation)):
            yield from within(inner)

    found = {
        key: [m for each in (*f.metadata[::-1], f.annotation) for m in within(each)]
        for key, f in config.model_fields.items()
    }
    return {key: marks[0] for key, marks in found.items() if marks}


def strings(value: Any) -> Iterator[str]:
    """Every string inside a value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def local_files(key: str, value: Any, _: object = None) -> Iterator[Input]:
    """The inputs among a value's paths. Consecutive files form one input, because a glob may match thousands."""
    for is_folder, group in groupby(filter(os.path.isabs, strings(value)), os.path.isdir):
        some = tuple(group)
        yield from [Input(key, (path,), "tree") for path in some] if is_folder else [Input(key, some, "named")]


def reads_model(weights: Callable[[Any], bool]) -> Reads:
    """The mark for a key that names a model. `weights(config)` says whether its weights are read too."""

    def find(key: str, value: Any, config: Any) -> Iterator[Input | HubInput]:
        for name in strings(value):
            if Path(name).is_absolute():
                yield Input(key, (name,), "model" if weights(config) else "shape")
            elif not name.startswith(PRESET):
                yield HubInput(key, HubModel(name, weights(config)))

    return Reads(find)


def pretrained_or_preset(presets: Collection[str]) -> AfterValidator:
    """Lets a model be `preset:NAME` too: a shape with random weights, which needs no download."""

    def check(value: str, info: ValidationInfo) -> str:
        if not value.startswith(PRESET):
            return _hub_name_or_folder(value, info)
        if value.removeprefix(PRESET) not in presets:
            raise ValueError(f"there is no {value}. {suggestion(value, (PRESET + name for name in presets))}")
        return value

    return AfterValidator(check)


def _hub_name_or_folder(value: str, info: ValidationInfo) -> str:
    refuse_url(value)
    candidates = paths(info).candidates(value)
    if folder := next((path for path in candidates if os.path.isdir(path)), None):
        return str(folder)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", value):
        raise ValueError(f"there is no folder {candidates[0]}. Give a model's folder, or its name on the hub")
    return value


def _file_or_folder(value: str, info: ValidationInfo) -> str:
    folders = [path for path in paths(info).candidates(value) if os.path.isdir(path)]
    return os.path.normpath(folders[0] if folders else paths(info).file(value))


def _absolute(value: str, info: ValidationInfo) -> str:
    refuse_url(value)
    return os.path.normpath(replace(paths(info), export=None).candidates(value)[0])


Folder = Annotated[
    str, Field(min_length=1), AfterValidator(_absolute)
]  # On each node. It is no input, so it stays there.
File = Annotated[str, Field(min_length=1), AfterValidator(_file_or_folder), Reads(local_files)]
Model = Annotated[str, AfterValidator(_hub_name_or_folder), reads_model(lambda _: True)]
Tokenizer = Annotated[Model, reads_model(lambda _: False)]
