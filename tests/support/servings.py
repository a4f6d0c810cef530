"""Stores serving trials, real or made up. It skips a run's summaries and report, which take seconds."""

import json
import os
import tempfile
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source
from benchloom._core.rows import Request
from benchloom._runs.run import Run
from benchloom._runs.trial import TrialRecorder
from benchloom._store.definitions import views_in
from benchloom._store.views import open_runs
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.probe import Probe
from benchloom.tasks.kinds.serving.reply import Reply
from benchloom.tasks.kinds.serving.run import prompts_of
from benchloom.tasks.worker.rank import Rank, run_rank


def planned(**keys):
    step = {"kind": "serving", "model": "m", **keys}
    return make_plan(Source("test", Path.cwd(), {"name": "n", "steps": {"s": step}}))


def prompts_for(**keys):
    return prompts_of(SimpleNamespace(rank=0, world_size=1, repeat=0), planned(**keys).trials[0].case.config)


def answered(due, ttft=0.1, tpot=0.01, tokens=11, stage=1, rate=None):
    chunks = [due + ttft + tpot * n for n in range(tokens)]
    return Request(stage, rate, due, due, chunks, chunks[0], chunks[-1], 20, tokens, 1)


def stored(*trials):
    """Each trial has its `requests`, and perhaps `metrics`, `server_metrics` and columns of its own row."""
    run = Run(Path("results").absolute(), planned())
    run.set_status("ok")
    for number, given in enumerate(trials):
        key = {"trial_id": given.get("trial_id", f"{number:016x}"), "rank": 0, "series": ""}
        trial = {
            "step": "s",
            "kind": "serving",
            "params": {},
            "repeat": 0,
            "attempt": 0,
            "status": "ok",
            "flags": [],
        } | given
        trial |= {
            "case_id": f"{trial['step']}{trial['params']}",
            "traits": Serving.traits(),
            "config": trial["params"] | given.get("config", {}),
        }
        requests = [asdict(row) | {"warmup": not row.stage} for row in trial.pop("requests")]
        others = {table: trial.pop(table, []) for table in ("metrics", "server_metrics")}
        for table, values in {"requests": requests, **others, "trials": [trial]}.items():
            run.write(table, key["trial_id"], [key | row for row in values])
    return run


def _add_on_time(reply, name, data, now, add=Reply.add):
    if '"planned_seconds"' in data:
        now = reply._row.due_seconds + json.loads(data)["planned_seconds"]
    add(reply, name, data, now)


def _probe_on_time(probe, run=Probe.run):
    """Give the probe the times that the paced server planned. All later requests keep the real clock.

    The probe finds a buffer by comparing a few short delays. On a busy machine it could miss one, or invent one.
    """
    with mock.patch.object(Reply, "add", _add_on_time):
        return (yield from run(probe))


class Served:
    def __init__(self, results="results", **keys):
        plan = planned(**{"gpus": 0, "ranks": 1, "threads": 1, "output_tokens": 4, **keys})
        run, [trial] = Run(Path(results).absolute(), plan), plan.trials
        run.set_status("ok")
        recorder = TrialRecorder(run, trial, trial.case.config)
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ),
            mock.patch.object(Probe, "run", _probe_on_time),
        ):
            order = Rank("serving", trial.case.config, 0, scratch)
            self.status, self.error = recorder.finish(run_rank(order, partial(recorder.add, rank=0, node="n")))
        self.folder, self.details, self.all_flags = run.folder, recorder.writer.row["details"], recorder.writer.flags
        self.flags = self.all_flags - {"client-lag", "short-load", "few-requests"}  # A busy machine may raise two.

    def rows(self, sql):
        with open_runs([self.folder], only=views_in(sql)) as connection:
            found = connection.sql(sql)
            return [SimpleNamespace(**dict(zip(found.columns, row, strict=True))) for row in found.fetchall()]

    @cached_property
    def requests(self):
        return self.rows("from requests where not warmup order by due_seconds")

    @cached_property
    def figures(self):
        assert self.status == "ok", self.error
        return self.rows("from serving_summary")[0]
