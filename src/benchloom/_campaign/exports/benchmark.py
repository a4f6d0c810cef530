"""The benchmark's own files. A revision that lacks them takes the working tree's, to measure older code."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.exports.checkouts import Checkout, Checkouts
from benchloom._campaign.exports.file_types import SCRIPTS, files_under
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import Source
from benchloom._core.errors import InputError
from benchloom._core.inputs import Reads, marked, strings
from benchloom._core.kinds import KINDS
from benchloom._core.paths import Paths

_ALIKE = 0.6  # The share of their words that two versions of a file have in common.


class Script(NamedTuple):
    name: Path  # In the checkout.
    has_function: bool  # If not, a command runs it, and it may as well be the program that is measured.


def scripts_of(campaign: Campaign, source: Source, checkouts: Checkouts) -> list[Script]:
    paths, found = Paths(source.folder, source.typed), set()
    for text, file, has_function in _mentions(campaign):
        for path in filter(os.path.isfile, paths.candidates(text, file)):
            checkout, name = checkouts.locate(path) or (None, path)
            if checkout == checkouts[0] and (has_function or not checkouts[0].ignores(name)):
                found.add(Script(name, has_function))
    return sorted(found)


def to_borrow(scripts: list[Script], checkout: Checkout, names: set[str]) -> list[Path]:
    """The benchmark's files that a revision with these `names` lacks."""
    folders = {folder for name in names for folder in Path(name).parents}
    found = set()
    for script in (script for script in scripts if str(script.name) not in names):
        found.add(script.name)
        if package := _package(script.name, checkout, folders):
            files = (file.relative_to(checkout.root) for file in files_under(checkout.root / package))
            found |= {file for file in files if checkout.ignores(script.name) or not checkout.ignores(file)}
    return sorted(name for name in found if str(name) not in names)


def check_not_renamed(borrowed: list[Path], scripts: list[Script], root: Path, folder: Path, revision: str) -> None:
    """Raise if a file to borrow is the working tree's version of one that the export has by another name."""
    new = [name for name in borrowed if Script(name, has_function=True) not in scripts]
    names = (file.relative_to(folder) for file in (files_under(folder) if new else ()))
    suffixes = {name.suffix for name in new}
    gone = {n: _words(folder / n) for n in names if n.suffix in suffixes and not os.path.lexists(root / n)}
    for name in new:
        words = _words(root / name)
        for old in (
            old for old, others in gone.items() if 2 * len(words & others) > _ALIKE * (len(words) + len(others))
        ):
            raise InputError(
                f"Revision {revision} lacks {name}, which seems to be its {old} renamed. The checkout's would be "
                "measured in its place. Name a file that every revision has, or a benchmark that finds either."
            )


def _mentions(campaign: Campaign) -> Iterator[tuple[str, str, bool]]:
    """Each function's file, and each script in a command, with the text that names it."""
    for entry in (entry for entry in campaign.steps.values() if entry.kind in KINDS):
        config = KINDS[entry.kind].config
        for key, value in (*(entry.model_extra or {}).items(), *entry.matrix.items(), *entry.without_gpus.items()):
            for text in strings(value):
                if key in config.traits().get("code_keys", ()) and ".py:" in text:
                    yield text, text.rpartition(":")[0], True
                elif config.runs_program and key not in marked(config, Reads):
                    words = [text, *re.split(r"[\s;&|()'\"]+", text)]
                    yield from ((text, word, False) for word in words if word.endswith(SCRIPTS))


def _package(script: Path, checkout: Checkout, folders: set[Path]) -> Path | None:
    """The benchmark's folder, if it is named as one or the revision lacks it. It is never the project's own."""
    around = list(script.parents[:-1])
    named = [folder for folder in around if re.fullmatch(r"bench(es|marks?|marking)?|perf", folder.name)]
    if named:
        return named[-1]
    new = [folder for folder in around if folder not in folders and "src" not in folder.parts]
    return new[0] if new and not os.path.isfile(checkout.root / new[0].parent / "__init__.py") else None


def _words(file: Path) -> set[bytes]:
    """Comments are left out, since many files share a licence."""
    return set(re.sub(rb"#.*", b"", file.read_bytes()).split()) if os.path.isfile(file) else set()
