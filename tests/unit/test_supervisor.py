"""A supervisor ends its whole tree, however its owner or the tree's own processes behave."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import alive, eventually
from hypothesis import given, settings
from hypothesis import strategies as st

from benchloom._core.supervisor import Supervisor

# Each starts what follows it in another way of getting out of a parent's reach.
ESCAPES = {
    "background": "{} &",
    "session": "setsid {} &",
    "orphan": "({} &)",
    "bare": "env -i {} &",
    "stubborn": "(trap '' TERM HUP; {}) &",
}


def supervisor(**options):
    return Supervisor(env=os.environ, stdout=None, stderr=None, **options)


def noted(name="pid"):
    return psutil.Process(int(eventually(lambda: Path(name).exists() and Path(name).read_text())))


@settings(max_examples=8)
@given(st.lists(st.sampled_from(list(ESCAPES)), min_size=1, max_size=4), st.booleans())
def test_no_descendant_outlives_the_block(tmp_path_factory, escapes, waits):
    folder = tmp_path_factory.mktemp("tree")
    for depth, escape in enumerate(escapes):
        (folder / str(depth)).write_text(ESCAPES[escape].format(f"/bin/sh {depth + 1}") + "\nsleep 99" * waits)
    (folder / str(len(escapes))).write_text("echo $$ > pid; exec /bin/sleep 99")
    with supervisor(cwd=folder, grace_seconds=0.05) as tree:
        tree.start(["sh", "0"])
        processes = [noted(folder / "pid"), *psutil.Process(tree.own_pid).children(recursive=True)]
    assert alive(processes) == []


def test_a_server_gets_to_clean_up_before_it_is_killed():
    """The shell writes the file itself, as a program that it started would get SIGTERM too."""
    with supervisor(grace_seconds=120) as tree:
        tree.start(["sh", "-c", "trap ': > cleaned; exit' TERM; echo $$ > pid; while :; do sleep 0.05; done"])
        noted()
    assert (Path("cleaned").exists(), tree.wait().signal) == (True, "SIGTERM")


def test_a_command_can_run_again_beside_the_daemon_that_it_left():
    with supervisor() as tree:
        tree.start(["sh", "-c", "setsid sh -c 'echo $$ > pid; exec sleep 99' & until [ -s pid ]; do :; done; kill 0"])
        assert str(tree.wait()) == "was killed by SIGTERM"
        tree.start(["sh", "-c", "kill -0 $(cat pid) && exit 7"])
        assert str(tree.wait()) == "exited with 7"


def test_a_command_gets_the_usual_signals_and_no_stray_descriptor():
    with supervisor() as tree:
        tree.start(["sh", "-c", "grep -E 'Sig(Ign|Blk)' /proc/self/status > signals; exec ls /proc/self/fd > open"])
        tree.wait()
    assert [int(mask, 16) % 2**31 for mask in Path("signals").read_text().split()[1::2]] == [0, 0]
    assert Path("open").read_text().split() == ["0", "1", "2", "3"]  # The last is the folder that `ls` reads.


def test_a_command_that_cannot_start_raises():
    with supervisor() as tree, pytest.raises(FileNotFoundError):
        tree.start(["no-such-program"])


@pytest.mark.parametrize("victim", ["owner", "outer", "inner", "outer and owner"])
def test_the_tree_and_its_folder_go_when_a_process_above_it_is_killed(victim):
    """Of two victims the owner is the last, as the others end by themselves once it has gone."""
    Path("scratch").mkdir()
    code = """
import os
from benchloom._core.supervisor import Supervisor
with Supervisor(env=os.environ, stdout=None, stderr=None, scratch="scratch") as tree:
    tree.start(["sh", "-c", "setsid sleep 99 & echo $! > pid; wait"])
    input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        daemon = noted()
        _, inner, outer, owner = daemon.parents()[:4]
        for name in victim.split(" and "):
            {"owner": owner, "outer": outer, "inner": inner}[name].kill()
        process.communicate(b"\n")
    assert eventually(lambda: not alive([daemon, inner, outer]) and not Path("scratch").exists(), 30)
