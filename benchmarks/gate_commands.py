"""A scratch repository, and the commands of Benchloom and of asv that compare its commits."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from statistics import median

import benchloom

BENCHLOOM = Path(sys.executable).with_name("benchloom")
# asv builds an environment for the project. It gets its packages from this one, so both tools time the same code.
INSTALL = """
import shutil, site, sys
from pathlib import Path

folder = Path(site.getsitepackages()[0])
shutil.rmtree(folder / "checkout", ignore_errors=True)
shutil.copytree(sys.argv[1], folder / "checkout", symlinks=True, ignore=shutil.ignore_patterns(".git"))
(folder / "shared.pth").write_text(f"checkout\\n{sys.argv[2]}\\n")
"""


class Repository:
    def __init__(self, folder):
        self.folder = folder

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def git(self, *arguments):
        author = "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"
        return subprocess.check_output(["git", *author, *arguments], cwd=self.folder, text=True).strip()

    def commit_all(self, message):
        self.git("add", "--all")
        self.git("commit", "--quiet", f"--message={message}")
        return self.git("rev-parse", "HEAD")

    def configure_asv(self, suite, source="."):
        """asv will install a commit by copying its folder `source`, and keep its own files beside the repository."""
        asv = {"version": 1, "project": "mylib", "repo": ".", "branches": ["HEAD"], "environment_type": "virtualenv"}
        asv |= {"benchmark_dir": suite, "env_dir": "../asv/env", "results_dir": "../asv/results"}
        install = f"python {{conf_dir}}/../install.py {{build_dir}}/{source} {sysconfig.get_path('purelib')}"
        asv |= {"build_command": [], "install_command": [install], "uninstall_command": []}
        self.write({"asv.conf.json": json.dumps(asv), "../install.py": INSTALL})


class Commands:
    """Each command has a results folder of its own. Only the cache of exports is shared, as it is for a user."""

    def __init__(self, repository, asv):
        self.folder, self._asv, self._count = repository.folder, asv, 0

    def benchloom(self, *arguments, **env):
        """The ended process, its seconds, and a connection to its results."""
        self._count += 1
        results, cache = self.folder.with_name(f"results-{self._count}"), str(self.folder.with_name("cache"))
        ran, seconds = self._timed(BENCHLOOM, *arguments, f"--results={results}", BENCHLOOM_CACHE=cache, **env)
        assert ran.returncode in (0, 1), ran.stderr
        return ran, seconds, benchloom.connect(results)

    def asv(self, *arguments, **env):
        """The ended process and its seconds."""
        return self._timed(self._asv, *arguments, PYTHONPATH="", **env)

    def prepare_asv(self, commit):
        """Build asv's environment, so that no comparison pays for that."""
        self.asv("machine", "--yes")
        ran, _ = self.asv("run", "--bench=just-discover", f"{commit}^!")
        assert ran.returncode == 0, ran.stdout + ran.stderr

    def _timed(self, *command, **env):
        start = time.monotonic()
        ran = subprocess.run(command, cwd=self.folder, env=os.environ | env, capture_output=True, text=True)
        return ran, time.monotonic() - start


def spread(values, form):
    values = [value for value in values if value is not None]
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})" if values else ""
