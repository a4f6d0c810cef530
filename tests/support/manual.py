"""Follows a page of the manual as a reader would: saves its files and runs its commands, in the page's order.

A block whose first line is a comment with a file's name is that file. A block of `sh` is run, and must exit with 0,
unless it ends with a comment like `# exits with 1`. A block of `text` is what the commands before it printed.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from commands import ROOT
from repositories import AUTHOR

WALKTHROUGHS = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/recipes/*.md"))]


class Output(NamedTuple):
    shown: str  # By the page.
    printed: str  # By the page's commands, when they ran here.

    def lacks(self, *phrases):
        """The phrases that are not in both, however their lines were wrapped."""
        return [phrase for phrase in phrases if not all(phrase in " ".join(text.split()) for text in self)]


def follow(name, env, shrink=None):
    """Runs in the current folder. `shrink` replaces texts of the page, each of which must be there."""
    [page] = [path.read_text() for path in WALKTHROUGHS if path.stem == name]
    shown = "".join(re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    for old, new in (shrink or {}).items():
        assert old in page, old
        page = page.replace(old, new)
    printed = ""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "sh":
            printed += _run(code, env)
        elif file := re.match(r"# (\S+\.\w+)\n", code):
            Path(file[1]).parent.mkdir(exist_ok=True)
            Path(file[1]).write_text(code)
    return Output(shown, printed)


def _run(commands, env):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | AUTHOR | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull} | env
    shell = ["bash", "-e", "-o", "pipefail", "-c", commands]
    ran = subprocess.run(shell, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)
    print(ran.stdout)  # pytest shows it if the test fails.
    stated = re.search(r"# exits with (\d)\n$", commands)
    assert ran.returncode == (int(stated[1]) if stated else 0), commands
    return ran.stdout
