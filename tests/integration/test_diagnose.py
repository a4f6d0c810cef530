"""`benchloom diagnose` with no rules."""

import json

import numpy as np
import pytest
from fleets import command, diagnosed, store, trial

from benchloom._analysis.diagnosis.outliers import Reading, outliers
from benchloom._core.errors import InputError


def fleet(nodes="abc", gpus=2, **changed):
    """`a1=...` replaces the trial of GPU 1 on node a."""
    usual = {f"{node}{gpu}": trial(node, gpu, 1 + gpu / 100) for node in nodes for gpu in range(gpus)}
    return [each for each in (usual | changed).values() if each]


def defects(*trials, **keys):
    code, rows = diagnosed(store(*trials, **keys).id)
    found = [(row["node"], row["device"], row["detail"]) for row in rows if row["verdict"] == "defective"]
    assert code == bool(found)
    return found


def simulated(rng, checks, slow=None):
    """Those accused among 64 devices with 1% noise. The slow one is 10% slow in one check."""
    speeds = rng.normal(1, 0.01, (checks, 64))
    if slow is not None:
        speeds[0, slow] *= 0.9
    readings = (
        Reading(str(n), None, "m", "f", str(check), "higher", speed) for (check, n), speed in np.ndenumerate(speeds)
    )
    return {int(finding.node) for finding in outliers(readings)}


@pytest.mark.parametrize(("checks", "fleets"), [(1, 1000), (50, 100)])
@pytest.mark.slow
def test_one_slow_device_in_64_is_always_found_and_healthy_ones_rarely_accused(checks, fleets):
    rng = np.random.default_rng(0)
    assert all(slow in simulated(rng, checks, slow) for slow in rng.integers(64, size=fleets))
    assert sum(bool(simulated(rng, checks)) for _ in range(fleets)) < 0.05 * fleets


def test_a_slow_gpu_is_named_with_its_figure_and_the_fleets():
    store(*fleet(b1=trial("b", 1, 1.25), c1=trial("c", 1, 0.5), a1=trial("a", 1, 1)))
    code, [row] = diagnosed("latest")
    assert (code, row["node"], row["device"], row["check"]) == (1, "b", "cuda:1", "gemm 8192 flops_per_second")
    assert (row["value"], row["fleet"], row["detail"]) == (8e11, 1e12, "20.0% below the median of 6 (H100)")
    shown = command("diagnose", "fleet@latest")
    assert "Defective: b" in shown.stderr
    assert shown.stdout.count("800 GFLOP/s") == shown.stdout.count("1 TFLOP/s") == 1
    assert "| 800 GFLOP/s | 1 TFLOP/s |" in command("diagnose", "latest", "--format", "markdown").stdout
    assert max(map(len, shown.stdout.splitlines())) <= 100


def test_a_figure_is_shown_in_the_unit_that_its_benchmark_gave():
    def node(name, value):
        return trial(name, None, 1, metrics=[{"metric": "draw", "value": value, "unit": "W", "better": "lower"}])

    store(node("a", 300), node("b", 300), node("c", 450))
    assert "| 450 W | 300 W |" in command("diagnose", "latest", "--format", "markdown").stdout


def test_a_long_name_of_a_node_stays_whole():
    name = "ip-10-120-113-201.us-west-2.compute.internal"
    store(*fleet(), trial(name, 0, 1.25))
    assert name in command("diagnose", "latest").stdout


def test_a_device_is_compared_only_with_its_own_model():
    assert defects(*fleet(), trial("d", 0, 3, model="A100")) == []
    assert "A100: fewer than 3" in diagnosed("latest")[1][0]["detail"]


def test_for_a_time_slow_is_high():
    launches = [trial("a", gpu, seconds, kind="kernel-launch", work={}) for gpu, seconds in enumerate((5, 5, 5, 1, 6))]
    assert defects(*launches) == [("a", "cuda:4", "20.0% above the median of 5 (H100)")]


