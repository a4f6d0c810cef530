"""Where other versions of a revision's files lie: in the checkouts, and in installed copies of the project."""

import filecmp
import os
import re
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import metadata
from itertools import product
from pathlib import Path

from benchloom._campaign.exports.cache import exports_folder
from benchloom._campaign.exports.export import Export
from benchloom._campaign.exports.file_types import files_under
from benchloom._campaign.exports.packages import is_required


def in_checkouts(export: Export, commit: str) -> list[Path]:
    """The checkouts' files that are not as in the export, also those that only the export has. Ignored data is not."""
    found = []
    uncommitted = export.checkouts[0].repository.differing(commit)
    for checkout in export.checkouts:
        names = {*checkout.repository.differing(commit), *uncommitted}
        files = (file.relative_to(checkout.root) for name in names for file in files_under(checkout.root / name))
        kept = (name for name in files if not (checkout.ignores(name) or checkout.is_foreign(name)))
        found += [
            checkout.root / n for n in (*kept, *checkout.ignored_code) if _differ(checkout.root / n, export.folder / n)
        ]
    return sorted(found)


def sites_in(texts: Iterable[str]) -> list[Path]:
    """The site-packages of the other environments that the texts mention."""
    here = Path(sysconfig.get_path("purelib")).resolve()
    return sorted({site for path in absolute_paths(texts) for site in _sites_around(path) if site.resolve() != here})


def installed_packages(names: Collection[str], own: list[metadata.Distribution], sites: list[Path]) -> list[Path]:
    """The installed modules of these names, in the project's `own` distributions here and in the other `sites`.

    A package that others here depend on is left out, since Ray's processes may import it at any time.
    """
    found = [site / form for site in sites for name in names for form in _forms(name)]
    forms = {form for name in names for form in _forms(name)}
    for each in own:
        if (files := [file for file in each.files or () if str(file) in forms]) and not is_required(each):
            found += [Path(str(each.locate_file(file))) for file in files]
    return sorted(filter(os.path.isfile, found))


def installed_here(homes: Mapping[str, Path]) -> dict[str, str]:
    """This environment's modules that the export has too, each with its name there."""
    here = Path(sysconfig.get_path("purelib"))
    found = {}
    for name, home in homes.items():
        for form, own in zip(_forms(name), _forms(name.rpartition(".")[2]), strict=True):
            if os.path.isfile(here / form):
                found[str(here / form)] = str(home / own)
    return found


def installed_programs(exports: list[Export], texts: Iterable[str]) -> list[Path]:
    """The copies of any version of the project's programs, in the folders that the texts name."""
    folders = [export.folder for export in exports] + [checkout.root for checkout in exports[0].checkouts]
    names = {name for export in exports for name in export.files if os.access(export.folder / name, os.X_OK)}
    places = {each for path in absolute_paths(texts) for each in (path, path.parent)}
    found = set()
    for name, place in product(names, places):
        program = place / Path(name).name
        if os.path.isfile(program) and os.access(program, os.R_OK):
            own = (
                folder / name
                for folder in folders
                if os.path.isfile(folder / name) and not (folder / name).is_symlink()
            )
            is_outside = not (exports[0].checkouts.locate(program) or program.is_relative_to(exports_folder()))
            found |= {program} if is_outside and _body(program) in map(_body, own) else set()
    return sorted(found)


def absolute_paths(texts: Iterable[str]) -> Iterator[Path]:
    """What may be paths in commands, arguments and variables."""
    for text in texts:
        for word in {text, *re.split(r"[\s:;=,&|<>()\[\]'\"]+", text)}:
            if (path := os.path.expanduser(word)).startswith("/") and "\0" not in path:
                yield Path(path)


def _differ(file: Path, exported: Path) -> bool:
    if os.path.isfile(file) and os.path.isfile(exported):
        return not filecmp.cmp(file, exported, shallow=False)
    return (os.path.isfile(file) and not file.is_symlink()) or os.path.isfile(exported)


def _sites_around(path: Path) -> Iterator[Path]:
    for folder in (path, *path.parents[:2]):
        if os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta"):
            yield from folder.glob("lib/python*/site-packages")


def _forms(name: str) -> tuple[str, str]:
    return f"{name.replace('.', '/')}.py", f"{name.replace('.', '/')}/__init__.py"


def _body(program: Path) -> bytes:
    """An installer rewrites a script's first line."""
    return re.sub(rb"\A#!.*", b"", program.read_bytes())
