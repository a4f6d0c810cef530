"""A copy of a run or of one of its files is no further evidence."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import query
from stores import ended_run

from benchloom._analysis.summary import write_summaries
from benchloom._store import listing
from benchloom._store.writer import RunWriter

FIGURE = "select run_id, value, repeats from summary where metric = 'tokens_per_second' order by run_id"
COUNTS = """select (select count(*) from trials), (select count(*) from iterations), (select count(*) from metrics),
    (select count(*) from nodes), (select count(*) from runs)"""


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(listing, "warn", (said := []).append)
    return said


def written_again(file, copy):
    pq.write_table(pq.ParquetFile(file).read(), copy, compression="none")


@pytest.mark.parametrize(
    ("name", "copy", "summarised"),
    [
        (lambda stem: f"{stem} (1)", shutil.copy, True),
        (lambda stem: f"0{stem}", written_again, False),
        (lambda stem: "0" * 16 + stem[16:], shutil.copy, False),
    ],
)
def test_a_copy_of_a_trials_files_is_left_out(warnings, name, copy, summarised):
    run, trials = ended_run("r1", 1, 2, summarised=summarised)
    files = [*run.glob(f"*/{trials[0]}*"), run / "nodes/nodes.parquet"]
    for file in files:
        copy(file, file.with_stem(name(file.stem)))
    assert (query("results", FIGURE), query("results", COUNTS)) == ([("r1", 75, 2)], [(2, 200, 2, 1, 1)])
    assert any(f"is a copy of {trials[0]}.parquet, so it is left out" in each for each in warnings)
    write_summaries(run)
    assert query("results", FIGURE) == [("r1", 75, 2)]


def test_a_trial_that_was_copied_into_another_run_counts_only_in_its_own():
    (first, trials), (second, _) = ended_run("r1", 1, 2), ended_run("r2", 4, summarised=False)
    for file in first.glob(f"*/{trials[0]}*"):
        shutil.copy(file, second / file.relative_to(first))
    assert query("results", FIGURE) == [("r1", 75, 2), ("r2", 25, 1)]


def test_a_copy_of_a_run_counts_once_even_if_its_name_looks_like_an_id():
    run, _ = ended_run("20260101-000000-abcde1", 1, 2)
    copy = Path(shutil.copytree(run, run.with_name("20250101-000000-abcde2")))
    assert (query("results", FIGURE), query("results", COUNTS)) == ([(run.name, 75, 2)], [(2, 200, 2, 1, 1)])
    RunWriter(copy, {}).set_status("ok")  # As a resume of the copy does.
    assert query("results", FIGURE) == [(run.name, 75, 2)]
