"""One revision's export, and what it takes from the working tree when a campaign names a path."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchloom._campaign.exports.checkouts import Checkout, Checkouts
from benchloom._campaign.exports.file_types import SCRIPTS, TO_COMPILE, files_under, is_code
from benchloom._core.bundle import digest_of, listing
from benchloom._core.guard.guard import BUILD_ADVICE


@dataclass(frozen=True, eq=False)
class Export:
    revision: str
    checkouts: Checkouts
    folder: Path
    files: dict[str, str]  # The digest of each, after the build.
    placeholders: dict[str, str]  # Files that only stand for missing ones, each with the error for reading it.
    borrowed: list[Path]  # The files that were copied from the working tree.
    superseded: dict[Path, str]  # Its own files of a suite, which give way. A Python file has its text.
    lent: set[Path] = field(default_factory=set)  # The ignored data that the campaign has named.

    @property
    def checkout(self) -> Path:
        return self.checkouts[0].root

    @property
    def code_digest(self) -> str:
        """Stands for its source files, apart from those that are placeholders."""
        sources = (
            name for name in self.files.keys() - self.placeholders.keys() if name.endswith((*SCRIPTS, *TO_COMPILE))
        )
        return digest_of([(name, self.files[name]) for name in sorted(sources)])

    @cached_property
    def shipped(self) -> set[str]:
        """The files that a node's copy has. A link that leaves the export may lead to any amount of data."""
        paths = [self.folder / name for name in (*self.files, *self.placeholders)]
        inside = [
            path for path in paths if not path.is_symlink() or Path(os.path.realpath(path)).is_relative_to(self.folder)
        ]
        linked = (path / name for path in inside if os.path.isdir(path) for name in listing(path, "tree"))
        return {str(path) for path in (*inside, *linked) if os.path.isfile(path)}

    def counterpart(self, path: Path) -> Path:
        """The export's place for a path in a checkout. Any other path stays as it is."""
        return self.folder / found[1] if (found := self.checkouts.locate(path)) else path

    def in_place_of(self, path: Path) -> Path:
        """What a path or a glob of the campaign means in this revision.

        Ignored data that it names is linked into the export. Any other file that only the checkout has is an error.
        """
        if not (found := self.checkouts.locate(path)):
            return path
        checkout, name = found
        if error := self.placeholders.get(str(name)):
            raise ValueError(error)
        for each in self._ignored_in(checkout, name):
            self._lend(checkout, each)
        if checkout.root / name in self.lent and (self.folder / name).resolve() == path.resolve():
            return path  # Nodes may share the checkout's disk and not the cache's, and then need no copy.
        if os.path.exists(path) and not os.path.exists(self.folder / name):
            raise ValueError(self._lacks(checkout, name))
        return self.folder / name

    def remove_stale_links(self) -> None:
        """An earlier run may have linked data that is now gone, tracked, or mixed with code."""
        for link in (path for path in files_under(self.folder) if path.is_symlink()):
            name = link.relative_to(self.folder)
            if str(name) not in self.files and not any(
                link.readlink() == each.root / name and each.ignores(name) and _is_data(each, name)
                for each in self.checkouts
            ):
                link.unlink(missing_ok=True)

    @cached_property
    def _own(self) -> set[Path]:
        names = map(Path, self.files.keys() - self.placeholders.keys())
        return {each for name in names for each in (name, *name.parents)}

    def _ignored_in(self, checkout: Checkout, name: Path) -> list[Path]:
        if not os.path.exists(checkout.root / name):
            matches = map(Path, glob.glob(str(name), root_dir=checkout.root, recursive=True))  # noqa: PTH207
            return [each for each in matches if checkout.ignores(each) and not checkout.is_foreign(each)]
        if checkout.ignores(name):
            return [name]
        inside = (each for each in checkout.ignored if each.is_relative_to(name))
        built = {each for file in checkout.ignored_code if file.suffix not in SCRIPTS for each in file.parents}
        shown = (each for each in inside if not any(part.startswith(".") for part in each.relative_to(name).parts))
        return [each for each in shown if each not in built]  # What lies beside a program is a build's, and no data.

    def _lend(self, checkout: Checkout, name: Path) -> None:
        source, link = checkout.root / name, self.folder / name
        if name in self._own:
            return
        if _is_data(checkout, name) and (link.is_symlink() or not link.is_dir() or link.resolve() == source.resolve()):
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(source)
            self.lent.add(source)
        elif source.is_dir():
            for inner in source.iterdir():
                if not checkout.is_foreign(name / inner.name):
                    self._lend(checkout, name / inner.name)

    def _lacks(self, checkout: Checkout, name: Path) -> str:
        lacks = f"there is no file {name} in revision {self.revision}"
        if checkout.ignores(name):
            return f"{lacks}. The checkout's is a program that git ignores. {BUILD_ADVICE}"
        return (
            f"{lacks}, and the checkout's would be measured in its place. Name a folder that every revision has. "
            "If it is data for all revisions, have git ignore it, or keep it outside the repository"
        )


def _is_data(checkout: Checkout, name: Path) -> bool:
    path = checkout.root / name
    if os.path.isdir(path):
        return not any(each.is_relative_to(name) for each in checkout.ignored_code)
    return os.path.exists(path) and not is_code(path)


def mend_links(folder: Path, checkouts: Checkouts) -> None:
    """Lead a link that goes back into a checkout to the export's file, and keep one that leaves it working."""
    for link in [path for path in files_under(folder) if path.is_symlink()]:
        name = link.relative_to(folder)
        target = Path(os.path.normpath(checkouts[0].root / name.parent / link.readlink()))
        if target == checkouts[0].root / name:  # A large untracked file, which is linked and not copied.
            continue
        if (found := checkouts.locate(target)) and (
            os.path.lexists(folder / found[1]) or not (found[0].ignores(found[1]) and _is_data(*found))
        ):
            target = Path(os.path.relpath(folder / found[1], link.parent))
        link.unlink()
        link.symlink_to(target)
