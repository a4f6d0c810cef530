"""Reading a store that is damaged, changed, merged or still being written."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stores
from commands import ROOT, benchloom, query
from fleets import command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stores import add_trial, ended_run, set_status

from benchloom import connect
from benchloom._analysis.summary import summarise, write_summaries
from benchloom._core.errors import InputError
from benchloom._runs.attempts import last_attempts
from benchloom._store import listing
from benchloom._store.columns import COLUMNS
from benchloom._store.definitions import MATERIALISED, all_views, describe_views, views_in
from benchloom._store.listing import list_runs
from benchloom._store.names import earlier_run, find_run
from benchloom._store.views import open_listed, open_runs, run_folders

RESULTS = Path("results")


@pytest.fixture
def warned(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("benchloom"), "propagate", True)
    return caplog


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    ended_run("r1", 4, results=folder)
    return folder, ended_run("r2", 1, 2, results=folder)[1]


@pytest.fixture
def trials(two_runs):
    """Those of r2, which do 100 and 50 tokens a second. r1 does 25."""
    shutil.copytree(two_runs[0], RESULTS)
    return two_runs[1]


def speeds():
    with open_runs(run_folders(RESULTS), only=["summary"]) as connection:
        rows = connection.execute("select run_id, value from summary where metric = 'tokens_per_second'").fetchall()
    return dict(rows)


def is_kept(name):
    return list_runs([RESULTS / "runs" / name], COLUMNS, thorough=False)[0].materialised("summary") is not None


def spoil_pages(path):
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 60 + data[64:])
    pq.read_metadata(path)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "garbage": lambda path: path.write_bytes(b"PAR1" * 99),
    "rounded": lambda path: pq.write_table(pa.table({"tokens": [0.4], "status": [1]}), path),
    "foreign": lambda path: pq.write_table(pa.table({"x": [1]}), path),
    "pages": spoil_pages,
    "deleted": Path.unlink,
}


@pytest.mark.parametrize(("how", "sealed"), [(how, s) for how in DAMAGE for s in (1, 0) if s or how != "deleted"])
def test_a_damaged_file_is_named_and_its_trial_is_in_no_figure(trials, warned, how, sealed):
    if not sealed:
        shutil.rmtree(RESULTS / "runs/r2/summary")
    file = RESULTS / f"runs/r2/iterations/{trials[0]}-00001.parquet"
    DAMAGE[how](file)
    assert speeds() == {"r1": 25, "r2": 50}
    assert f"{file} is damaged" in warned.text


def test_a_damaged_trial_stays_out_when_summarised_again_and_returns_with_its_file(trials, warned):
    file = RESULTS / f"runs/r2/iterations/{trials[0]}-00002.parquet"
    file.rename("away")
    write_summaries(RESULTS / "runs/r2")
    assert summarise(RESULTS / "runs/r2").steps[0].caveats[0].text.startswith("Damaged in 1 of")
    rows = query(
        RESULTS, f"select status, (select count(*) from iterations) from trials where trial_id = '{trials[0]}'"
    )
    assert (rows, speeds()["r2"]) == ([("damaged", 200)], 50)
    Path("away").rename(file)
    assert speeds()["r2"] == 75


def test_a_gap_in_a_run_with_no_checksums_takes_its_trial_out_of_the_figures(trials, warned):
    shutil.rmtree(RESULTS / "runs/r2/summary")
    (RESULTS / f"runs/r2/iterations/{trials[0]}-00001.parquet").unlink()
    assert speeds()["r2"] == 50
    assert f"lost a file of trial {trials[0]}" in warned.text


def test_decay_that_keeps_a_files_size_and_time_is_found_when_it_is_read(trials):
    file = RESULTS / f"runs/r2/iterations/{trials[0]}-00001.parquet"
    before = file.stat()
    spoil_pages(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    asked = benchloom("sql", "select count(*) as n, min(run_id || seconds) from iterations", "--format=json")
    assert json.loads(asked.stdout)[0]["n"] == 200
    assert file.name in asked.stderr
    assert query(RESULTS, "select count(*), min(run_id) from iterations") == [(200, "r1")]


@pytest.mark.parametrize("how", DAMAGE)
def test_a_run_whose_own_row_is_damaged_is_left_out(trials, warned, how):
    DAMAGE[how](RESULTS / "runs/r2/runs/run.parquet")
    assert (speeds(), find_run(RESULTS, "latest").name) == ({"r1": 25}, "r1")
    assert "r2/runs/run.parquet" in warned.text
    with pytest.raises(InputError, match="r2"):
        find_run(RESULTS, "r2")


@pytest.mark.parametrize("name", ["summary.parquet", "checksums.json"])
def test_a_damaged_summary_is_computed_again(trials, name):
    DAMAGE["truncated"](RESULTS / "runs/r2/summary" / name)
    assert speeds() == {"r1": 25, "r2": 75}


def test_a_kept_summary_serves_copies_but_no_other_sql(trials, monkeypatch):
    for file in RESULTS.rglob("*.parquet"):
        file.touch()
    assert is_kept("r2")
    monkeypatch.setattr(listing, "digest", lambda view: 0)
    assert not is_kept("r2")
    assert speeds() == {"r1": 25, "r2": 75}


def rounded_rows(connection, sql):
    """DuckDB's threads add in no fixed order, which can change the last bits of a sum."""
    rows = connection.execute(sql).fetchall()
    return [[f"{cell:.9g}" if isinstance(cell, float) else cell for cell in row] for row in rows]


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(["add", "remove", "summarise", "copy back"]))
@pytest.mark.slow
def test_kept_views_equal_computed_ones_whatever_happens(two_runs, warned, events):
    shutil.rmtree(RESULTS, ignore_errors=True)
    shutil.copytree(two_runs[0], RESULTS)
    run = RESULTS / "runs/r2"
    for event in events:
        if event == "add":
            add_trial(run, 8)
        elif event == "remove":
            for file in run.glob(f"*/{two_runs[1][0]}*"):
                file.unlink()
        elif event == "summarise":
            write_summaries(run)
        else:
            shutil.copytree(two_runs[0], RESULTS, dirs_exist_ok=True, copy_function=shutil.copy)
        rates = {two_runs[1][0]: 100, two_runs[1][1]: 50}
        expected = [rates.get(file.stem, 12.5) for file in run.glob("trials/*")]
        assert speeds() == pytest.approx({"r1": 25, "r2": sum(expected) / len(expected)})
    runs = list_runs(run_folders(RESULTS), COLUMNS, thorough=False)
    with open_listed(runs, MATERIALISED) as kept, open_listed(runs, MATERIALISED, use_materialised=False) as computed:
        for view in MATERIALISED:
            for sql in (f"select column_name, column_type from (describe {view})", f"from {view} order by all"):
                assert rounded_rows(kept, sql) == rounded_rows(computed, sql)
    assert warned.text == ""