@pytest.mark.parametrize(
    ("changed", "device", "detail"),
    [
        (trial("b", 1, status="failed", error="Wrong result\nmore"), "cuda:1", "failed: Wrong result"),
        (trial("b", 1, 1, flags=["throttled"]), "cuda:1", "Heat or its power supply slowed the GPU"),
        (trial("b", 1, 1, status="unsupported"), "cuda:1", "missing, though 5 like it have it"),
        (trial("b", 1, 1, flags=["non-finite"]), "cuda:1", "A loss or a metric was NaN or infinite"),
        (None, None, "it has fewer than most nodes with H100"),
    ],
)
def test_what_failed_or_is_missing_is_no_pass(changed, device, detail):
    assert defects(*fleet(b1=changed)) == [("b", device, detail)]


@pytest.mark.parametrize(
    ("status", "error", "verdicts"),
    [
        ("cancelled", "The run was stopped.", []),
        ("blocked", "It needs a, which did not pass.", []),
        ("failed", "Node b has left the cluster.", ["warning"]),
        ("failed", "Wrong result of a product on cuda:1", ["defective"]),
    ],
)
def test_a_later_pass_clears_all_but_a_wrong_result(status, error, verdicts):
    first = trial("b", 1, 9, attempt=0, status=status, error=error, flags=["wrong-result"] * ("Wrong" in error))
    store(first, *fleet(b1=trial("b", 1, 1, attempt=1)))
    code, rows = diagnosed("latest")
    assert [(row["verdict"], row["node"], row["device"]) for row in rows] == [(v, "b", "cuda:1") for v in verdicts]
    assert code == ("defective" in verdicts)


def test_a_run_that_did_not_finish_is_no_pass():
    assert defects(*fleet(), status="cancelled") == [
        (None, None, "the run is cancelled, so some devices may not have been checked")
    ]


def test_a_run_with_nothing_by_node_is_refused():
    with pytest.raises(InputError, match="has none"):
        diagnosed("latest")
    store({"trials": [trial("a")["trials"][0] | {"placed_node": None}]})
    with pytest.raises(InputError, match="no figures by node"):
        diagnosed("latest")


def test_a_whole_fleet_far_below_its_peak_gets_a_warning():
    peak = [{"metric": "peak_flops_per_second", "value": 4e12}]
    store(*(trial("a", gpu, 1, metrics=peak) for gpu in range(3)))
    code, [row] = diagnosed("latest")
    assert (code, row["verdict"], row["detail"]) == (0, "warning", "H100: the whole fleet is at 25% of its peak")


@pytest.mark.parametrize(
    ("model", "series", "precision", "share", "warned"),
    [
        ("NVIDIA H200", "8192", "bfloat16", 0.48, True),
        ("NVIDIA H200", "8192", "bfloat16", 0.52, False),
        ("AMD Instinct MI300X", "8192", "bfloat16", 0.45, False),
        ("AMD Instinct MI300X", "8192", "bfloat16", 0.3, True),
        ("NVIDIA H200", "8192", "int8", 0.3, False),
        ("NVIDIA H200", "int8/8192", "all", 0.3, False),
        ("NVIDIA H200", "float16/8192", "all", 0.3, True),
    ],
)
def test_far_below_is_measured_against_what_a_sound_card_reaches(model, series, precision, share, warned):
    peak = [{"metric": "peak_flops_per_second", "value": 1e12 / share}]
    keys = {"model": model, "series": series, "config": {"precision": precision}, "metrics": peak}
    store(*(trial("a", gpu, 1, **keys) for gpu in range(3)))
    assert len(diagnosed("latest")[1]) == warned


