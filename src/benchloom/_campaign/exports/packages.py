"""The names under which a revision's Python code is imported, however it is laid out and installed."""

import configparser
import re
import sys
import sysconfig
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path

from benchloom._campaign.exports.export import Export

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_USUAL_ROOTS = (".", "src", "lib", "python")
_NOT_INSTALLED = re.compile(r"tests?|testing|testdata|fixtures|docs?|examples?|stubs|_?vendor(ed)?|third_?party|\..+")
_NEVER = {*sys.stdlib_module_names, "setup", "conftest", "sitecustomize", "usercustomize", "__main__"}
_PACKAGE_DIR = re.compile(r"package[-_]dir\W(.*?)(?:\}|\n\n|\n\[|$)", re.DOTALL)
_PAIR = re.compile(r"""([\w.]+)["']?[ \t]*[:=][ \t]*["']?([\w./-]+)""")
_SCRIPT = re.compile(r"""([\w-]+)["']?\s*=\s*["']?[\w.]+:\w""")


class Packages:
    """Folders are relative to the export."""

    def __init__(self, export: Export) -> None:
        self._folder = export.folder
        self._files = [Path(name) for name in export.files if name not in export.placeholders]

    @cached_property
    def roots(self) -> list[Path]:
        """The usual import folders of the repository, and of each project in it."""
        projects = {Path(), *(file.parent for file in self._project_files)}
        roots = {project / each for project in projects for each in _USUAL_ROOTS}
        found = (root for root in roots if (self._folder / root).is_dir() and root not in self._regular - {Path()})
        return sorted(found, key=_depth)

    @cached_property
    def declared(self) -> set[str]:
        """The names of the repository's distributions."""
        return {name for file in self._project_files for name in _declared_in(self._folder / file)}

    @cached_property
    def homes(self) -> dict[str, Path]:
        """The folder that holds each package or module, by every name that it may be installed under."""
        found: dict[str, Path] = {}
        for path in sorted(self._outermost, key=lambda path: (path.parent not in self.roots, _depth(path))):
            for name in self._names(path):
                if name.partition(".")[0] not in _NEVER and self._is_the_projects(name, path):
                    found.setdefault(name, path.parent)
        return found

    @cached_property
    def renamed(self) -> dict[str, Path]:
        """The folder of each package that setuptools' `package_dir` gives another name."""
        found: dict[str, Path] = {}
        for file in self._project_files:
            for table in _PACKAGE_DIR.findall((self._folder / file).read_text(errors="replace")):
                found |= {name: file.parent / folder for name, folder in _PAIR.findall(table)}
        return {name: folder for name, folder in found.items() if folder in self._regular and folder.name != name}

    @cached_property
    def namespaces(self) -> dict[str, list[Path]]:
        found: dict[str, set[Path]] = defaultdict(set)
        for name, folder in self.homes.items():
            while name := name.rpartition(".")[0]:
                found[name].add(folder)
                folder = folder.parent
        return {name: sorted(folders) for name, folders in found.items()}

    @cached_property
    def _project_files(self) -> list[Path]:
        files = (file for file in self._files if file.name in _PROJECT_FILES and (self._folder / file).is_file())
        return [file for file in files if self._may_be_installed(file.parent)]

    @cached_property
    def _regular(self) -> set[Path]:
        return {file.parent for file in self._files if file.name == "__init__.py"}

    @cached_property
    def _outermost(self) -> set[Path]:
        """The packages and modules that are in no package, without their suffixes."""
        modules = (
            f.with_name(f.name.partition(".")[0])
            for f in self._files
            if f.suffix in (".py", ".so") and f.name[0] != "."
        )
        packages = self._regular - {Path(), *(path for path in self._regular if path.name == "src")}
        found = {
            path for path in (*modules, *packages) if path.name != "__init__" and packages.isdisjoint(path.parents)
        }
        return {path for path in found if self._may_be_installed(path.parent)}

    def _names(self, path: Path) -> Iterator[str]:
        """Any folder above it may be a namespace package."""
        for start in reversed(range(len(path.parts))):
            if not path.parts[start].isidentifier():
                return
            yield ".".join(path.parts[start:])

    def _is_the_projects(self, name: str, path: Path) -> bool:
        """A script or a folder may only share its name with another project's package, as `datasets` often does."""
        if "." in name:
            return not self._is_another_projects(name)
        if normalized(name) in self.declared or name in self._installed_names:
            return True
        if path.parent.name == "src":  # If that is a package, `import datasets` may not mean its src.datasets.
            return path.parent not in self._regular or not _is_from_an_index(name)
        if path.parent in self.roots and not self.declared:
            return True
        if path.parent not in self.roots and path not in self._regular:
            return False
        return not _is_from_an_index(name)

    def _is_another_projects(self, name: str) -> bool:
        """Whether a dotted name is that of a module in another project's package, as with benchmarks/numpy/fft.py."""
        package, module = name.partition(".")[0], Path(sysconfig.get_path("purelib"), *name.split("."))
        if package in self._installed_names or not (module.is_dir() or module.with_suffix(".py").is_file()):
            return False
        is_regular = Path(sysconfig.get_path("purelib"), package, "__init__.py").is_file()
        return is_regular and _is_from_an_index(package)

    def _may_be_installed(self, folder: Path) -> bool:
        """Tests, examples and vendored code are not, unless they are a project that was installed from a folder."""
        return not any(map(_NOT_INSTALLED.fullmatch, folder.parts)) or any(map(folder.is_relative_to, self._vendored))

    @cached_property
    def _vendored(self) -> set[Path]:
        files = (
            file
            for file in self._files
            if file.name in _PROJECT_FILES and any(map(_NOT_INSTALLED.fullmatch, file.parts[:-1]))
        )
        return {
            file.parent
            for file in files
            if any(
                "file://" in (each.read_text("direct_url.json") or "")
                for each in installed(_declared_in(self._folder / file))
            )
        }

    @cached_property
    def _installed_names(self) -> set[str]:
        return {name for each in installed(self.declared) for name in top_level(each)}


