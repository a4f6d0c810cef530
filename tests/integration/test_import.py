"""`benchloom import`, and what the other commands make of its runs."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import pytest
from commands import query
from fleets import command, diagnosed, store, trial
from hypothesis import given
from hypothesis import strategies as st

from benchloom._analysis.superbench.keys import parse_key
from benchloom._core.errors import InputError
from benchloom._formats import storing
from benchloom._formats.torchbench.keys import shifted

LABELS = "model=m, test=eval, device=cuda, bs=None, extra_args={}, metric={}"


def save(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text, indent=4))
    return path


def torchbench(metrics, name="metrics-20250102030405.json", commit="abc"):
    return save(name, {"name": "cpu", "environ": {"pytorch_git_version": commit}, "metrics": metrics})


def superbench(nodes, name="results-summary.jsonl"):
    return save(name, "".join(json.dumps({"node": node, **values}) + "\n" for node, values in nodes.items()))


def imported(path, *options):
    return json.loads(command("import", path, "--format", "json", *options).stdout)


def run_of(path):
    [row] = imported(path)
    return row["run_id"]


def figures(columns="step, metric"):
    return {tuple(key): value for *key, value in query("results", f"select {columns}, value from summary")}


def exported(run, *options):
    command("export", run, "--to", "torchbench", "-o", folder := Path(run, *options), *options)
    [combined] = folder.glob("*.json")
    return combined.name, json.loads(combined.read_text())


def compared(first, second):
    result = command("compare", first, second, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


class TestTorchBench:
    def test_figures_get_our_names_and_units_and_the_files_time(self):
        path = torchbench({"a-b-train_latency": 20, "a-b-train_throughput": 50.0, "a-b-train_cmem": 0.5, "score": 9})
        imported(path, "--tag", "host=x")
        assert set(query("results", "select step, metric, value, unit, better from summary")) == {
            ("a-b-train", "median_seconds", 0.02, "s", "lower"),
            ("a-b-train", "samples_per_second", 50, "samples/s", "higher"),
            ("a-b-train", "cpu_peak_memory_bytes", 2**29, "B", "lower"),
            ("cpu", "score", 9, None, None),
        }
        assert query("results", "select campaign, status, git_commit, started_at, tags ->> 'host' from runs") == [
            ("torchbench-cpu", "ok", "abc", datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC), "x")
        ]

    def test_a_median_comes_from_the_iterations_and_they_come_back(self):
        times = [116.560487, 116.572061, 101.89432, 132.563498]
        path = torchbench({"m-eval_latency": median(times), "m-eval_iter_latencies": times})
        run = run_of(path)
        assert query("results", "from metrics") == []
        assert figures() == {("m-eval", "median_seconds"): pytest.approx(0.116566274, rel=1e-12)}
        assert exported(run, "--output-iter-metrics") == (path.name, json.loads(path.read_text()))
        assert exported(run_of(torchbench({"m-eval_iter_latencies": times, "m-eval_latency": 7})))[1]["metrics"] == {
            "m-eval_latency": 7
        }

    @given(st.integers(1, 10**15 - 1))
    def test_a_time_keeps_its_digits_through_seconds(self, nanoseconds):
        assert shifted(shifted(nanoseconds / 1e6, -3), 3) == nanoseconds / 1e6

    def test_instances_join_as_in_torchbench_and_are_no_repeats(self):
        for pid, times in ((11, [1, 2, 9]), (12, [4, 4, 4])):
            metrics = {"latency": median(times), "iter_latencies": times, "throughput": 10 * pid, "cpu_peak_mem": pid}
            torchbench(metrics, f"cpu/cpu-20250102030405/m-eval/metrics-{pid}.json")
        torchbench({}, "cpu/cpu-20250102030405/m-train/metrics-13.json")
        run = run_of("cpu")
        assert set(query("results", "select metric, value, repeats from summary")) == {
            ("median_seconds", 0.003, 1),
            ("samples_per_second", 230, 1),
            ("cpu_peak_memory_bytes", 11.5 * 2**30, 1),
        }
        assert query("results", "select step from trials where status = 'unsupported'") == [("m-train",)]
        combined = {"latency": 3, "iter_latencies": [4, 4, 4, 1, 2, 9], "throughput": 230, "cmem": 11.5}
        torchbench({f"m-eval_{name}": value for name, value in combined.items()}, "cpu/metrics-20250102030509.json")
        assert run_of("cpu") == run

    def test_a_case_is_followed_through_every_spelling(self):
        spellings = {"test_eval[m-cuda-eager]_latency": 10, LABELS.format("[]", "latencies"): 20}
        older = {"m-eval-eager_latency": 10, "m-eval_latency": 20}
        for keys in (spellings, older):
            _, [row] = compared(*(run_of(torchbench({key: value})) for key, value in keys.items()))
            assert (row["step"], row["metric"], row["ratio"]) == ("m-eval", "median_seconds", pytest.approx(2))

    def test_an_error_string_is_a_failed_trial_and_costs_no_other_figure(self):
        metrics = {
            LABELS.format("['--a', '1,2']", "latencies"): "Exceeded timeout: 3600",
            LABELS.format("['--a', '1,2']", "gpu_peak_mem"): "Exceeded timeout: 3600",
            LABELS.format("", "latencies"): 5.0,
            LABELS.format("", "gpu_peak_mem"): "failed",
            LABELS.format("--accuracy", "accuracy"): "pass",
            "n-eval_latency": -1.0,
        }
        run = run_of(torchbench(metrics))
        trials = "select params ->> 'extra_args', params ->> 'metric', error from trials where status = 'failed'"
        assert set(query("results", trials)) == {
            ("['--a', '1,2']", None, "Exceeded timeout: 3600"),
            (None, "gpu_peak_mem", "failed"),
            (None, None, "Not a time: n-eval_latency is -1.0"),
        }
        assert figures() == {("m-eval", "median_seconds"): 0.005, ("m-eval", "accuracy_passed"): 1}
        assert exported(run)[1]["metrics"] == metrics
        code, rows = diagnosed(run)
        assert (code, [row["verdict"] for row in rows]) == (1, ["defective"] * 3 + ["not judged"])

    def test_a_case_that_now_fails_is_a_regression(self):
        runs = [run_of(torchbench({"m-eval_latency": value, "n-eval_latency": 1})) for value in (1, "err")]
        assert (compared(*runs)[0], diagnosed(runs[0])[0]) == (1, 0)

    def test_nan_and_infinity_are_flagged_and_in_no_figure(self):
        lists = {"c-eval_iter_latencies": [1, math.nan, 3, math.inf]}
        run_of(torchbench({"a-eval_latency": math.nan, "b-eval_latency": 10**400, "d-eval_latency": 4} | lists))
        flagged = query("results", "select step from trials where flags = ['non-finite'] order by step")
        assert flagged == [("a-eval",), ("b-eval",), ("c-eval",)]
        assert figures() == {("c-eval", "median_seconds"): 0.002, ("d-eval", "median_seconds"): 0.004}

    def test_the_real_files_give_their_figures_and_come_back_whole(self, real_data):
        rows = imported(real_data / "torchbench")
        assert [(row["trials"], row["failed"]) for row in rows] == [(2, 0), (306, 120), (2, 0), (2, 0)]
        for row in rows:
            source = Path(row["source"])
            assert exported(row["run_id"], "--output-iter-metrics") == (source.name, json.loads(source.read_text()))
        run = f"run_id = '{rows[2]['run_id']}'"
        assert query("results", f"from metrics where {run}") == []
        medians = dict(query("results", f"select step, value * 1000 from summary where {run}"))
        assert medians == pytest.approx({"dlrm-eval": 19.2843725, "llama-eval": 116.566274}, rel=1e-12)


@pytest.mark.parametrize(
    ("older", "today", "unit", "better"),
    [
        ("kernel-launch/overhead_event:0", "kernel-launch/event_time:0", "ms", "lower"),
        ("kernel-launch/wall_overhead:3", "kernel-launch/wall_time:3", "ms", "lower"),
        ("gemm-flops/FP16_TC:1", "gemm-flops/fp16_tc_flops:1", "GFLOP/s", "higher"),
        ("gemm-flops/INT8_TC:1", "gemm-flops/int8_tc_iops:1", "GOP/s", "higher"),
        ("mem-bw/H2D_Mem_BW:0", "mem-bw/h2d_bw:0", "GB/s", "higher"),
        ("pytorch-sharding-matmul/0/allreduce", "pytorch-sharding-matmul/allreduce_time", "ms", "lower"),
        ("ib-loopback/ib_write_512_ib3_bw:0", "ib-loopback/ib_write_bw_512:3", "GB/s", "higher"),
        ("vgg_models/p/steptime-train-float32", "model-benchmarks:vgg/p/fp32_train_step_time", "ms", "lower"),
        ("a_models/p/throughput_train_float16", "model-benchmarks:a/p/fp16_train_throughput", "samples/s", "higher"),
        (None, "nccl-bw:time/allreduce_8_busbw", "GB/s", "higher"),
        (None, "nccl-bw/allreduce_8_time", "us", "lower"),
        (None, "ib-traffic/ib_write_bw_8_0_0:runtime_b", "GB/s", "higher"),
        (None, "cpu-memory-bw-latency/mem_bandwidth_matrix_numa_0_1_lat", "ns", "lower"),
        (None, "gpcnet-network-load-test/rr_two-sided+sync_bw_x_avg", None, "lower"),
        (None, "cublaslt-gemm/fp16_0_8_8_8_flops", "TFLOP/s", "higher"),
        (None, "cpu-stream/threads", None, None),
    ],
)
def test_a_superbench_key_has_one_meaning_in_every_spelling(older, today, unit, better):
    key = parse_key(today)
    assert (parse_key(older or today), key.unit, key.better) == (key, unit, better)
    assert f"/{key.metric}" in today


def rank_file(node, benchmark, rank, result, **keys):
    entry = {"name": benchmark, "result": {"return_code": [0]} | result, **keys}
    save(f"out/nodes/{node}/benchmarks/{benchmark}/rank{rank}/results.json", [entry])


class TestSuperBench:
    def test_an_older_file_compares_with_a_newer(self):
        older = {"ib-loopback/IB_write_8_Avg_1:0": 20_000, "kernel-launch/overhead_event:0": 0.005}
        newer = {"ib-loopback/ib_write_bw_8:1": 20, "kernel-launch/event_time:0": 0.005}
        code, rows = compared(run_of(superbench({"a": older})), run_of(superbench({"a": newer})))
        assert (code, [row["ratio"] for row in rows]) == (0, [1, 1])
        assert ("ib-loopback/IB_write_8_Avg_1:0", 20_000, "MB/s") in query(
            "results", "select key, value, unit from node_summary"
        )

    def test_runs_of_one_process_give_no_interval(self):
        run_of(superbench({"a": {"b/0/x_time": 1, "b/1/x_time": 2}}))
        assert query("results", "select value, repeats, ci_low from summary") == [(1.5, 1, None)]

    def test_return_codes_and_texts_are_failures(self):
        nodes = {
            "all": {"b/return_code": 4, "b/x:0": 1},
            "one": {"b/return_code:0": 0, "b/return_code:1": 124, "b/x:0": 1, "b/x:1": 1, "b/y": 1},
            "old": {"b/return_code": 34},
            "text": {"b/x": "err"},
            "nan": {"b/x": math.nan},
        }
        run_of(superbench(nodes))
        assert set(query("results", "select placed_node, placed_device, status, len(flags) from trials")) == {
            ("all", None, "failed", 0),
            ("all", "0", "failed", 0),
            ("one", "0", "ok", 0),
            ("one", "1", "timeout", 0),
            ("one", None, "timeout", 0),
            ("old", None, "unsupported", 0),
            ("text", None, "failed", 0),
            ("nan", None, "ok", 1),
        }
        assert figures("node, device") == {("one", "0"): 1}

    def test_a_run_gives_what_its_file_gives(self):
        usual = {"it's:a/x_bw:0": 10.0, "it's:a/return_code": 0, "monitor/gpu_uncorrected_ecc:0": 0}
        odd = {"slow": 5, "text": "err", "nan": math.nan, "null": None, "b": 10, "c": 10.1}
        nodes = {node: usual | {"it's:a/x_bw:0": value} for node, value in odd.items()} | {"a": usual, "idle": {}}
        rule = {"categories": "Low", "function": "value", "criteria": "lambda x: x < 9", "metrics": "it's:a/x"}
        rules = "--rules", save("rules.yaml", {"superbench": {"rules": {"low": rule}}})
        run = run_of(path := superbench(nodes))
        for options in ((), rules, (*rules, "--all")):
            assert diagnosed(run, *options) == diagnosed(path, *options)
        assert {row["node"] for row in diagnosed(run)[1]} == {"slow", "text", "nan", "null", "idle"}
        command("export", "--to", "superbench", "-o", "out")
        assert [(row["run_id"], row["new"]) for row in imported("out")] == [(run, False)]

    def test_a_stopped_run_is_read_from_its_ranks_files(self):
        times = {"start_time": "2024-05-06 07:08:09", "end_time": "2024-05-06 07:09:00"}
        for rank in (0, 2, 10):
            rank_file("a", "b", rank, {"x": [rank], "y": [rank, 20 - rank]}, reduce_op={"x": None, "y": "max"}, **times)
        save("out/nodes/a/benchmarks/c/rank0/results.json", [None])
        save("out/nodes/a/sys_info.json", {"CPU": {"Model name": "X"}})
        run_of("out")
        assert dict(query("results", "select key, value from node_summary")) == {
            **{f"b/x:{rank}": rank for rank in (0, 2, 10)},
            **{f"b/return_code:{rank}": 0 for rank in (0, 2, 10)},
            "b/0/y": 10,
            "b/1/y": 20,
            "c/return_code": 4,
        }
        assert query("results", "select started_at, ended_at, info -> 'CPU' ->> 'Model name' from runs, nodes") == [
            (datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC), datetime(2024, 5, 6, 7, 9, tzinfo=UTC), "X")
        ]

    def test_each_part_of_a_tree_is_the_same_run(self):
        rank_file("a", "b", 0, {"x": [1.5]})
        values = {"b/return_code": 0, "b/x": 1.5}
        parts = [save("out/nodes/a/results-summary.json", values), superbench({"a": values}, "out/x.jsonl")]
        parts += [".", "out", "out/nodes", "out/nodes/a", "out/nodes/a/benchmarks/b/rank0/results.json"]
        assert len(set(map(run_of, parts))) == 1

    def test_the_real_file_gives_the_same_diagnosis(self, real_data):
        files = real_data / "superbench"
        run = run_of(path := files / "test_results.jsonl")
        rules = "--rules", files / "test_rules.yaml", "--baseline", files / "test_baseline.json"
        for options in ((), rules, (*rules, "--all")):
            assert diagnosed(run, *options) == diagnosed(path, *options)
        lines = map(json.loads, path.read_text().splitlines())
        in_file = {(line["node"], key): value for line in lines for key, value in line.items() if key != "node"}
        stored = query("results", "select node, key, value from node_summary")
        assert {(node, key): value for node, key, value in stored} == in_file
        assert query("results", "from summary where unit is null or better is null") == []


def test_an_imported_run_gets_a_report():
    latencies = {"m-eval_iter_latencies": [1, math.nan, 3], "n-eval_latency": "out of luck"}
    fleet = {"a": {"b/x_bw:0": 1, "b/y": math.inf}, "c": {"b/x_bw:0": "out of luck"}}
    for path in (torchbench(latencies), superbench(fleet)):
        command("report", run_of(path), "-o", page := path.with_suffix(".html"))
        assert "out of luck" in page.read_text()


def test_importing_again_adds_nothing_however_the_file_is_saved():
    path = torchbench({"m-eval_latency": 1.5, "n-eval_latency": 2})
    run, before = run_of(path), {file: file.stat().st_mtime_ns for file in Path("results").rglob("*")}
    Path("copy.txt").write_text(json.dumps(json.loads(path.read_text())), encoding="utf-16")
    for again in (path, "copy.txt"):
        assert [(row["run_id"], row["new"]) for row in imported(again, "--tag", "a=b")] == [(run, False)]
    assert {file: file.stat().st_mtime_ns for file in Path("results").rglob("*")} == before
    assert run_of(torchbench({"m-eval_latency": 1.5, "n-eval_latency": 2}, commit="other")) != run


def test_an_interrupted_import_leaves_no_half_run(monkeypatch):
    def interrupt(draft):
        assert (draft / "runs" / "run.parquet").exists()
        assert query("results", "from runs") == []
        raise KeyboardInterrupt

    path = torchbench({"m-eval_latency": 1})
    with monkeypatch.context() as patched:
        patched.setattr(storing, "write_summaries", interrupt)
        assert command("import", path).exit_code == 130
    assert list(Path("results").rglob("*")) == [Path("results/runs")]
    assert imported(path)[0]["new"]


def test_a_damaged_file_is_named_and_keeps_no_other_out():
    torchbench({"m-eval_latency": 1}, "all/a/metrics-20250101000000.json")
    save("all/metrics-20250102000000.json", '{\n"name": "cpu",\n"metrics": {"m-eval_latency": 1')
    superbench({"a": {"b/x": 1}}, "all/results-summary.jsonl")
    save("all/notes.json", {"a": 1})
    with pytest.raises(InputError, match=r"^all/metrics-20250102000000.json:3: this is not JSON[^\n]*$"):
        imported("all")
    assert query("results", "select count(*) from runs") == [(2,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file or folder"),
        ("", "no results"),
        ("a,b\n1,2\n", "not JSON"),
        ({"train_runtime": 1}, "no tool that Benchloom knows"),
        ({"node": "a", "cores": 8}, "no key like BENCHMARK/METRIC"),
        ({"name": "cpu", "metrics": {}}, "has no metrics"),
        ({"name": "cpu", "metrics": {"latency": 1}}, "does not name its model"),
        ([{"result": 3}], "needs a name and a result"),
    ],
)
def test_other_files_are_refused_and_nothing_is_stored(content, message):
    with pytest.raises(InputError, match=message):
        imported("a.json" if content is None else save("a.json", content))
    assert not Path("results").exists()


def test_our_own_results_are_not_imported_and_a_newer_format_is_named():
    run = store(trial("a", 0, 1), results="theirs")
    with pytest.raises(InputError, match="Benchloom's own"):
        imported("theirs")
    run.write("runs", "run", [{"campaign": "c", "status": "ok", "format_version": 99}])
    for arguments in (("import", run.folder), ("export", "--to", "duckdb", "-o", "out", "--results", "theirs")):
        with pytest.raises(InputError, match=f"{run.id} is stored in format 99"):
            command(*arguments)
