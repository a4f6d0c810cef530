"""A benchmark that forks, or raises a huge error, spoils neither the figures nor the terminal."""

from pathlib import Path

import pytest
from commands import BENCHMARKS, benchloom, query
from hypothesis import given
from hypothesis import strategies as st

from benchloom._core.errors import shortened


def trial(function, **args):
    settings = [f"--set=args.{name}={value}" for name, value in args.items()]
    return benchloom("trial", "plain", f"--set=function={BENCHMARKS}:{function}", *settings)


@pytest.mark.parametrize(("ending", "code"), [("return", 0), ("exit", 7), ("raise", 1)])
def test_a_forked_child_adds_no_row_and_does_not_end_the_trial(ending, code):
    assert trial("forks", ending=ending).returncode == 0
    assert query("results", "select status, flags from trials") == [("ok", ["forked-rows"])]
    assert query("results", "select seconds, value from iterations, metrics") == [(1e-5, code)]


@pytest.mark.parametrize("line", ["ab", '"a\\n"'])
def test_a_huge_error_is_cut_and_its_log_has_the_whole(line):
    ran = trial("raises_at_length", line=line, lines=10**6)
    [(error,)] = query("results", "select error from trials")
    assert error.startswith("ValueError: first a")
    assert (" last\nIts log is " in error, len(error) < 9000, len(ran.stdout + ran.stderr) < 30_000) == (True,) * 3
    assert Path(error.rpartition("Its log is ")[2]).read_text().count("ab" if line == "ab" else "a\n") >= 10**6


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=30))
def test_a_message_is_cut_only_past_its_limits_and_keeps_both_ends(lengths):
    message = "<" + "\n".join("x" * length for length in lengths) + ">"
    short = shortened(message)
    fits = len(message) <= 8000 and max(map(len, message.splitlines())) <= 1000
    assert (short == message, "characters cut]" in short) == (fits, not fits)
    assert (short[0], short[-1], len(short) <= 8000) == ("<", ">", True)
