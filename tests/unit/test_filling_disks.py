"""A disk that fills under a trial is named, with the remedy. The disks are real, in a mount namespace of the test's."""

import json
import subprocess
from pathlib import Path

import pytest
from commands import BENCHLOOM, query

FILLING = """
import os, pathlib, benchloom

def fills(trial, place, tidy=False):
    yield benchloom.Iteration(0.1)
    try:
        pathlib.Path(place, "large").write_bytes(bytes(2**24))
    finally:
        if tidy:
            os.remove(f"{place}/large")

def is_crowded_out(trial, place):
    os.system(f"cat /dev/zero > {place}/large")
    yield from (benchloom.Iteration(0.1) for _ in range(1000))
"""


def trial_with_small_disk(variable, function, **args):
    """`small` is the disk, and the variable points there. The results are copied out before the disk goes."""
    Path("small").mkdir()
    Path("filling.py").write_text(FILLING)
    mount = "mount -t tmpfs -o size=4m tmpfs small"
    if subprocess.run(["sh", "-c", f"unshare -rm {mount}"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = f'{mount}; {variable}="$PWD/small" "$@"; code=$?; mkdir -p results; cp -r small/runs results; exit $code'
    settings = [f"function=filling.py:{function}", f"args={json.dumps({'place': str(Path.cwd() / 'small')} | args)}"]
    command = [*BENCHLOOM, "trial", "python", *(word for each in settings for word in ("--set", each))]
    return subprocess.run(["unshare", "-rm", "sh", "-c", script, "-", *command], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("variable", "function", "args", "headline"),
    [
        ("TMPDIR", "is_crowded_out", {}, r"The scratch disk of \S+ is full, at \S+/small\S*\. Free some space"),
        ("BENCHLOOM_CACHE", "fills", {}, r"The cache disk of \S+ is full, at \S+/small\S*\. .* set BENCHLOOM_CACHE"),
        ("TMPDIR", "fills", {"tidy": True}, "A disk had no room for what the trial wrote: .* Free some space"),
    ],
)
def test_a_nodes_full_disk_fails_the_trial_and_is_named(variable, function, args, headline):
    done = trial_with_small_disk(variable, function, **args)
    assert done.returncode == 1, done.stderr
    assert query("results", f"select status, regexp_matches(error, '^{headline}') from trials") == [("failed", True)]


def test_a_full_results_disk_stops_the_run_and_leaves_it_readable():
    done = trial_with_small_disk("BENCHLOOM_RESULTS", "is_crowded_out")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert "Cannot write results to" in done.stderr
    assert "No space left on device" in done.stderr.partition("error: ")[2]
    assert query("results", "select status from runs") == [("crashed",)]
