"""Other tools' results are told by their content, judged as they were measured, and stored and exported whole."""

import json
import shutil
from pathlib import Path

import pytest
from commands import query
from fleets import command, diagnosed


def save(name, document):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))
    return path


def fleet(**nodes):
    Path("fleet.jsonl").write_text("".join(json.dumps({"node": n, **values}) + "\n" for n, values in nodes.items()))
    return "fleet.jsonl"


def imported(path, *options):
    return json.loads(command("import", path, "--format", "json", *options).stdout)


def torchbench(metrics, name="nightly.json"):
    return save(name, {"name": "test_bench", "environ": {}, "metrics": metrics})


RAN = {"ib/return_code:0": 0, "ib/return_code:1": 0}
LEADS = RAN | {"ib/write_bw": 20.0}
RULES = {
    "slow": {"categories": "Slow", "function": "value", "criteria": "lambda x: x < 10", "metrics": "ib/write"},
    "kept": {"categories": "Kept", "store": True, "metrics": "ib/write"},
    "least": {"categories": "Least", "function": "multi_rules", "criteria": "lambda r: min(r['kept'].values()) < 10"},
}


@pytest.mark.parametrize(
    ("nodes", "defective"),
    [
        ({"a": LEADS, "b": RAN}, set()),
        ({"a": LEADS, "b": RAN, "c": LEADS, "d": RAN}, set()),
        ({"a": RAN | {"ib/write_0_bw": 20}, "b": RAN | {"ib/write_1_bw": 20}, "c": RAN}, set()),
        ({"a": LEADS, "b": RAN | {"ib/return_code:1": 32}, "c": RAN}, {"b"}),
        ({"a": LEADS, "b": {"ib/return_code:0": 0}, "c": RAN}, {"b"}),
        ({"a": LEADS, "b": {}, "c": RAN}, {"b"}),
        ({"a": LEADS, "b": LEADS, "c": RAN}, set()),
        ({"a": LEADS, "b": LEADS, "c": LEADS, "d": RAN, "e": RAN}, set()),
        ({"a": LEADS, "b": LEADS, "c": RAN | {"ib/write_bw": 2.0}, "d": RAN}, {"c"}),
        ({"a": LEADS | {"ib/write_big_bw": 20}, "b": LEADS}, {"b"}),
        ({"a": RAN | {"ib/write_bw:0": 20, "ib/write_bw:1": 20}, "b": RAN}, {"b"}),
    ],
)
def test_under_mpi_only_the_first_rank_has_figures(nodes, defective):
    [run] = imported(path := fleet(**nodes))
    for source in (path, run["run_id"]):
        code, rows = diagnosed(source)
        assert (code, {row["node"] for row in rows if row["verdict"] == "defective"}) == (bool(defective), defective)
    rules = {
        "superbench": {"rules": RULES | {"codes": RULES["slow"] | {"criteria": "lambda x: x > 0", "metrics": "ib/r"}}}
    }
    assert {row["index"] for row in diagnosed(path, "--rules", save("rules.yaml", rules))[1]} == defective


def test_a_node_with_no_figure_is_named_if_most_have_one():
    _, rows = diagnosed(fleet(a=LEADS, b=LEADS, c=LEADS, d=RAN))
    assert [(row["verdict"], row["node"], row["check"]) for row in rows] == [("warning", "d", "ib")]


def test_a_benchmark_can_span_nodes_whatever_its_name_starts_with():
    ran = {"gpu-allreduce/return_code": 0}
    assert diagnosed(fleet(a=ran | {"gpu-allreduce/bus_bw": 9}, b=ran))[0] == 0


def test_a_burn_with_no_result_is_not_put_down_to_mpi():
    silent = {"gpu-burn/return_code": 0}
    burnt = silent | {"gpu-burn/gpu_0_pass": 1, "gpu-burn/abort": 0}
    _, rows = diagnosed(fleet(a=burnt, b=burnt, c=silent, d=silent))
    assert {row["node"] for row in rows if row["verdict"] == "defective"} == {"c", "d"}