def test_a_gpu_to_repair_is_named_by_its_uuid_also_where_it_failed_before_it_could_say():
    def known(each):
        each["ranks"][0]["device_uuid"] = f"GPU-{each['ranks'][0]['node']}{each['ranks'][0]['device'][-1]}"
        return each

    store(*map(known, fleet(b1=trial("b", 1, 2))), trial("c", 0, step="burn", status="failed", error="no luck"))
    assert [(row["node"], row["uuid"]) for row in diagnosed("latest")[1]] == [("b", "GPU-b1"), ("c", "GPU-c0")]
    assert "On b, cuda:1 is GPU-b1" in command("diagnose", "latest").stderr


def test_checks_that_need_telemetry_are_said_to_be_skipped_without_it():
    sensors = {"a": {}, "b": {"throttle_reasons": [], "gpu_processes": 1}}
    sensors["c"] = sensors["b"] | {"ecc_uncorrected": 0}
    store(*(each | {"telemetry": [{"rank": 0} | sensors[each["ranks"][0]["node"]]]} for each in fleet()))
    code, rows = diagnosed("latest")
    skipped = "no telemetry from cuda:0, cuda:1, so these checks were skipped:"
    assert (code, [(row["verdict"], row["node"], row["detail"]) for row in rows]) == (
        0,
        [
            ("warning", "a", f"{skipped} heat and power, memory errors, other processes"),
            ("warning", "b", f"{skipped} memory errors"),
        ],
    )


@pytest.mark.parametrize(
    ("series", "parallel", "flags", "verdict"),
    [
        ("host-to-device", False, [], "defective"),
        ("host-to-device", True, [], "warning"),
        ("device-to-host", False, ["remote-memory"], "warning"),
        ("copy", True, [], "defective"),
    ],
)
def test_a_slow_host_copy_condemns_only_a_gpu_that_had_its_link_and_its_memory(series, parallel, flags, verdict):
    keys = {"kind": "memory-bandwidth", "series": series, "work": {"bytes": 1}, "config": {"parallel": parallel}}
    store(trial("a", 0, 1.3, flags=flags, **keys), *(trial("a", gpu, 1, **keys) for gpu in range(1, 6)))
    assert [(row["verdict"], row["device"]) for row in diagnosed("latest")[1]] == [(verdict, "cuda:0")]


@pytest.mark.parametrize(("is_slow", "named"), [(lambda pair: pair == "b+d", "b+d"), (lambda pair: "c" in pair, "c")])
def test_pairs_tell_a_bad_link_from_a_bad_node(is_slow, named):
    pairs = [f"{a}+{b}" for a in "abcdef" for b in "abcdef" if a < b]
    found = defects(*(trial(pair, None, *[1 + is_slow(pair)] * 2, kind="collective", work={}) for pair in pairs))
    assert [node for node, _, _ in found] == [named]


@pytest.mark.parametrize("nodes", ["abc", "abcd"])
def test_a_bad_node_is_found_though_it_spoils_most_pairs(nodes):
    pairs = [f"{a}+{b}" for a in nodes for b in nodes if a < b]
    found = defects(*(trial(pair, None, *[1 + 9 * ("a" in pair)] * 2, kind="collective", work={}) for pair in pairs))
    assert [node for node, _, _ in found] == ["a"]


def test_half_of_a_fleet_cannot_hide():
    assert [node for node, _, _ in defects(*fleet("ab", a0=trial("a", 0, 2), a1=trial("a", 1, 2)))] == ["a", "a"]


def test_a_gpu_is_not_asked_for_anothers_link():
    copy = {"kind": "memory-bandwidth", "work": {"bytes": 1}}
    links = {f"{node}{gpu}": trial(node, gpu, 1, series=f"peer/{1 - gpu}", **copy) for node in "abcd" for gpu in (0, 1)}
    links["a1"] = trial("a", 1, 1, status="failed", error="no luck", **copy)
    assert defects(*links.values()) == [("a", "cuda:1", "failed: no luck")]


