"""Where a user's benchmark imports from. That depends on the file's own project, and never on the current folder."""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchloom._core.bundle import listing

EXPORT_MARK = ".benchloom-revision"
_PROJECT_MARKS = (".git", EXPORT_MARK, "pyproject.toml", "setup.py", "setup.cfg")
_MODULES = (".py", ".so")


def import_roots(file: Path) -> list[Path]:
    """The folders that `file` imports from, in order.

    They are its own folder, its project's root and `src`, and the folder above its own or above its package if it
    imports from there.
    """
    folder = Path(os.path.normpath(file.parent))
    project = project_root(folder)
    roots = [folder, project, project / "src"] if project else [folder]
    if folder != project and not os.path.isfile(folder.parent / "__init__.py"):
        names = set(_imported(file)) - sys.stdlib_module_names
        roots += [folder.parent] if any(any(_modules(folder.parent, name)) for name in names) else []
    if os.path.isfile(folder / "__init__.py") and (package := _outermost_package(folder)).name in _imported(file):
        roots.append(package.parent)
    return [root for root in dict.fromkeys(roots) if os.path.isdir(root)]


def project_root(path: Path) -> Path | None:
    return next(filter(_is_project, (path, *path.parents)), None)


def with_imports(files: Sequence[Path], roots: Sequence[Path]) -> dict[Path, Path]:
    """The files and all that they import from `roots`, each with the root under which it was found.

    An imported package brings all its modules. Other files are left out, so editing them does not prevent a resume.
    """
    found, names = {file: file.parent for file in files}, {"benchloom"}  # Benchloom ships itself.
    unread = [file for file in files if file.suffix == ".py"]
    while unread:
        for name in set(_imported(unread.pop())) - names:
            names.add(name)
            new = {path: root for root in roots for path in _modules(root, name) if path not in found}
            found |= new
            unread += [path for path in new if path.suffix == ".py"]
    return found


def _outermost_package(folder: Path) -> Path:
    return _outermost_package(folder.parent) if os.path.isfile(folder.parent / "__init__.py") else folder


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _PROJECT_MARKS)


def _imported(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return  # If it is ever imported, the trial says what is wrong with it.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.ImportFrom) and os.path.isfile(file.parent / "__init__.py"):
            yield _outermost_package(file.parent).name


def _modules(root: Path, name: str) -> Iterator[Path]:
    """The files that `import name` can load from `root`.

    A project's folder, such as a clone of transformers, is skipped: it only shares its name with the installed package.
    """
    yield from (path for path in root.glob(f"{name}.*") if path.suffix in _MODULES and path.is_file())
    if os.path.isdir(package := root / name) and (os.path.isfile(package / "__init__.py") or not _is_project(package)):
        yield from (package / each for each in listing(package, "tree") if each.endswith(_MODULES))
