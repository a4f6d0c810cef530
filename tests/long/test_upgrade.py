"""What a released commit stored reads the same, compares with a new run, and resumes."""

import json
import os
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from commands import ROOT, benchloom, query, user_step, write_campaign

RELEASES = {"0.1.0": "f0f1fe1", "0.2.0": "ecda73c"}
DUMP = """
import benchloom, json, sys
from benchloom._store.views import describe_views
connection = benchloom.connect()
columns = json.loads(sys.argv[1]) or {view: connection.table(view).columns for view, _ in describe_views()}
rows = {view: connection.table(view).select(*(f'"{n}"' for n in names)).fetchall() for view, names in columns.items()}
# DuckDB's threads add in no fixed order, which can change the last bits of a sum.
shown = lambda row: repr([f"{cell:.9g}" if isinstance(cell, float) else cell for cell in row])
print(json.dumps([columns, {view: sorted(map(shown, each)) for view, each in rows.items()}]))
"""


@pytest.mark.parametrize(("version", "commit"), RELEASES.items())
def test_an_interrupted_run_and_its_packs(served, tmp_path, llama, t5, chats, news, version, commit):
    if subprocess.run(["git", "-C", ROOT, "archive", "--prefix=old/", "-o", tmp_path / "old.tar", commit]).returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "-xf", "old.tar"], check=True)
    # Without metadata of its own, the old code would store the installed version as its own.
    (info := tmp_path / f"old/src/benchloom-{version}.dist-info").mkdir()
    requires = "".join(f"Requires-Dist: {each}\n" for each in metadata.requires("benchloom"))
    (info / "METADATA").write_text(f"Name: benchloom\nVersion: {version}\n{requires}")
    groups = tomllib.loads((tmp_path / "old/pyproject.toml").read_text())["project"].get("entry-points", {})
    entries = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in each.items()) for group, each in groups.items())
    (info / "entry_points.txt").write_text("".join(entries))
    old = served.env | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "old/src"), os.environ["PYTHONPATH"]])}
    steps = {
        "packs": {"kind": "pack", "data": str(chats), "tokenizer": llama, "max_length": 128},
        "gemm": {"kind": "gemm", "sizes": [8], "placement": "each-node"},
        "decode": {"kind": "seq2seq", "model": t5, "data": news, "task": "summarization", "detokenizers": 0},
        "mine": user_step(
            "flaky", "python", args={"failures": 1, "counter": str(tmp_path / "tries")}, files=[news + ".source"]
        ),
        "train": {"kind": "train", "model": llama, "data": {"step": "packs"}, "needs": "mine", "iterations": 2},
    }
    first = benchloom("run", write_campaign(tmp_path, steps), env=old)
    assert "2 of 5 trials did not pass" in first.stderr
    assert query("results", "select benchloom_version from runs") == [(version,)]

    def views(env, columns=None):
        command = [sys.executable, "-c", DUMP, json.dumps(columns)]
        return json.loads(subprocess.check_output(command, env=os.environ | env))

    released, before = views(old)
    assert before["seq2seq_summary"]
    assert views({}, released) == [released, before]  # A view may have gained columns since.

    resumed = benchloom("run", "--resume", "latest", env=served.env)
    assert resumed.returncode == 0, resumed.stderr
    assert query("results", "select step from trials where attempt = 1 order by step") == [("mine",), ("train",)]
    again = benchloom("run", "campaign.yaml", "--compare-to", "campaign@latest", "--format=markdown", env=served.env)
    assert again.returncode == 0, again.stdout + again.stderr
    assert "| decode |" in again.stdout.partition("ratio")[2]
    assert "incomparable" not in again.stdout
