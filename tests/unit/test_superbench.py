"""`node_summary`, the export, and SuperBench's rules and baselines."""

import json
from pathlib import Path

import pytest
from commands import query
from fleets import command, diagnosed, store, trial
from hypothesis import given
from hypothesis import strategies as st

from benchloom._core.errors import InputError
from benchloom._formats.superbench.criteria import parse_criteria


def keys(*trials, node="a"):
    store(*trials)
    rows = query("results", f"select key, value from node_summary where node = '{node}'")
    assert len(rows) == len(dict(rows))
    return pytest.approx(dict(rows))


def test_a_missing_gpu_does_not_renumber_the_others():
    launch = {"kind": "kernel-launch", "series": "event"}
    assert keys(
        trial("a", 0, 4e-6, **launch), trial("a", 1, status="timeout", **launch), trial("a", 2, 5e-6, **launch)
    ) == {
        "kernel-launch/event_time:0": 0.004,
        "kernel-launch/event_time:2": 0.005,
        **{f"kernel-launch/return_code:{gpu}": code for gpu, code in enumerate((0, 124, 0))},
    }


def test_repeats_are_runs_and_the_slowest_rank_gives_the_time():
    sharded = {"kind": "sharding-matmul", "series": "all-reduce"}
    assert keys(trial("a", None, 0.1, 0.3, **sharded), trial("a", None, 0.2, 0.1, repeat=1, **sharded)) == {
        "pytorch-sharding-matmul/0/allreduce_time": 300,
        "pytorch-sharding-matmul/1/allreduce_time": 200,
        "pytorch-sharding-matmul/return_code": 0,
    }


def test_each_reduce_op_combines_a_nodes_ranks():
    operations = {"avg": 3, "max": 6, "min": 1, "sum": 9, "last": 2}
    metrics = [
        {"metric": str(operation), "reduce_op": operation, "rank": rank, "value": value}
        for operation in (*operations, None)
        for rank, value in enumerate((1, 6, 2))
    ]
    store(trial("a", None, 1, 1, 1, kind="python", step="mine", series="", work={}, metrics=metrics))
    found = dict(query("results", "select key, value from node_summary where key not similar to '.*(seconds|code).*'"))
    assert found == {
        f"mine/{key}": value for key, value in (operations | {"None:0": 1, "None:1": 6, "None:2": 2}).items()
    }


def test_names_and_units_are_superbenchs():
    moved, bus = {"bytes": 2 * 10**9}, [{"metric": "bus_bytes_per_second", "value": 7e9}]
    resnet = {"kind": "train", "series": "", "work": {"samples": 32}, "params": {"precision": "float16"}}
    store(
        trial("a", 0, 0.5, series="bfloat16/8192", config={"precision": "all"}),
        trial("a", 0, 0.5, series="int8/8192", config={"precision": "all"}, case_id="int8"),
        trial("a", 0, 0.5, params={"a/b": "c:d"}),
        *(
            trial("a", 0, 0.5, kind="memory-bandwidth", series=s, work=moved, case_id=s)
            for s in ("host-to-device", "scale", "peer/3")
        ),
        trial("a", None, 0.5, kind="memory-bandwidth", series="triad", work=moved, step="host"),
        trial("a", None, 0.5, kind="collective", series="all-to-all/64", metrics=bus),
        trial("a", 0, 0.5, kind="overlap", series="matmul"),
        trial("a", 0, 0.5, kind="burn", series=""),
        trial("a", 0, 0.5, config={"model": "preset:resnet-50", "precision": "float16"}, **resnet),
    )
    assert dict(query("results", "select key, value from node_summary where key not like '%return_code'")) == {
        "gemm-flops/bf16_tc_flops": 2000,
        "gemm-flops/int8_tc_iops": 2000,
        "gemm-flops:a_b=c_d/fp32_flops": 2000,
        "mem-bw/h2d_bw": 4,
        "gpu-stream/STREAM_MUL_float_array_268435456_bw": 4,
        "gpu-copy-bw/gpu0_to_gpu3_write_by_dma_bw": 4,
        "cpu-stream:host/triad_throughput": 4000,
        "nccl-bw/alltoall_64_time": 500_000,
        "nccl-bw/alltoall_64_busbw": 7,
        "pytorch-computation-communication-overlap/matmul_time": 500,
        "gpu-burn/flops": 2000,
        "gpu-burn/gpu_0_pass": 1,
        "model-benchmarks/pytorch-resnet50/fp16_train_step_time": 500,
        "model-benchmarks/pytorch-resnet50/fp16_train_throughput": 64,
    }