def test_a_node_with_a_dead_driver_is_told_from_one_with_no_gpu():
    misfits = (trial(node, None, status="unsupported", config={"placement": "each-gpu"}) for node in ("dead", "head"))
    run = store(*fleet(), *misfits)
    cards = {"pcie": [{"class": "gpu", "vendor": "0x10de"}] * 2}
    run.write("nodes", "part", [{"node": "dead", "info": json.dumps(cards)}, {"node": "head", "info": "{}"}])
    found = [(row["verdict"], row["node"]) for row in diagnosed("latest")[1]]
    assert found == [("defective", "dead"), ("not judged", "dead"), ("not judged", "head")]


@pytest.mark.parametrize(("hosts", "verdict"), [("xyz", "defective"), ("xxx", "warning")])
def test_nodes_that_share_a_cpu_are_not_condemned_for_it(hosts, verdict):
    run = store(*(trial(node, None, 1 + (node == "a"), config={"gpus": 0}) for node in "abc"))
    run.write(
        "nodes", "part", [{"node": n, "info": json.dumps({"host": h})} for n, h in zip("abc", hosts, strict=True)]
    )
    assert [(row["verdict"], row["node"]) for row in diagnosed("latest")[1]] == [(verdict, "a")]


def test_a_failed_burn_or_an_ecc_error_in_a_file_is_a_defect(tmp_path):
    healthy = {"gpu-burn/gpu_0_pass": 1, "monitor/gpu_uncorrected_ecc:0": 0}
    nodes = {"a": {}, "b": {"gpu-burn/gpu_0_pass": 0}, "c": {"monitor/gpu_uncorrected_ecc:0": 7}}
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"node": n} | healthy | v) + "\n" for n, v in nodes.items()))
    assert [row["node"] for row in diagnosed("a.jsonl")[1]] == ["b", "c"]


def test_a_run_is_named_by_its_start_or_its_age():
    first, second = store(*fleet(b1=None)), store(*fleet())
    names = (first.id[:-1], "fleet@previous", second.id, "latest", second.folder)
    assert [diagnosed(name)[0] for name in names] == [1, 1, 0, 0, 0]
    for name, message in (("2", "starts 2 runs"), ("other@latest", "no run 'other@latest'"), ("a.jsonl", "no file")):
        with pytest.raises(InputError, match=message):
            diagnosed(name)


def test_superbenchs_own_results_need_no_rules(real_data):
    code, rows = diagnosed(real_data / "superbench" / "test_results.jsonl")
    found = {(row["node"], row["device"], row["check"]) for row in rows}
    assert found >= {
        ("sb-validation-01", "0", "kernel-launch/event_overhead"),
        ("sb-validation-03", None, "mem-bw/return_code"),
    }
    assert code == 1
    assert "sb-validation-02" not in {row["node"] for row in rows}


def test_a_program_that_ran_and_left_its_test_out_is_named():
    outcomes = {
        "a": {"error": "dcgmi diag did not run every test", "details": "{}"},
        "b": {"error": "b lacks the program dcgmi.", "details": "{}"},  # As 0.2.0 stored it.
        "c": {"error": "No dcgmi.", "details": '{"lacks": "program"}'},
    }
    skipped = [trial(node, kind="command", status="unsupported", **row) for node, row in outcomes.items()]
    store(*skipped, *(trial(node, 0, 1.0) for node in "abc"))
    assert [(row["verdict"], row["node"]) for row in diagnosed("latest")[1] if row["check"] == "command"] == [
        ("warning", "a")
    ]


def test_a_node_with_fewer_links_than_its_peers_is_defective():
    def node(name, count):
        links = {"metric": "links", "value": count, "better": "higher", "role": "score"}
        return trial(name, None, 1.0, kind="command", metrics=[links])

    store(node("a", 56), node("b", 56), node("c", 24))
    assert [row["node"] for row in diagnosed("latest")[1] if row["verdict"] == "defective"] == ["c"]
