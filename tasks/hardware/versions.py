"""The versions of Python and of the packages that a process would import."""

import platform
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

# The packages that can change a figure.
PACKAGES = (
    "torch",
    "transformers",
    "peft",
    "tokenizers",
    "datasets",
    "numpy",
    "pyarrow",
    "sacrebleu",
    "rouge-score",
    "ray",
    "ctranslate2",
)


def versions(more: Iterable[str] = (), *, every: bool = False, path: Sequence[str] | None = None) -> dict[str, str]:
    """The versions that a process with this `path` would import. They are read again once a folder on it changes."""
    folders = tuple(sys.path if path is None else path)
    return dict(_versions((*PACKAGES, *more), every, folders, tuple(map(_modified_ns, folders))))


def version(package: str) -> str | None:
    return _version(package, sys.path)


@lru_cache(maxsize=64)
def _versions(names: tuple[str, ...], every: bool, path: tuple[str, ...], _: object) -> dict[str, str]:
    found = {"python": platform.python_version()}
    if every:
        for package in metadata.distributions(path=list(path)):  # The first of a name is the one that is imported.
            facts = package.metadata
            if "Name" in facts:
                found.setdefault(re.sub(r"[-_.]+", "-", facts["Name"]).lower(), facts["Version"])
    return found | {name: number for name in names if (number := _version(name, path))}


def _version(package: str, path: Sequence[str]) -> str | None:
    return next((each.version for each in metadata.distributions(name=package, path=list(path))), None)


def _modified_ns(folder: str) -> int:
    with suppress(OSError):
        return Path(folder).stat().st_mtime_ns
    return 0
