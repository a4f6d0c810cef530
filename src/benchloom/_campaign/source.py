"""Finds and reads a campaign file, and says where in it a key stands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node

from benchloom._errors import InputError

Key = Sequence[str | int]


class _Constructor(SafeConstructor):
    """Leaves dates as the text that was written."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


@dataclass
class Source:
    """A campaign's plain data, and where it came from."""

    name: str
    folder: Path
    data: dict[str, Any]
    tree: Node | None = None
    overrides: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def error(self, key: Key, message: str) -> InputError:
        dotted = ".".join(map(str, key))
        if self.overridden(key):
            return InputError(f"{self.name}: {dotted} (from --set): {message}")
        line = f":{self._line(key)}" if self.tree else ""
        return InputError(f"{self.name}{line}: {dotted}: {message}" if key else f"{self.name}: {message}")

    def overridden(self, key: Key) -> bool:
        return any(tuple(key[: len(prefix)]) == prefix for prefix in self.overrides)

    def _line(self, key: Key) -> int:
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
    try:
        content = path.read_bytes()
        data, tree = parse_yaml(content), _yaml().compose(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: a campaign is a YAML mapping. Start it with `steps:`.")
    return Source(str(path), path.parent, data, tree)


def parse_yaml(text: str | bytes) -> Any:
    """YAML 1.2, in which `1e-4` is a number, `no` is text, and a key may not stand twice."""
    try:
        return _unshared(_yaml().load(text))
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1} is " if error.problem_mark else ""
        raise InputError(f"{line}not valid YAML: {error.problem}. Check its indentation and quotes.") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def _unshared(value: Any) -> Any:
    """Copy what YAML's aliases share, so that setting a key of one step leaves the others alone."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _find(campaign: str) -> Path:
    path = Path(campaign).expanduser().absolute()
    folder = Path(str(resources.files("benchloom.deployments") / "campaigns"))
    shipped = {file.stem: file for file in sorted(folder.glob("*.yaml"))}
    if path.is_file():
        return path
    if campaign in shipped:
        return shipped[campaign]
    raise InputError(f"There is no campaign file {path}. Give its full path, or a shipped one: {', '.join(shipped)}.")
