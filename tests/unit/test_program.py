"""A program's output is read to its end."""

import os
import sys
import time
from pathlib import Path

from commands import eventually

from benchloom.tasks.processes import program
from benchloom.tasks.processes.program import Program


def test_the_last_line_is_kept_though_the_log_is_slow(monkeypatch):
    def slowly(text):
        if "first" in text:
            Path("logging").touch()
            time.sleep(0.5)

    monkeypatch.setattr(program, "_DRAIN_SECONDS", 0)
    script = "echo first; until [ -e logging ]; do sleep 0.01; done; echo last"
    with Program(["sh", "-c", script], Path.cwd(), os.environ, at_once=False) as running:
        monkeypatch.setattr(sys.stdout, "write", slowly)
        running.start()
        running.wait()
    assert running.texts() == ("first\nlast\n", "")


def test_a_stranger_that_holds_the_pipe_open_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(program, "_DRAIN_SECONDS", 0)
    running = Program(["sh", "-c", "echo $$; sleep 999"], Path.cwd(), os.environ)
    pid = int(eventually(lambda: running.texts()[0]))
    with Path(f"/proc/{pid}/fd/1").open("w"):
        assert "SIGTERM" in running.ending()
