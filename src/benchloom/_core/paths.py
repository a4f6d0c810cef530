"""Finds the files that a campaign names."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from pydantic import ValidationInfo

from benchloom._core.errors import InputError

_URL = re.compile(r"([A-Za-z][A-Za-z\d+.-]+):/")  # With one slash, since a Path has lost the second.

DRAFT_PREFIX, AGENT_PREFIX = ".benchloom-", "benchloom-agent-"  # Of the folders that hold scratch folders.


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
        refuse_url(value)
        candidates = self.candidates(value, name)
        for path in candidates:
            if os.path.isfile(path):
                return path
        looked_for = " or ".join(map(str, candidates))
        raise ValueError(f"there is no file {looked_for}. Give a path that is absolute, or relative to {self.folder}")


def user_path(text: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. Unlike pathlib's `expanduser`, this does not raise for an odd name."""
    return Path(os.path.expanduser(text))


def local_path(text: str | os.PathLike[str], what: str = "") -> Path:
    """A user's path, made absolute. `what` names the option or variable that gave it."""
    refuse_url(text, what)
    return user_path(text).absolute()


def refuse_url(path: str | os.PathLike[str], what: str = "") -> None:
    """A URL would be taken for a path inside a local folder such as `s3:`."""
    if match := _URL.match(os.fspath(path)):
        raise InputError(
            f"{what and f'{what}: '}{match[1]}://… is a URL, and Benchloom reads and writes only local files here. "
            "Give a local path, and copy or mount the files there."
        )


def disk_of(scratch: Path) -> str:
    """Words for the disk of a trial's scratch folder. They name a folder that is still there after the trial."""
    lasting = takewhile(lambda part: not part.startswith((DRAFT_PREFIX, AGENT_PREFIX)), scratch.parts)
    return f"the disk of {Path(*lasting)}"


def cache_root(env: Mapping[str, str] = os.environ) -> Path:
    usual = user_path(env.get("XDG_CACHE_HOME") or "~/.cache") / "benchloom"
    return local_path(env.get("BENCHLOOM_CACHE") or usual, "BENCHLOOM_CACHE")


def paths(info: ValidationInfo) -> Paths:
    return info.context or Paths(Path.cwd())