def test_reading_writes_nothing_and_needs_no_arrow(trials):
    shutil.rmtree(RESULTS / "runs/r2/summary")
    before = {path: path.stat().st_mtime_ns for path in RESULTS.rglob("*")}
    code = "import sys; sys.modules.update(pyarrow=None); from benchloom._cli.app import main; main()"
    command = [sys.executable, "-c", code, "sql", "select count(*) from TRAIN_summary, runs", "--format=csv"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split()[1] == "4"
    assert {path: path.stat().st_mtime_ns for path in RESULTS.rglob("*")} == before


def test_a_query_of_the_catalog_gets_every_view():
    assert views_in("describe summary") == ["summary"]
    for sql in ("show tables", "from information_schema.tables where table_name != 'runs'", "select 1"):
        assert views_in(sql) == all_views()


def writer(name):
    process = subprocess.Popen(
        [sys.executable, stores.__file__, RESULTS / "runs" / name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def test_a_run_whose_process_died_shows_as_crashed():
    with writer("r1") as process:
        assert query(RESULTS, "select status from runs") == [("running",)]
        process.kill()
    assert query(RESULTS, "select status from runs") == [("crashed",)]


@pytest.mark.slow
def test_queries_are_right_while_one_run_resumes_and_another_writes(warned):
    ended_run("r1", 1)
    sql = "select status, value, repeats from runs join summary using (run_id) where metric = 'tokens_per_second'"
    with writer("r1") as resumed, writer("r2") as new:
        for process, count in ((resumed, b"59"), (new, b"60")):
            process.stdin.write(count)
            process.stdin.close()
        rows = []
        while rows != [("ok", 100, 60)] * 2:
            assert not any([resumed.poll(), new.poll()])
            with open_runs(run_folders(RESULTS), only=["runs", "summary"]) as connection:
                rows = connection.execute(sql).fetchall()
            assert all(row[:2] == ("running", 100) or row == ("ok", 100, 60) for row in rows)
    assert warned.text == ""


def test_the_run_to_compare_with_is_the_newest_other_that_came_to_its_end():
    assert earlier_run(RESULTS, "latest") is None
    for number, (status, campaign) in enumerate([("ok", "a"), ("failed", "b"), ("cancelled", "a"), ("running", "a")]):
        set_status(RESULTS / "runs" / f"r{number + 1}", status, campaign)
    first, second = RESULTS / "runs/r1", RESULTS / "runs/r2"
    names = ["latest", "previous", "a@previous", "c@latest", "r1"]
    assert [earlier_run(RESULTS, name) for name in names] == [second, second, first, None, first]
    assert earlier_run(RESULTS, "latest", but=second) == first
    for name in ("r9", "r2"):
        with pytest.raises(InputError, match=name):
            earlier_run(RESULTS, name, but=second)


def test_the_trouble_table_says_when_a_later_attempt_passed():
    run, _ = ended_run("r1", summarised=False)
    add_trial(run, repeat=0, status="failed", error="boom\nmore", log="logs/a.log")
    add_trial(run, repeat=0, attempt=1)
    add_trial(run, repeat=1, status="timeout", error="slow", log="logs/b.log")
    (run / "logs").mkdir()
    (run / "logs/a.log").touch()  # The other was left behind by a push.
    assert sorted(summarise(run, everything=True).tables[-1].rows) == [
        ("g", "", 0, 0, "failed, attempt 1 passed", "boom", "logs/a.log"),
        ("g", "", 1, 0, "timeout", "slow", None),
    ]


def test_each_query_of_the_manual_finds_rows():
    for name, seconds in (("r1", 1), ("r2", 2)):
        run, _ = ended_run(name, summarised=False)
        for n in range(3):
            add_trial(run, seconds + n / 100, baseline_case_id="c", versions='{"torch": "2.13"}')
            add_trial(run, seconds / 2 + n / 100, case_id="d", baseline_case_id="c", params='{"batching": "packed"}')
        add_trial(run, case_id="e", kind="gemm", status="failed", repeat=0, error="boom", log="logs/a.log")
        add_trial(run, case_id="e", kind="gemm", repeat=0, attempt=1)
    page = (ROOT / "docs/results.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    with connect(RESULTS) as connection:
        assert len(queries) >= 12
        assert [sql for sql in queries if not connection.execute(sql).fetchall()] == []


@pytest.mark.parametrize("view", [name for name, _ in describe_views()])
def test_each_view_opens_alone(view):
    with open_runs([], only=[view]) as connection:
        assert connection.table(view).fetchall() == []


def test_refresh_summarises_only_the_runs_that_need_it():
    ended_run("run1", 1)
    old, _ = ended_run("run2", 2, summarised=False)
    before = query("results", "from summary order by all")
    assert ["Summarised 1 of 2" in command("refresh").stderr for _ in range(2)] == [True, False]
    assert (old / "summary" / "summary.parquet").exists()
    assert query("results", "from summary order by all") == before


def test_to_a_resume_a_trial_that_lost_rows_has_not_passed():
    run, trials = ended_run("run1", 1, 2)
    (run / "iterations" / f"{trials[1]}-00002.parquet").unlink()
    assert sorted((key[1], last.status) for key, last in last_attempts(run).items()) == [(0, "ok"), (1, "damaged")]


@pytest.mark.parametrize(("lost", "attempt"), [("iterations/{}-00002.parquet", 1), ("trials/{}.parquet", 0)])
def test_a_trial_that_is_restored_after_it_ran_again_counts_once(lost, attempt):
    run, _ = ended_run("run1", 4, summarised=False)
    file = run / lost.format(add_trial(run, 1, started_at=datetime(2025, 1, 1, tzinfo=UTC)))
    write_summaries(run)
    file.rename("away")
    add_trial(run, 2, repeat=1, attempt=attempt, started_at=datetime(2025, 1, 2, tzinfo=UTC))
    write_summaries(run)
    figure = "select value, repeats from summary where metric = 'tokens_per_second'"
    assert query(RESULTS, figure) == [(37.5, 2)]
    Path("away").rename(file)
    assert query(RESULTS, figure) == [(37.5, 2)]
    assert query(RESULTS, "select status from trials where repeat = 1 order by started_at") == [
        ("superseded",),
        ("ok",),
    ]
    assert {last.status for last in last_attempts(run).values()} == {"ok"}
