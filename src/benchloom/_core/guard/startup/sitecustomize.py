"""Leads a Python process's imports of the project to the export of its revision.

Every interpreter that a trial starts runs this file, also an older one that has no Benchloom. So it stands alone, and
imports next to nothing. It acts only while a module is being imported, and so cannot slow the measured code.
"""

from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

SETTINGS = "BENCHLOOM_GUARD"  # The variable that names the file with a `Redirect`'s arguments.
FOLDER = os.path.dirname(__file__)
_INSTALLED = ("/site-packages/", "/dist-packages/")


class Redirect:
    """An import finder that asks the others, and corrects their answer. `Guard` explains its settings."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._export = os.path.realpath(settings["export"])
        self._checkouts = sorted(settings["checkouts"], key=len, reverse=True)  # One may lie inside another.
        self._foreign = tuple(
            f"{os.path.realpath(each)}/" for each in (*settings["foreign"], os.path.dirname(os.__file__))
        )
        self._real_folders: dict[str, str] = {}
        self._asking: set[str] = set()

    def install(self) -> None:
        """Come before the other finders, and forget the project's modules that were already imported."""
        sys.meta_path.insert(0, self)
        packages = self._settings["packages"].keys() - self._settings["exempt"]
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] in self._settings["exempt"] or name in self._asking:
            return None
        spec = self._usual(name, path, target)
        if spec and spec.has_location and spec.origin:
            spec = self._corrected(spec, self._real(spec.origin))
        elif spec and spec.loader is None and spec.submodule_search_locations is not None:
            self._put_export_first(spec)
        elif not spec:
            spec = self._only_in_export(name, path)
        if spec and self._settings["compiles"] and self._settings["packages"].get(name) is not None:
            self._check_is_built(name)
        return spec

    def counterpart(self, path: str) -> str | None:
        """The export's place for a real path in a checkout, or in another revision's export."""
        folder = f"{path}/"
        if folder.startswith(f"{self._export}/"):
            return None
        if folder.startswith(exports := f"{self._settings['exports']}/"):
            return os.path.join(self._export, *path[len(exports) :].split("/")[3:])
        for checkout in self._checkouts:
            if folder.startswith(f"{checkout}/"):
                inside = folder[len(checkout) :]
                is_foreign = any(each.startswith(checkout) and folder.startswith(each) for each in self._foreign)
                return None if is_foreign or any(each in inside for each in _INSTALLED) else self._export + inside[:-1]
        return None

    def _usual(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        self._asking.add(name)  # Another finder may ask all the others too.
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(name)

    def _corrected(self, spec: ModuleSpec, file: str) -> ModuleSpec:
        if file.startswith(f"{self._export}/"):
            return spec
        name, folders = spec.name, []
        if counterpart := self.counterpart(file):
            folders.append(os.path.dirname(os.path.dirname(counterpart) if _is_package(file) else counterpart))
        elif self._is_installed_copy(name, file):
            folder = self._settings["renamed"].get(name)
            counterpart = folder and os.path.join(self._export, folder, "__init__.py")
        else:
            return spec
        if found := PathFinder.find_spec(name, [*folders, *self._home(name)]):
            return found
        if counterpart and os.path.isfile(counterpart):  # Installed under another name than that of its folder.
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, counterpart) or spec
        if file.endswith(".so"):
            self._refuse(file)
        raise ModuleNotFoundError(f"No module named {name!r} in revision {self._settings['revision']}", name=name)

    def _is_installed_copy(self, name: str, file: str) -> bool:
        packages = self._settings["packages"]
        if name not in packages:
            return file.endswith(".so") and name.partition(".")[0] in packages
        folder = os.path.dirname(os.path.dirname(file) if _is_package(file) else file)
        return folder not in self._settings["beside"]

    def _home(self, name: str) -> list[str]:
        folder = self._settings["packages"].get(name)
        return [] if folder is None else [os.path.normpath(os.path.join(self._export, folder))]

    def _put_export_first(self, namespace: ModuleSpec) -> None:
        portions = list(namespace.submodule_search_locations or ())
        moved = [self.counterpart(os.path.realpath(portion)) or portion for portion in portions]
        own = [os.path.join(self._export, folder) for folder in self._settings["namespaces"].get(namespace.name, ())]
        if own or moved != portions:
            namespace.submodule_search_locations = list(dict.fromkeys(own + moved))

    def _only_in_export(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """A module that is not installed, or that the checkout no longer has."""
        searched = (os.path.realpath(each) for each in (sys.path if path is None else path) if isinstance(each, str))
        folders = list(filter(None, map(self.counterpart, searched)))
        if path is None:
            folders += [os.path.normpath(os.path.join(self._export, root)) for root in self._settings["roots"]]
        return PathFinder.find_spec(name, folders) if folders else None

    def _check_is_built(self, name: str) -> None:
        """Without the extensions that an installed copy has, the package could quietly take a fallback."""
        sites = (each for each in sys.path if isinstance(each, str) and f"{each}/".endswith(_INSTALLED))
        installed = [file for site in sites for file in _extensions(os.path.join(site, *name.split(".")))]
        if installed and not _extensions(os.path.join(*self._home(name), name.rpartition(".")[2])):
            self._refuse(installed[0])

    def _refuse(self, extension: str) -> None:
        """Tell the rank too, because the program may catch the error."""
        with open(self._settings["refusals"], "ab") as refusals:
            refusals.write(os.fsencode(extension) + b"\0")
        raise ImportError(f"{extension} was not built from revision {self._settings['revision']}")

    def _real(self, file: str) -> str:
        if os.path.islink(file):
            return os.path.realpath(file)
        folder, name = os.path.split(os.path.abspath(file))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)


def _is_package(file: str) -> bool:
    return os.path.basename(file).startswith("__init__.")


def _extensions(package: str) -> list[str]:
    return [
        os.path.join(folder, file) for folder, _, files in os.walk(package) for file in files if file.endswith(".so")
    ]


def _start() -> None:
    """Guard this interpreter, and then run the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    if os.path.isfile(file := os.environ.get(SETTINGS, "")):
        with open(file, "rb") as settings:
            Redirect(marshal.load(settings)).install()
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