def commands_of(export: Export) -> set[str]:
    """The names of the console scripts that the revision's projects declare."""
    files = (export.folder / name for name in export.files if Path(name).name in _PROJECT_FILES)
    return {name for file in files if file.is_file() for name in _SCRIPT.findall(file.read_text(errors="replace"))}


def installed(declared: Iterable[str], sites: Iterable[Path] = ()) -> list[metadata.Distribution]:
    """The distributions of these names, in this environment and in the other `sites`."""
    path = [*sys.path, *map(str, sites)]
    return [each for name in sorted(declared) for each in metadata.distributions(name=name, path=path)]


def top_level(distribution: metadata.Distribution) -> set[str]:
    """Its modules and packages, but not its namespaces, which it shares with others."""
    files = [file for file in distribution.files or () if file.suffix in (".py", ".so")]
    found = {file.parts[0].partition(".")[0] for file in files if file.parts[1:] in ((), ("__init__.py",))}
    return {name for name in found if name.isidentifier() and not name.startswith("__")} - _NEVER


def is_required(distribution: metadata.Distribution) -> bool:
    """Whether another installed distribution needs it."""
    lines = (
        line for each in metadata.distributions() if each.name != distribution.name for line in each.requires or ()
    )
    return any(normalized(re.split(r"[^\w.-]", line)[0]) == normalized(distribution.name) for line in lines)


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _declared_in(file: Path) -> set[str]:
    """The name that a project's file gives it. A file that cannot be read gives none."""
    with suppress(OSError, ValueError, AttributeError, TypeError, configparser.Error):
        text = file.read_text()
        if file.suffix == ".toml":
            tables = tomllib.loads(text)
            names = [(tables.get("project") or tables.get("tool", {}).get("poetry", {})).get("name")]
        elif file.suffix == ".cfg":
            (parser := configparser.RawConfigParser()).read_string(text)
            names = [parser.get("metadata", "name", fallback=None)]
        else:
            names = re.findall(r"""\b(?:name|NAME)\s*=\s*["']([\w-]+)["']""", text)
        return {normalized(name) for name in names if name}
    return set()


def _is_from_an_index(package: str) -> bool:
    return not all(each.read_text("direct_url.json") for each in _providers(package))


def _providers(name: str) -> list[metadata.Distribution]:
    """The installed distributions that have this package. Asking all of them is slow, and seldom needed."""
    if (found := installed([name])) or not Path(sysconfig.get_path("purelib"), name).is_dir():
        return found
    return installed(metadata.packages_distributions().get(name, ()))


def _depth(path: Path) -> tuple[int, Path]:
    return len(path.parts), path
