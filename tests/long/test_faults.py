"""Killing any part of a run on a cluster, at a seeded moment."""

import os
import subprocess
import sys

from commands import ROOT


def test_nothing_is_lost_or_doubled_whatever_is_killed(served):
    script = ROOT / "benchmarks" / "faults.py"
    result = subprocess.run(
        [sys.executable, script, "--moments", "4"], env=os.environ | served.env, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["4 of 4 runs were whole."]), result
