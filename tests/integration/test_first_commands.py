"""`benchloom init`, `benchloom runs`, and the names of runs in SQL."""

import json
from pathlib import Path

import duckdb
import pytest
from commands import benchloom, query
from fleets import command
from stores import add_trial, set_status

from benchloom._campaign.plan import load_plan
from benchloom._campaign.source import shipped_campaigns
from benchloom._core.errors import InputError
from benchloom._store.names import find_run


@pytest.mark.parametrize("name", shipped_campaigns())
def test_a_copy_plans_the_same_trials_from_where_it_lands(name):
    command("init", name, "-o", "mine/copy.yaml")
    first, _, rest = Path("mine/copy.yaml").read_text().partition("\n")
    assert rest == shipped_campaigns()[name].read_text()
    assert "steps" in json.loads(Path("mine", first.partition("$schema=")[2]).read_text())["properties"]
    assert [each.label for each in load_plan("mine/copy.yaml").trials] == [
        each.label for each in load_plan(name).trials
    ]


def test_init_overwrites_nothing():
    Path("HPL.dat").write_text("mine")
    assert "Kept your HPL.dat" in command("init", "acceptance").stderr
    Path("acceptance.yaml").write_text("edited")
    for arguments, cause in [(["acceptance"], "is taken"), (["nope"], "quickstart"), (["-o", "HPL.dat/a"], "Cannot")]:
        with pytest.raises(InputError, match=cause):
            command("init", *arguments)
    assert [Path(name).read_text() for name in ("HPL.dat", "acceptance.yaml")] == ["mine", "edited"]
    assert "Kept" not in command("init").stderr


@pytest.fixture
def results():
    for name, campaign in [("r1", "a"), ("r12", "a@b"), ("r3", "a"), ("s4", "c")]:
        set_status(Path("results/runs", name), "ok", campaign)
    return Path("results").absolute()


def test_runs_lists_the_newest_first(results):
    add_trial(results / "runs/r3")
    add_trial(results / "runs/r3", status="failed")
    rows = json.loads(command("runs", "--format=json").stdout)
    assert [(row["run_id"], row["passed"], row["trials"]) for row in rows[:2]] == [("s4", 0, 0), ("r3", 1, 2)]
    assert "r3 a ok 2025-01-03 00:00 UTC 1 of 2" in " ".join(command("runs").stdout.split())


def test_sql_names_a_run_as_the_commands_do(results):
    for name in ("latest", "previous", "a@latest", "a@previous", "a@b@latest", "r1", "r12", "s"):
        assert query(results, f"select run('{name}')") == [(find_run(results, name).name,)]
    assert query(results, "select campaign from runs where run_id = run('latest')") == [("c",)]


@pytest.mark.parametrize(("name", "cause"), [("r", "starts 3 runs"), ("c@previous", "no run"), ("", "no run")])
def test_sql_refuses_a_name_that_means_no_one_run(results, name, cause):
    with pytest.raises(duckdb.Error, match=cause):
        query(results, f"from runs where run_id = run('{name}')")


def test_a_name_in_place_of_an_id_gets_a_hint(results):
    assert "write run('latest')" in benchloom("sql", "from runs where run_id = 'latest'").stderr
