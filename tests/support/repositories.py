"""Real git repositories, with a benchmark whose time is whatever its library says."""

import os
import subprocess
from pathlib import Path

BENCHMARK = """
import random

import benchloom
import mylib


def train(trial, **_):
    luck = random.Random(f"{trial.repeat} {mylib.SECONDS}").gauss(1, mylib.NOISE)
    yield benchloom.Iteration(mylib.SECONDS * luck, samples=1)
"""
CAMPAIGN = "steps:\n  train: {kind: plain, function: 'bench/b.py:train'}\nexplain: false\n"
AUTHOR = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def git(folder, *arguments):
    env = os.environ | AUTHOR | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.check_output(["git", "-C", folder, *arguments], env=env, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


def commit(folder, files, subject="Change it"):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def library(seconds, noise=0.001):
    return {"mylib/__init__.py": f"SECONDS, NOISE = {seconds}, {noise}\n"}


def repository(folder, files=None):
    (folder := Path(folder).absolute()).mkdir()
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, {"bench/b.py": BENCHMARK, "pr.yaml": CAMPAIGN} | library(1) | (files or {}), "Start")
    return folder


def snapshot(folder):
    """Every file of a checkout, git's own included."""
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}