def test_a_node_gets_the_median_of_its_pairs():
    pairs = (
        trial(f"a+{peer}", None, s, s, kind="collective", series="all-reduce/8")
        for peer, s in zip("bcd", (1, 2, 9), strict=True)
    )
    assert keys(*pairs) == {"nccl-bw/allreduce_8_time": 2e6, "nccl-bw/return_code": 0}


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        ("cancelled", "The run was stopped.", 0),
        ("failed", "Node a has left the cluster.", 0),
        ("failed", "Rank 0: Wrong result on cuda:0", 4),
    ],
)
def test_a_later_pass_clears_all_but_a_wrong_result(status, error, code):
    burn = {"kind": "burn", "series": ""}
    first = trial("a", 0, 9, attempt=0, status=status, error=error, flags=["wrong-result"] * bool(code), **burn)
    second = trial("a", 0, 1, attempt=1, **burn)
    second["telemetry"] = [{"rank": 0, "temperature_celsius": 60}]
    first["telemetry"] = [{"rank": 0, "temperature_celsius": 90}]
    assert keys(first, second) == {
        "gpu-burn/flops": 1000,
        "gpu-burn/return_code": code,
        "gpu-burn/gpu_0_pass": int(not code),
        "monitor/gpu_temperature:0": 90 if code else 60,
    }


def rules(**entries):
    Path("rules.yaml").write_text(json.dumps({"superbench": {"rules": entries}}))
    return "--rules", "rules.yaml"


SLOW = {"categories": "Slow", "function": "variance", "criteria": "lambda x: x < -0.05", "metrics": "gemm-flops/fp32"}


def test_a_run_and_its_export_get_the_same_verdict_against_its_own_baseline():
    store(*(trial(node, gpu, 2 if (node, gpu) == ("b", 1) else 1) for node in "ab" for gpu in (0, 1)))
    command("export", "--to", "superbench", "-o", "out")
    codes = {"gemm-flops/return_code:0": 0, "gemm-flops/return_code:1": 0}
    of_b = {"gemm-flops/fp32_flops:0": 1000, "gemm-flops/fp32_flops:1": 500, **codes}
    assert json.loads(Path("out/nodes/b/results-summary.json").read_text()) == of_b
    assert json.loads(Path("out/results-summary.jsonl").read_text().splitlines()[1]) == of_b | {"node": "b"}
    command("diagnose", "latest", "--write-baseline", "baseline.json")
    assert json.loads(Path("baseline.json").read_text()) == {"gemm-flops/fp32_flops": 1000, "gemm-flops/return_code": 0}
    for source in ("latest", "out/results-summary.jsonl"):
        code, [row] = diagnosed(source, *rules(slow=SLOW), "--baseline", "baseline.json")
        assert (code, row["index"], row["Category"], row["gemm-flops/fp32_flops:1"]) == (1, "b", "Slow", -0.5)
    for again in (
        ("export", "--to", "superbench", "-o", "out"),
        ("diagnose", "latest", "--write-baseline", "baseline.json"),
    ):
        with pytest.raises(InputError, match=r"is not empty|exists"):
            command(*again)


def verdicts(nodes, **entries):
    Path("a.jsonl").write_text("".join(json.dumps({"node": node, **values}) + "\n" for node, values in nodes.items()))
    return {row["index"]: row["Defective Details"] for row in diagnosed("a.jsonl", *rules(**entries))[1]}


BIG = {"categories": "Big", "function": "value", "criteria": "lambda x: x > 5", "metrics": ["b/m"]}


def test_what_is_missing_or_failed_is_never_a_pass():
    nodes = {
        "ok": {"b/m": 1},
        "gap": {},
        "nan": {"b/m": float("nan")},
        "text": {"b/m": "1"},
        "bad": {"b/m": 1, "c/return_code": 4},
    }
    assert verdicts(nodes, big=BIG) == dict.fromkeys(("gap", "nan", "text"), "b/m_miss") | {
        "bad": "c/return_code(VAL: 4)"
    }
    assert verdicts({"a": {"b/m": 1}}, big=BIG | {"metrics": ["b/m", "b/typo"]}) == {"a": "b/typo_miss"}


def test_a_node_that_lacks_what_a_criterion_asks_for_is_defective_alone():
    kept = {"categories": "Kept", "store": True, "metrics": "b/m"}
    low = {"categories": "Low", "function": "multi_rules", "criteria": "lambda r: r['kept']['b/m'] < 1"}
    nodes = {"fine": {"b/m": 2, "b/return_code:0": 0}, "head": {"b/return_code": 34}}
    assert list(verdicts(nodes, kept=kept, low=low, codes=BIG | {"metrics": "b/return_code"})) == ["head"]


