"""What a case reads: files on this machine, and models and data sets on the hub."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchloom._campaign.exports.export import Export
from benchloom._core.bundle import Bundle, digest_of, read_bundle
from benchloom._core.imports import with_imports
from benchloom._core.inputs import HubInput, Input, Reads, marked
from benchloom._core.pack_readme import is_pack_readme
from benchloom._core.step import Step


class Inputs:
    """A run's local inputs. Each is read only once, so the run uses its files as they were at the start."""

    def __init__(self) -> None:
        self._bundles: dict[Input, Bundle] = {}

    def bundle(self, source: Input) -> Bundle:
        if source not in self._bundles:
            self._bundles[source] = _read(source)
        return self._bundles[source]

    def with_export(self, sources: list[Input], export: Export) -> tuple[Input, list[Input]]:
        """One input for an export and for the `sources` that lie in it, and which those are."""
        inside = [source for source in sources if Path(self.bundle(source).folder).is_relative_to(export.folder)]
        named = {str(Path(bundle.folder, file.name)) for bundle in map(self.bundle, inside) for file in bundle.files}
        return Input("revision", (str(export.folder),), "named", tuple(sorted(named | export.shipped))), inside

    def digests(self, config: Step) -> dict[str, str]:
        """The digest of each input key. Equal content in equal order gives an equal digest, whatever its path."""
        found = defaultdict(list)
        for source in local_inputs(config):
            bundle, extras = self.bundle(source), set(source.extras)
            for file in bundle.files:
                if not is_pack_readme(path := Path(bundle.folder, file.name)):  # Equal packs, with or without one.
                    found[source.extras_key if str(path) in extras else source.key].append(file.digest)
        return {key: digest_of(digests) for key, digests in found.items()}


def local_inputs(config: Step) -> list[Input]:
    return [each for each in _declared(config) if isinstance(each, Input)]


def hub_inputs(config: Step) -> list[HubInput]:
    return [each for each in _declared(config) if isinstance(each, HubInput)]


def moved(source: Input, bundle: Bundle, folder: str) -> list[str]:
    """The paths that the input has when its bundle lies in `folder`."""
    if folder == bundle.folder:
        return list(source.paths)
    return [str(Path(folder, os.path.relpath(path, bundle.folder))) for path in source.paths]


def relocated(config: Step, paths: Mapping[Input, list[str]]) -> Step:
    """A copy of the config that names each input by its new paths."""
    by_key: dict[str, dict[str, str]] = defaultdict(dict)
    for source, new in paths.items():
        by_key[source.key].update(zip(source.paths, new, strict=True))
    return config.model_copy(update={key: _replaced(getattr(config, key), new) for key, new in by_key.items()})


def _replaced(value: Any, new: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, new) for each in value]
    return new.get(value, value) if isinstance(value, str) else value


def _declared(config: Step) -> Iterator[Input | HubInput]:
    for key, reads in marked(type(config), Reads).items():
        yield from reads.find(key, getattr(config, key), config)


def _read(source: Input) -> Bundle:
    if source.scope not in ("named", "module"):
        return read_bundle(Path(source.paths[0]), source.scope)
    files = list(source.files or source.paths)
    roots = [source.top] if source.top else []  # A copy must reach up to these, or its packages would lose their names.
    if source.scope == "module":
        imported = with_imports([Path(os.path.normpath(file)) for file in files], source.roots)
        files, roots = [*sorted(map(str, imported)), *source.extras], [*roots, *imported.values()]
    folder = os.path.commonpath([*roots, *(Path(os.path.normpath(file)).parent for file in files)])
    return read_bundle(Path(folder), "named", [os.path.relpath(file, folder) for file in files])
