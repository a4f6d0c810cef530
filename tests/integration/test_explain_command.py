"""`benchloom explain` on stored runs."""

import csv
import json
import random

import pytest
from fleets import command
from literal_rows import store
from profiled_runs import noisy, profiled_run

from benchloom._core.errors import InputError

OLD = {"work": 1, "work/parse": 4, "work/render": 5}


def sides(new):
    noise = random.Random(0)
    return {"old": noisy(OLD, noise), "new": noisy(new, noise)}


def test_every_format_names_the_cause_with_its_place_and_interval():
    profiled_run("one", {"s": sides(OLD | {"work/parse/copy.deepcopy": 2})})
    text = " ".join(command("explain").stdout.split())
    assert "What changed in s revision=new, against revision=old The mean iteration went from 9.99 ms to 12 ms." in text
    assert "parse bench.py:11 slower 4 ms 6.01 ms +2.01 ms +1.91 ms to +2.1 ms 100%" in text
    assert "parse: mostly in deepcopy; called from work." in text
    assert "| parse | bench.py:11 | slower |" in command("explain", "one", "--format", "markdown").stdout
    raw = command("explain", "--format", "json")
    [row] = json.loads(raw.stdout)
    assert (row["name"], row["change"], row["params"]) == ("parse", "slower", {"revision": "new"})
    assert row["ci_low"] < row["seconds"] - row["baseline_seconds"] < row["ci_high"]
    assert "unexplained" in raw.stderr
    rows = list(csv.DictReader(command("explain", "--all", "--format", "csv").stdout.splitlines()))
    exact = pytest.approx(row["seconds"], rel=1e-12)
    assert [(each["change"], float(each["seconds"]) == exact) for each in rows] == [
        ("slower", True),
        ("", False),
        ("", False),
    ]


def test_identical_code_names_nothing():
    profiled_run("one", {"s": sides(OLD)})
    shown = command("explain").stdout
    assert "No row changed beyond its noise." in " ".join(shown.split())
    assert "parse" not in shown


def test_one_profile_a_side_says_that_it_has_no_interval():
    profiled_run("a", {"s": {"x": [OLD]}})
    profiled_run("b", {"s": {"x": [OLD | {"work/render": 7}]}})
    text = " ".join(command("explain", "a", "b").stdout.split())
    assert "render bench.py:10 slower 5 ms 7 ms +2 ms 100%" in text
    assert "there is no interval" in text


@pytest.mark.parametrize(
    ("names", "error"),
    [
        (["plain"], "has no profile. Set profile: true"),
        (["plain", "a"], "has no profile. Set profile: true"),
        (["a", "a"], "a run says nothing about itself"),
        (["a", "b"], "No case has a profile in both runs"),
    ],
)
def test_runs_that_cannot_be_explained_are_refused(names, error):
    plain = store("results", {"iterations": [{"seconds": 1}]}).id
    profiled_run("a", {"s": {"x": [OLD]}, "t": {"x": [OLD]}})
    profiled_run("b", {"u": {"x": [OLD]}})
    with pytest.raises(InputError, match=error):
        command("explain", *(plain if name == "plain" else name for name in names))
