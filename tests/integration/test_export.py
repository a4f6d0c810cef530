"""`benchloom export` of Benchloom's own runs, to TorchBench, FastSeq and DuckDB."""

import csv
import json
import shutil
from pathlib import Path

import duckdb
import pytest
from commands import query
from fleets import command, store, trial

from benchloom._core.errors import InputError
from benchloom._store.views import describe_views


def timed(*seconds, kind="infer", model="preset:dlrm", pid=7, **row):
    """One process, whose first iteration is warm-up."""
    config = {"placement": "any", "model": model}
    rows = trial("a", None, 1, kind=kind, series="", config=config, placed_node=None, **row)
    rows["ranks"][0]["pid"] = pid
    rows["iterations"] = [
        rows["iterations"][0] | {"iteration": number, "seconds": each, "warmup": number == 0}
        for number, each in enumerate(seconds)
    ]
    return rows


def torchbench(*options, folder="out"):
    command("export", "--to", "torchbench", "-o", folder, *options)
    files = {str(path.relative_to(folder)): json.loads(path.read_text()) for path in Path(folder).rglob("*.json")}
    assert {(*file, file["name"], "pytorch_git_version" in file["environ"]) for file in files.values()} == {
        ("name", "environ", "metrics", "cpu", True)
    }
    [combined] = Path(folder).glob(f"metrics-{'[0-9]' * 14}.json")
    return files.pop(combined.name)["metrics"], {name: file["metrics"] for name, file in files.items()}


def test_torchbench_gets_the_median_in_ms_of_what_passed():
    store(
        timed(9, 0.001, 0.002, 0.009),
        timed(9, 5, repeat=1, attempt=0, status="failed"),
        timed(9, 0.004, repeat=1, attempt=1, pid=8),
        timed(9, 0.25, kind="train", step="llama-train", model="preset:llama-small", pid=9),
        timed(9, 1, step="lost", model="x", status="timeout"),
    )
    assert torchbench() == (
        {"dlrm-eval_latency": 3, "llama-train_latency": 250},
        {"dlrm-eval/metrics-7.json": {"latency": 3}, "llama-train/metrics-9.json": {"latency": 250}},
    )
    combined, cases = torchbench("--output-iter-metrics", folder="more")
    assert combined["dlrm-eval_iter_latencies"] == cases["dlrm-eval/metrics-7.json"]["iter_latencies"] == [1, 2, 9, 4]
    command("import", "more", "--results", "again")
    assert dict(query("again", "select step, value from summary")) == {"dlrm-eval": 0.003, "llama-train": 0.25}


def test_every_case_gets_a_folder_of_its_own_inside_the_output():
    odd = ["../../x", "a/b", "a_b", "A_b", "é" * 300, "é" * 301]
    store(
        *(timed(9, number + 1, params={"v": value}) for number, value in enumerate(odd)),
        timed(9, 7, step="one", model="org/m"),
        timed(9, 8, step="two", model="/models/m"),
        timed(9, 9, step="dots", model=".."),
    )
    combined, cases = torchbench()
    assert sorted(combined.values()) == sorted(case["latency"] for case in cases.values()) == [*range(1000, 9001, 1000)]
    assert len({name.casefold() for name in cases}) == 9
    assert {name.count("/") for name in cases} == {1}
    assert (combined["m[one]-eval_latency"], combined["m[two]-eval_latency"]) == (7000, 8000)


def decoded(model, metrics, **row):
    config = {"placement": "any", "model": model, "task": "translation", "batch_size": 32, "engine": "fast"}
    reported = [{"metric": name, "value": value} for name, value in metrics.items()]
    row |= {"placed_node": None, "details": '{"split": "val"}'}
    return trial("a", None, 1, kind="seq2seq", series="", config=config, metrics=reported, **row)


def test_fastseqs_table_counts_loading_and_keeps_text_as_text():
    speed = {"samples": 2000, "tokens": 1_234_567, "runtime_seconds": 8, "loading_seconds": 2}
    quality = {"bleu": 27.4, "rouge1": 45.05, "rouge2": 21.8, "rougeL": 30.9}
    store(
        decoded("t5", speed | quality, params={"num_beams": 4, "engine": "fast"}),
        decoded("t5", {}, params={"num_beams": 8, "engine": "fast"}, status="failed"),
        decoded('=cmd()\t"x\n', speed, step="odd"),
    )
    command("export", "--to", "fastseq", "-o", "out")
    with Path("out/perf.tsv").open(newline="") as file:
        header, odd, passed, failed = csv.reader(file, delimiter="\t")
    assert dict(zip(header, passed, strict=True)) == {
        "Util": "benchloom+fast[num_beams=4]",
        "Model": "t5",
        "Task": "translation",
        "Split": "val",
        "BatchSize": "32",
        "Samples": "2000",
        "Tokens": "1234567",
        "Bleu": "27.4",
        "Rouge": "45.05|21.8|30.9",
        "Loss": "NA",
        "Perplexity": "NA",
        "Runtime(seconds)": "10",
        "Throughput(samples/s)": "200",
        "Throughput(tokens/s)": "123457",
    }
    assert failed == ["benchloom+fast[num_beams=8]", "t5", "translation", "NA", "32", *["NA"] * 9]
    assert (odd[1], odd[8], len(odd)) == ("'=cmd()_\"x_", "NA", 14)


def test_the_database_has_every_view_of_every_run_and_needs_no_results():
    first, _ = store(timed(9, 1, 2)), store(timed(9, 3))
    views = [name for name, _ in describe_views()]
    counts = " union all ".join(f"select '{view}', count(*) from {view}" for view in views)
    expected = [sorted(query("results", sql)) for sql in (counts, "select run_id, metric, value, params from summary")]
    command("export", "--to", "duckdb", "-o", "it's")
    command("export", first.id, "--to", "duckdb", "-o", "one.duckdb")
    shutil.rmtree("results")
    assert [path.name for path in Path("it's").iterdir()] == ["results.duckdb"]
    with duckdb.connect("it's/results.duckdb", read_only=True) as database:
        found = [database.sql(sql).fetchall() for sql in (counts, "select run_id, metric, value, params from summary")]
        assert (list(map(sorted, found)), dict(found[0])["runs"]) == (expected, 2)
    with duckdb.connect("one.duckdb", read_only=True) as database:
        assert database.sql("select run_id from runs").fetchall() == [(first.id,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to torchbench -o out", "no timed case"),
        ("--to fastseq -o out", "no seq2seq step"),
        ("--to duck -o out", "Did you mean 'duckdb'"),
        ("--to duckdb -o out --output-iter-metrics", "is for --to torchbench"),
        ("--to duckdb -o out --results empty", "has none"),
        ("--to duckdb -o mine.db", "exists"),
        ("--to duckdb -o mine.db/out", "cannot be written"),
        ("--to duckdb -o results", "is not empty"),
    ],
)
def test_a_refused_export_writes_nothing(options, message):
    store(timed(9, 1, status="failed"))
    Path("mine.db").write_text("mine")
    with pytest.raises(InputError, match=message):
        command("export", *options.split())
    assert not Path("out").exists()
    assert Path("mine.db").read_text() == "mine"
