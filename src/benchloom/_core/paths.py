"""Finds the files that a campaign names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import ValidationInfo


class Revised(Protocol):
    """The files of one revision. See `_campaign/exports/export.py`."""

    def in_place_of(self, path: Path) -> Path: ...

    def counterpart(self, path: Path) -> Path: ...


@dataclass(frozen=True)
class Paths:
    """Resolves a campaign's relative paths.

    They start at the campaign file. A path from `--set` is first looked for in the current folder. With an `export`, a
    path into the repository means the export's file. Only data that git ignores is the checkout's.
    """

    folder: Path
    typed: frozenset[str] = frozenset()
    export: Revised | None = None

    def candidates(self, value: str, name: str | None = None) -> list[Path]:
        """Where to look for the file that `value` names. `name` is the file's part of `value`, if that holds more."""
        folders = [Path.cwd(), self.folder] if value in self.typed else [self.folder]
        found = list(dict.fromkeys(folder / user_path(name or value) for folder in folders))
        return list(map(self.export.in_place_of, found)) if self.export else found

    def beside_code(self, path: Path) -> Path:
        """The path by which code finds this file relative to its own. For ignored data, it is the export's link."""
        return self.export.counterpart(path) if self.export else path

    def file(self, value: str, name: str | None = None) -> Path:
        candidates = self.candidates(value, name)
        for path in candidates:
            if os.path.isfile(path):
                return path
        looked_for = " or ".join(map(str, candidates))
        raise ValueError(f"there is no file {looked_for}. Give a path that is absolute, or relative to {self.folder}")


def user_path(text: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. Unlike pathlib's `expanduser`, this does not raise for an odd name."""
    return Path(os.path.expanduser(text))


def cache_root(env: Mapping[str, str] = os.environ) -> Path:
    usual = user_path(env.get("XDG_CACHE_HOME") or "~/.cache") / "benchloom"
    return user_path(env.get("BENCHLOOM_CACHE") or usual).absolute()


def paths(info: ValidationInfo) -> Paths:
    return info.context or Paths(Path.cwd())
