"""Campaigns whose one figure is a cost that the project states, and running them against `main`."""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from commands import query
from repositories import commit, git
from without_services import run_request

from benchloom._core.kinds import KINDS
from benchloom._runs.request import checked_request
from benchloom.tasks.worker.job import Job, run_job
from benchloom.tasks.worker.order import Rank
from benchloom.tasks.worker.rank import run_spooled
from benchloom.tasks.worker.spool import parse_spool

FUNCTION = """import importlib, subprocess, sys
import benchloom
{}
def f(trial):
    yield benchloom.Metric("cost", {}, better="lower")
"""


class Gate(NamedTuple):
    costs: list[float | str]  # Of `main` and then of the working tree. A trial that failed has its error here.
    files: list[dict[str, Any]]
    comparison: Any
    folder: Path


def python(cost, imports=""):
    step = {"kind": "python", "function": "bench.py:f"}
    return {"bench.py": FUNCTION.format(imports, cost), "pr.yaml": json.dumps({"steps": {"s": step}})}


def program(line, *files):
    figure = {"pattern": r"(\d+)", "better": "lower"}
    step = {"kind": "command", "run": ["sh", "-c", line], "files": files, "metrics": {"cost": figure}}
    return {"pr.yaml": json.dumps({"steps": {"s": step}})}


def project(files, folder="repo"):
    (folder := Path(folder).absolute()).mkdir()
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, files)
    return folder


def _request(repo, settings, env):
    settings = ["repeats=1", f"env={json.dumps(env or {})}", *settings]
    options = [], None, repo.parent / "results", None, None
    return checked_request(str(repo / "pr.yaml"), settings, *options, revisions=["main", "working-tree"])


def costs(repo, *settings, env=None):
    """What `gate` gives as costs, from the two ranks alone. Storing and judging a run takes much longer."""
    found = []
    for case in _request(repo, settings, env).plan.steps[0].cases:
        with tempfile.TemporaryDirectory() as scratch:
            config = case.config.model_copy(update={"gpus": 0, "ranks": 1, "threads": 1}).for_rank()
            order = Rank(case.kind, config, 0, scratch, code=KINDS.code(case.kind), guard=case.guard)
            job = Job.of("rank", partial(run_spooled, order), variables=order.environment(), files=order.files)
            run_job(job, os.environ, None, subprocess.DEVNULL)
            said = dict(parse_spool(order.files.spool.read_bytes()))
        found.append(said["end"]["error"] or said.get("strayed", {}).get("error") or said["metrics"]["value"])
    return found


def gate(repo, *settings, env=None, nodes=({},)):
    run = run_request(_request(repo, settings, env), nodes)
    sides = query(
        repo.parent / "results",
        f"""select error, value, details -> 'revision_files'
        from trials left join (from metrics where metric = 'cost') using (trial_id)
        where trials.run_id = '{run.id}' order by params ->> 'revision', trials.repeat""",
    )
    files = [json.loads(side[2] or "null") for side in sides]
    return Gate([error or cost for error, cost, _ in sides], files, run.comparisons.of_cases, run.folder)
