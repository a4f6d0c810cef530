"""Finds and reads a campaign file, and says where in it a key stands."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node

from benchloom._campaign.parsing import read_yaml
from benchloom._core.errors import InputError
from benchloom._core.inputs import strings
from benchloom._core.paths import local_path

KeyPath = Sequence[str | int]


@dataclass
class Source:
    """A campaign's plain data, and where it came from."""

    name: str
    folder: Path
    data: dict[str, Any]
    tree: Node | None = None
    overrides: dict[tuple[str, ...], Any] = field(default_factory=dict)

    @property
    def typed(self) -> frozenset[str]:
        """The texts that came from `--set`."""
        return frozenset(strings(self.overrides))

    def error(self, key: KeyPath, message: str) -> InputError:
        dotted = ".".join(f"{part!s:.100}" for part in key)
        if self.overridden(key):
            return InputError(f"{self.name}: {dotted} (from --set): {message}")
        line = f":{self._line(key)}" if self.tree else ""
        return InputError(f"{self.name}{line}: {dotted}: {message}" if key else f"{self.name}: {message}")

    def overridden(self, key: KeyPath) -> bool:
        return any(tuple(key[: len(prefix)]) == prefix for prefix in self.overrides)

    def _line(self, key: KeyPath) -> int:
        """The line of the key, or of its nearest parent that the file has."""
        node, line = self.tree, 0
        for part in key:
            entries = node.value if isinstance(node, MappingNode) else []
            if not (found := [(name, value) for name, value in entries if name.value == part]):
                break
            line, node = found[-1][0].start_mark.line, found[-1][1]
        return line + 1


def read_source(campaign: str) -> Source:
    """Read a file, or the shipped campaign of this name."""
    path = _find(campaign)
    data, tree = read_yaml(path, "a campaign")
    if not isinstance(data, dict):
        raise InputError(f"{path}: a campaign is a YAML mapping. Start it with `steps:`.")
    return Source(str(path), path.parent, data, tree)


def shipped_campaigns() -> dict[str, Path]:
    folder = Path(str(resources.files("benchloom.deployments") / "campaigns"))
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def _find(campaign: str) -> Path:
    path, shipped = local_path(campaign), shipped_campaigns()
    if os.path.isfile(path):
        return path
    if campaign in shipped:
        return shipped[campaign]
    raise InputError(f"There is no campaign file {path}. Give its full path, or a shipped one: {', '.join(shipped)}.")
