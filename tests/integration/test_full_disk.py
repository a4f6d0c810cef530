"""A full disk gives one line, and leaves nothing behind."""

import json
import subprocess
from pathlib import Path

import pytest
from commands import BENCHLOOM
from fleets import command
from full_disk import room_for

from benchloom._core.errors import InputError


@pytest.fixture(autouse=True)
def _two_runs():
    metrics = {f"model{number}-eval_latency": number + 1 for number in range(60)}
    Path("t.json").write_text(json.dumps({"name": "cpu", "metrics": metrics}))
    nodes = ({"node": f"n{node}", **{f"b/x{key}": key for key in range(node * 20 + 1)}} for node in range(9))
    Path("s.jsonl").write_text("\n".join(map(json.dumps, nodes)))
    Path("new.json").write_text('{"b/x": 1}')
    command("import", "t.json")
    command("import", "s.jsonl")


@pytest.mark.parametrize(
    "arguments",
    [
        "report -o new/folder/report.html",
        "export superbench@latest --to superbench -o new/folder",
        "export torchbench-cpu@latest --to torchbench -o new/folder",
        "export --to duckdb -o new/folder/all.duckdb",
        "diagnose s.jsonl --write-baseline new/baseline.json",
        "import new.json",
        "init -o new/mine.yaml",
    ],
)
def test_a_writer_leaves_nothing(arguments):
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match=r"\A[^\n]*File too large[^\n]*\Z"), room_for(1000):
        command(*arguments.split())
    assert set(Path().rglob("*")) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_rows_that_are_sent_to_a_full_disk_give_one_line():
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run([*BENCHLOOM, "sql", "select 1", "--format=csv"], stdout=full, stderr=subprocess.PIPE)
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, b"No space left on device" in line) == (2, True)