def test_only_a_leak_fails_a_check_for_leaks():
    imported(torchbench({"a-eval_memleak": "False", "b-eval_memleak": "True", "c-eval_memleak": True}))
    assert query("results", "select step, status, error from trials order by step") == [
        ("a-eval", "ok", None),
        *((step, "failed", "TorchBench found a memory leak.") for step in ("b-eval", "c-eval")),
    ]


def test_numbers_that_are_written_as_text_are_numbers():
    imported(torchbench({"a-eval_latency": "2.5e1", "b-eval_iter_latencies": ["1", "2", "9"], "c-eval_latency": "-1"}))
    assert dict(query("results", "select step, value from summary where metric = 'median_seconds'")) == {
        "a-eval": 0.025,
        "b-eval": 0.002,
    }
    assert query("results", "select step from trials where status = 'failed'") == [("c-eval",)]
    Path("fleet.csv").write_text("node,b/return_code,b/x_bw\n007,0,1.5\n")
    [first], [second] = imported("fleet.csv"), imported(fleet(**{"007": {"b/return_code": 0, "b/x_bw": 1.5}}))
    assert (first["failed"], first["run_id"]) == (0, second["run_id"])


def test_a_nodes_summary_is_read_under_any_name():
    values = {"mem-bw/h2d_bw:0": 25.5, "mem-bw/return_code:0": 0}
    [run] = imported(save("saved/results-summary-row7.json", values).parent)
    assert query("results", "select node, value from summary") == [("row7", 25.5)]
    assert [(row["run_id"], row["new"]) for row in imported(save("Copy.JSON", values))] == [(run["run_id"], False)]
    assert diagnosed("saved/results-summary-row7.json") == diagnosed(run["run_id"])


def test_a_baseline_beside_a_runs_results_is_no_run():
    save("out/nodes/a/results-summary.json", {"b/x": 1})
    save("out/baseline.json", {"b/x": 2})
    assert len(imported("out")) == 1


def test_the_files_of_one_rank_or_one_process_are_read_under_any_name():
    imported(save("rank.json", {"name": "b", "result": {"return_code": [0], "x": [3]}}))
    imported(torchbench({"latency": 4}, "m-eval/kept.json"))
    assert dict(query("results", "select step, value from summary")) == {"b": 3, "m-eval": 0.004}


@pytest.mark.parametrize("name", ["metrics/imported.parquet", "trials", "runs/run.parquet", "summary/checksums.json"])
def test_importing_again_repairs_a_damaged_run(name):
    [run] = imported(path := torchbench({"m-eval_latency": 5}), "--tag", "day=first")
    (notes := Path("results/runs", run["run_id"], "notes.txt")).touch()
    if (damaged := notes.parent / name).is_dir():
        shutil.rmtree(damaged)
    else:
        damaged.write_bytes(damaged.read_bytes()[::-1])
    assert "was damaged" in command("import", path, "--tag", "day=second").stderr
    day = "second" if name.startswith("runs") else "first"
    assert query("results", "select metrics.value, tags ->> 'day' from metrics, trials, runs") == [(0.005, day)]
    assert "stored already" in command("import", path).stderr
    assert notes.exists()


def test_every_node_is_exported_to_a_folder_of_its_own():
    names = ["..", ".", "", "a/../../b", "n" * 300, "n" * 301, "é" * 100, "host", "HOST"]
    [run] = imported(fleet(**{name: {"b/x": number} for number, name in enumerate(names)}))
    command("export", "--to", "superbench", "-o", "out")
    files = list(Path("out").rglob("results-summary.json"))
    assert {file.parent.parent for file in files} == {Path("out/nodes")}
    assert len({file.parent.name.lower() for file in files}) == len(names)
    assert sorted(json.loads(file.read_text())["b/x"] for file in files) == list(range(len(names)))
    assert [row["run_id"] for row in imported("out")] == [run["run_id"]]