def test_failed_pairs_count_against_the_node_that_they_share():
    pairs = [f"{a}+{b}" for a in "abcde" for b in "abcde" if a < b]
    store(
        *(trial(p, None, 1, 1, kind="collective", status="timeout" if "a" in p or p == "d+e" else "ok") for p in pairs)
    )
    codes = query("results", "select node, value from node_summary where key = 'nccl-bw/return_code'")
    assert dict(codes) == {"a": 124, "b": 0, "c": 0, "d": 124, "e": 124}
    assert {row["node"] for row in diagnosed("latest")[1]} == {"a", "d+e"}


def test_stored_rules_condemn_only_through_another():
    both = {"categories": "Both", "function": "multi_rules", "criteria": "lambda r: r['big'] >= 2"}
    nodes = {"one": {"b/m:0": 9, "b/m:1": 1}, "two": {"b/m:0": 9, "b/m:1": 9}}
    assert list(verdicts(nodes, big=BIG | {"store": True}, both=both)) == ["two"]
    with pytest.raises(InputError, match="asks for 'big', but no rule"):
        verdicts(nodes, both=both)


@pytest.mark.parametrize(
    ("nodes", "rule", "message"),
    [
        ({}, BIG, "has no results"),
        ({"a": {"b/m": 1}}, BIG | {"function": "variance"}, "needs a baseline for b/m"),
        ({"a": {"b/m": 1}}, BIG | {"function": "values"}, "Did you mean 'value'"),
        ({"a": {"b/m": 1}}, BIG | {"metrics": "b/("}, "not a regular expression"),
        ({"a": {"b/m": 1}}, BIG | {"criteria": "lambda x: x"}, "must give true or false"),
        ({"a": {"b/m": 1}}, BIG | {"criteria": "lambda x: 'a' * 999999999999 == x"}, "arithmetic needs numbers"),
        ({"a": {"b/m": 1}}, BIG | {"store": True}, "none can find a defect"),
    ],
)
def test_bad_rules_and_empty_results_are_refused(nodes, rule, message):
    with pytest.raises(InputError, match=message):
        verdicts(nodes, rule=rule)


@pytest.mark.parametrize(
    "body",
    [
        "open('made', 'w')",
        "x.__class__",
        "2 ** x",
        "[y for y in x]",
        "y",
        "f'{x}'",
        "x.keys()",
        "min(x, key=abs)",
        "(y := 1)",
    ],
)
def test_criteria_outside_the_whitelist_are_refused_by_name(body):
    with pytest.raises(InputError, match="is not allowed") as refusal:
        parse_criteria(f"lambda x: True or {body}")
    assert body in str(refusal.value)


FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} < {} <= x)",
    "({} and {})",
    "({} or not {})",
    "max({}, -{})",
    "({} if x > 0 else abs({}))",
]
BODIES = st.recursive(
    st.sampled_from(["x", "0", "2", "0.05"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=8,
)


@given(BODIES, st.integers(-3, 3))
def test_criteria_mean_what_they_do_in_python(body, x):
    assert parse_criteria(f"lambda x: {body}")(x) == eval(body)


class TestSuperBenchsOwnFiles:
    @pytest.fixture
    def files(self, real_data):
        return real_data / "superbench"

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ("jsonl", "diagnosis_summary.jsonl"),
            ("json", "diagnosis_summary_json.json"),
            ("json --all", "diagnosis_summary.json"),
        ],
    )
    def test_the_diagnosis_is_the_same(self, files, options, expected):
        given = "--rules", files / "test_rules.yaml", "--baseline", files / "test_baseline.json"
        result = command("diagnose", files / "test_results.jsonl", *given, "--format", *options.split())
        ours, theirs = (
            json.loads(f"[{','.join(text.splitlines())}]" if options == "jsonl" else text)
            for text in (result.stdout, (files / expected).read_text())
        )
        assert (result.exit_code, len(ours)) == (1, len(theirs))
        assert ours == [pytest.approx(row, abs=1e-9) for row in theirs]

    def test_rules_need_no_baseline(self, files):
        code, rows = diagnosed(files / "test_results.jsonl", "--rules", files / "test_rules_without_baseline.yaml")
        assert code == 1
        assert len(rows) == 3
        assert "FailedTest" in rows[-1]["Category"]

    def test_the_baseline_is_the_same(self, files):
        results, *given = (
            files / f"test_generate_baseline_{name}"
            for name in ("results.jsonl", "diagnosis_rules.yaml", "summary_rules.yaml")
        )
        command("diagnose", results, "--write-baseline", "b.json", "--rules", given[0], "--summary-rules", given[1])
        assert json.loads(Path("b.json").read_text()) == {
            "kernel-launch/event_time": 0.0055,
            "kernel-launch/wall_time": 0.009,
            "mem-bw/d2h_bw": 26.22,
            "mem-bw/h2d_bw": 26.07,
        }
