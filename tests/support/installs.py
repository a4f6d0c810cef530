"""Projects in the usual layouts, and the ways in which they are installed."""

import shutil
import sys
import venv
from pathlib import Path
from typing import NamedTuple

from commands import GUARD
from repositories import write
from setuptools.command.editable_wheel import _finder_template


class Layout(NamedTuple):
    root: str  # The folder that the package is imported from.
    module: str
    file: str  # Of that module, below the root.
    project: str = "."

    @property
    def top(self):
        return self.file.partition("/")[0]

    def files(self, cost):
        metadata = {f"{self.project}/pyproject.toml": f"[project]\nname = '{self.top.removesuffix('.py')}'\n"}
        return metadata | {f"{self.root}/{self.file}": f"def cost():\n    return {cost}\n"}


LAYOUTS = {
    "flat": Layout(".", "pkg", "pkg/__init__.py"),
    "module": Layout(".", "solo", "solo.py"),
    "src": Layout("src", "pkg", "pkg/__init__.py"),
    "python": Layout("python", "pkg", "pkg/__init__.py"),
    "lib-module": Layout("lib", "solo", "solo.py"),
    "unusual": Layout("code/py3", "pkg", "pkg/__init__.py"),
    "monorepo": Layout("libs/core/src", "pkg", "pkg/__init__.py", "libs/core"),
    "namespace": Layout("src", "acme.core", "acme/core/__init__.py"),
    "deep-namespace": Layout("backend", "acme.core", "acme/core.py"),
    "dependency": Layout("src", "packaging", "packaging/__init__.py"),
    "deep-dependency": Layout("lib", "yaml", "yaml/__init__.py"),
}
WAYS = ("path", "hook", "plain", "link")


def environment(folder):
    """Make a virtual environment. Return its Python and its site-packages."""
    venv.create(folder := Path(folder).absolute(), symlinks=True)
    return folder / "bin/python", folder / f"lib/python3.{sys.version_info.minor}/site-packages"


def seen_by_ranks(site):
    """The variables under which a rank has this site-packages too."""
    start = f"import runpy, site\nrunpy.run_path({str(GUARD)!r})\nsite.addsitedir({str(site)!r})\n"
    write(site.parent / "start", {"sitecustomize.py": start})
    return {"PYTHONPATH": f"{site.parent / 'start'}:{site}"}


def install(way, layout, checkout, site):
    """Leave in `site` what pip leaves. `hook` is setuptools' own editable finder."""
    source = checkout / layout.root / layout.top
    if way == "path":
        write(site, {"project.pth": f"{source.parent}\n"})
    elif way == "hook":
        namespaces = {layout.top: [str(source)]} if "." in layout.module else {}
        finder = _finder_template("project.finder", {source.stem: str(source.with_suffix(""))}, namespaces)
        write(site, {"project_finder.py": finder, "project.pth": "import project_finder; project_finder.install()\n"})
    elif way == "link":
        (site / layout.top).symlink_to(source)
    else:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, site / layout.top)
