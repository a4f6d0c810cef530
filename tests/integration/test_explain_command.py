"""`benchloom explain` on stored runs."""

import csv
import json
import random
from pathlib import Path

import pytest
from fleets import command
from literal_rows import store
from profiled_runs import noisy, profiled_run
from report_pages import cells, chromium, opened
from stores import everything_in

from benchloom._analysis.report.page import write_report
from benchloom._core.errors import InputError

OLD = {"work": 1, "work/parse": 4, "work/render": 5}


def sides(new):
    noise = random.Random(0)
    return {"old": noisy(OLD, noise), "new": noisy(new, noise)}


def test_every_format_names_the_cause_with_its_place_and_interval():
    profiled_run("one", {"s": sides(OLD | {"work/parse/copy.deepcopy": 2})})
    text = " ".join(command("explain").stdout.split())
    assert "What changed in s revision=new, against revision=old The mean iteration went from 9.99 ms to 12 ms." in text
    assert "parse (bench.py:11) slower 4 ms 6.01 ms +2.01 ms +1.91 ms to +2.1 ms 100%" in text
    assert "parse: mostly in deepcopy; called from work." in text
    assert "| parse (bench.py:11) | slower |" in command("explain", "one", "--format", "markdown").stdout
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
    store("results", {"iterations": [{"seconds": 1}]})
    shown = command("explain").output
    assert "The latest run has no profile, so this is run one." in shown
    assert "No row changed beyond its noise." in " ".join(shown.split())
    assert "parse" not in shown


def test_one_profile_a_side_says_that_it_has_no_interval():
    profiled_run("a", {"s": {"x": [OLD]}})
    profiled_run("b", {"s": {"x": [OLD | {"work/render": 7}]}})
    text = " ".join(command("explain", "a", "b").stdout.split())
    assert "render (bench.py:10) slower 5 ms 7 ms +2 ms 100%" in text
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


def test_a_slower_gates_answer_has_the_cause_in_every_format_and_a_passing_one_has_none():
    profiled_run("slow", {"s": sides(OLD | {"work/parse": 8})}, against="main")
    for format in ("table", "markdown", "json"):
        assert "parse (bench.py:11)" in command("show", "slow", "--format", format).output
    profiled_run("fast", {"s": sides(OLD | {"work/parse": 1})}, against="main")
    assert "parse" not in command("show", "fast").output


def test_the_report_draws_a_differential_flame_graph_whose_names_stay_text():
    name = "<img src=x onerror=alert(1)>%{label}<b>"
    old = {"work": 1, "work/render": 5, "work/parse": 1, f"work/parse/n{name}": 3}
    noise = random.Random(0)
    run = profiled_run("one", {"s": {"old": noisy(old, noise), "new": noisy(old | {f"work/parse/n{name}": 8}, noise)}})
    with chromium() as browser, opened(browser, write_report(run), viewport={"width": 1600, "height": 900}) as page:
        fills = page.locator("#profiles .slice").evaluate_all(
            "boxes => boxes.map(box => [box.querySelector('text').textContent, box.querySelector('path').style.fill])"
        )
        assert cells(page, "#profiles")[0][:2] == [f"n{name} (bench.py:11)", "slower"]
        assert page.locator("#profiles img, #profiles svg tspan[style]").count() == 0
    red, grey = dict(fills)[f"n{name}"], dict(fills)["render"]
    assert (red, dict(fills)["parse"]) == ("rgb(236, 106, 94)", red) != (grey, grey)


def test_traces_of_an_h100_and_an_mi300_meet_in_their_operators(real_data):
    for card in ("h100", "mi300"):
        command("import", real_data / "profiles" / f"bert-small-{card}.json.gz", "--from=torch-trace")
    runs = sorted(Path("results/runs").iterdir(), key=lambda run: "mi300" in everything_in(run / "runs"))
    rows = json.loads(command("explain", *runs, "--all", "--format=json").stdout)
    assert (rows[0]["name"], rows[0]["clock"], rows[0]["ci_low"]) == ("aten::_flash_attention_forward", "device", None)
    assert not [row["name"] for row in rows if row["change"] in ("new", "gone") and row["clock"] == "device"]
