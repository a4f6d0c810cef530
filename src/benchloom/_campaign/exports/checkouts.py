"""The working trees of a repository, and what git ignores in them."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from benchloom._campaign.exports.file_types import files_under, is_code, is_foreign
from benchloom._campaign.repository import Repository
from benchloom._core.bundle import is_generated

_MOST_FILES = 5000  # Of one ignored folder, which may be a data set of millions.
_VERSION_FILES = ("_version.py", "version.py", "__version__.py", "_version_meson.py")


@dataclass(frozen=True)
class Checkout:
    """Names are relative to its root."""

    repository: Repository

    @property
    def root(self) -> Path:
        return self.repository.root

    @cached_property
    def ignored(self) -> list[Path]:
        """The topmost files and folders that git ignores, without the foreign ones."""
        return [name for name in self._ignored if not self.is_foreign(name)]

    @cached_property
    def foreign(self) -> list[Path]:
        """Folders that lie in the checkout, and are no part of the project."""
        loose = [self.root / name for name in (*self._ignored, *map(Path, self.repository.untracked_folders()))]
        clones = [mark.parent for folder in loose if os.path.isdir(folder) for mark in folder.glob("*/.git")]
        found = [folder for folder in loose if os.path.isdir(folder) and is_foreign(folder)]
        return [*(folder for folder in found if folder.name != "__pycache__"), *clones, *self.repository.caches]

    @cached_property
    def ignored_code(self) -> list[Path]:
        return [name for name in self._ignored_files if name not in self.version_files and self._is_code(name)]

    @cached_property
    def ignored_data(self) -> list[Path]:
        return sorted(set(self._ignored_files) - set(self.ignored_code))

    @cached_property
    def version_files(self) -> list[Path]:
        """The modules in which an install notes the version. They count as data, since making them needs git."""
        return [name for name in self.ignored if name.name in _VERSION_FILES]

    def ignores(self, name: Path) -> bool:
        return not self._ignored.isdisjoint([name, *name.parents])

    def is_foreign(self, name: Path) -> bool:
        around = [each for each in (name, *name.parents)[:-1] if os.path.isdir(self.root / each)]
        return any(map((self.root / name).is_relative_to, self.foreign)) or any(
            (is_foreign if self.ignores(each) else is_generated)(self.root / each) for each in around
        )

    @cached_property
    def _ignored(self) -> set[Path]:
        names = set(map(Path, self.repository.ignored()))
        return {name for name in names if names.isdisjoint(name.parents)}

    @cached_property
    def _ignored_files(self) -> list[Path]:
        files = (file for name in sorted(self.ignored) for file in islice(files_under(self.root / name), _MOST_FILES))
        return [
            file.relative_to(self.root) for file in files if not any(map(file.is_relative_to, self.repository.caches))
        ]

    def _is_code(self, name: Path) -> bool:
        """A link to a program outside the checkout is not the project's."""
        return Path(os.path.realpath(self.root / name)).is_relative_to(self.root) and is_code(self.root / name)


class Checkouts(list[Checkout]):
    """All working trees of a repository. The first is the one in which the command runs."""

    @cached_property
    def foreign(self) -> list[str]:
        """The folders in them that are no part of the project. One checkout that lies in another is."""
        return sorted(map(str, {folder for each in self for folder in each.foreign} - {each.root for each in self}))

    def locate(self, path: Path) -> tuple[Checkout, Path] | None:
        """The checkout that has this path, with its name there, unless the path is no part of the project."""
        for form in map(Path, (os.path.normpath(path), os.path.realpath(path))):
            if around := [each for each in self if form.is_relative_to(each.root)]:
                checkout = max(around, key=lambda each: len(each.root.parts))
                name = form.relative_to(checkout.root)
                return None if checkout.is_foreign(name) else (checkout, name)
        return None
