"""What a case reads: files on this machine, and models and data sets on the hub."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchloom._campaign.neighbours import with_neighbours
from benchloom.tasks.data.source import Hub
from benchloom.tasks.files.bundle import Bundle, Scope, digest_of, read_bundle
from benchloom.tasks.files.hub import HubModel
from benchloom.tasks.runtime_env import is_local
from benchloom.tasks.step import PRESET, Step


class Input(NamedTuple):
    """`path` is the value of the config's `key`, or one of its values."""

    key: str
    path: str
    scope: Scope
    extras: tuple[str, ...] = ()


class Inputs:
    """Each is read once, so a run goes by its files as they were at its start."""

    def __init__(self) -> None:
        self._bundles: dict[Input, Bundle] = {}

    def bundle(self, source: Input) -> Bundle:
        if source not in self._bundles:
            self._bundles[source] = _read(source)
        return self._bundles[source]

    def digests(self, config: Step) -> dict[str, str]:
        """By key. They are equal for equal content, wherever it lies."""
        found = defaultdict(list)
        for source in local_inputs(config):
            bundle = self.bundle(source)
            for file in bundle.files:
                is_extra = os.path.normpath(Path(bundle.folder, file.name)) in source.extras
                found["files" if is_extra else source.key].append(file.digest)
        return {key: digest_of(digests) for key, digests in found.items()}


def local_inputs(config: Step) -> list[Input]:
    found = [Input("data", path, _scope(path)) for path in _paths(getattr(config, "data", None))]
    found += [Input(key, name, "model" if weights else "shape") for key, name, weights in _models(config)]
    found = [source for source in found if os.path.isabs(source.path)]  # noqa: PTH117
    if function := getattr(config, "function", None):
        found.append(Input("function", function, "named", tuple(getattr(config, "files", ()))))
    code = [*_paths(config.runtime_env.get("working_dir")), *_paths(config.runtime_env.get("py_modules"))]
    return found + [Input("runtime_env", path, _scope(path)) for path in code if is_local(path)]


def hub_inputs(config: Step) -> dict[str, HubModel | Hub]:
    models = {key: HubModel(name, weights) for key, name, weights in _models(config) if not Path(name).is_absolute()}
    return {**models, **({"data": data} if isinstance(data := getattr(config, "data", None), Hub) else {})}


def moved(source: Input, bundle: Bundle, folder: str) -> str:
    """The input's path, where its bundle lies in `folder`."""
    return source.path if folder == bundle.folder else str(Path(folder, os.path.relpath(source.path, bundle.folder)))


def relocated(config: Step, paths: Mapping[Input, str]) -> Step:
    """A copy that names each input by its new path."""
    by_key: dict[str, dict[str, str]] = defaultdict(dict)
    for source, path in paths.items():
        by_key[source.key][source.path] = path
    return config.model_copy(update={key: _replaced(getattr(config, key), new) for key, new in by_key.items()})


def _replaced(value: Any, new: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, new) for each in value]
    return new.get(value, value) if isinstance(value, str) else value


def _paths(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def _scope(path: str) -> Scope:
    return "tree" if os.path.isdir(path) else "named"


def _models(config: Step) -> Iterator[tuple[str, str, bool]]:
    """Each key that names a model, with the name and whether its weights are read."""
    for key in ("model", "tokenizer"):
        if (name := getattr(config, key, None)) and not name.startswith(PRESET):
            yield key, name, key == "model" and getattr(config, "pretrained", True)


def _read(source: Input) -> Bundle:
    path = Path(source.path)
    if source.scope != "named":
        return read_bundle(path, source.scope)
    if source.key == "function":
        files = {*map(os.path.normpath, with_neighbours(Path(source.path.rpartition(":")[0]))), *source.extras}
        folder = Path(os.path.commonpath([Path(file).parent for file in files]))
        return read_bundle(folder, "named", (os.path.relpath(file, folder) for file in files))
    # A pair for seq2seq is named without its files' endings.
    names = [path.name] if path.is_file() else [f"{path.name}.source", f"{path.name}.target"]
    return read_bundle(
        path.parent, "named", [name for name in names if name == names[0] or path.with_name(name).exists()]
    )
