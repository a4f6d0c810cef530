"""The microbenchmarks: what they count, and that they notice a wrong result."""

import itertools
import os
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from micro_ranks import QUICK, jobs_on_ranks, work
from tiny import run_here

from benchloom._campaign.plan import load_plan
from benchloom._core.peaks import peak_bytes_per_second, peak_flops
from benchloom._core.rows import Flag
from benchloom._core.trial import Trial
from benchloom.tasks.hardware import numa
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.hardware.exchanges import aligned_share
from benchloom.tasks.kinds import memory_bandwidth, sharding_matmul
from benchloom.tasks.kinds.collective import bandwidths
from benchloom.tasks.kinds.memory_bandwidth import MemoryBandwidth

OPERATIONS = ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"]


def spoil(monkeypatch, owner, name, after=0):
    """From its call number `after` on, the function gets the last value of its `out` wrong."""
    real, calls = getattr(owner, name), itertools.count()

    def spoilt(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if next(calls) >= after:
            result.detach().view(-1)[-1] += 1
        return result

    monkeypatch.setattr(owner, name, spoilt)


def test_a_tiny_kernel_is_timed_in_blocks_and_reported_per_call(tmp_path, monkeypatch):
    """Each call takes 10 µs, and reading the clock takes 20."""
    now = [0.0]
    monkeypatch.setattr(Clock, "now", lambda _: now.__setitem__(0, now[0] + 20e-6) or now[0])
    monkeypatch.setattr(torch.Tensor, "neg_", lambda _: now.__setitem__(0, now[0] + 10e-6))
    ran = run_here("kernel-launch", tmp_path, **QUICK)
    assert ran.column("series") == ["event"] * 3 + ["wall"] * 3
    assert ran.column("seconds") == pytest.approx([10e-6] * 6, rel=0.03)


def test_gemm_runs_every_precision_that_the_device_has(tmp_path):
    ran = run_here("gemm", tmp_path, precision="all", sizes=[32, 32], **QUICK)
    assert work(ran, "flops") == {f"{each}/32": 65536 for each in ("float64", "float32", "bfloat16", "float16", "int8")}


def test_stream_counts_the_bytes_read_and_written(tmp_path):
    ran = run_here("memory-bandwidth", tmp_path, size_bytes=1001, **QUICK)
    assert work(ran, "bytes") == {"copy": 2000, "scale": 2000, "add": 3000, "triad": 3000}


@pytest.mark.parametrize(("causal", "flops"), [(True, 2 * 3 * 100**2 * 8), (False, 4 * 3 * 100**2 * 8)])
def test_attention_counts_only_what_the_mask_leaves(tmp_path, causal, flops):
    ran = run_here("attention", tmp_path, lengths=[100], batch_size=1, heads=3, head_size=8, causal=causal, **QUICK)
    assert work(ran, "flops") == {"forward/100": flops, "backward/100": 2.5 * flops}


def test_burn_runs_for_its_duration_or_its_iterations(tmp_path, monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _, ticks=itertools.count(): next(ticks))  # noqa: B008
    assert run_here("burn", tmp_path, size=8, warmup=0).column("flops") == [8 * 2 * 8**3] * 20  # Three ticks each.
    assert len(run_here("burn", tmp_path, size=8, **QUICK).column("flops")) == 3


@pytest.mark.parametrize(
    ("kind", "settings", "owner", "name", "after", "message"),
    [
        ("gemm", {"sizes": [64]}, torch, "mm", 0, "of the float32 product of size 64 on cpu"),
        ("gemm", {"sizes": [64], "precision": "int8"}, torch, "_int_mm", 0, "of the int8 product"),
        ("burn", {"size": 64}, torch, "mm", 0, "of the first float32 product"),
        ("burn", {"size": 64}, torch, "mm", 16, r"1 value\(s\) changed in iteration 1"),
        ("memory-bandwidth", {"size_bytes": 64}, torch, "mul", 0, "of scale"),
        (
            "attention",
            {"lengths": [8], "batch_size": 1, "heads": 1},
            torch.nn.functional,
            "scaled_dot_product_attention",
            0,
            "attention",
        ),
    ],
)
def test_one_wrong_value_fails_the_trial(tmp_path, monkeypatch, kind, settings, owner, name, after, message):
    spoil(monkeypatch, owner, name, after)
    if kind == "attention":
        monkeypatch.setattr(torch.autograd, "grad", lambda *_, **__: None)
    ran = run_here(kind, tmp_path, **settings, **QUICK)
    assert ran.status == "failed"
    assert re.match(f"Wrong result.*{message}", ran.error)


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("gemm", {"precision": "float8"}, "float8 needs a GPU"),
        ("memory-bandwidth", {"operations": ["copy", "peer"]}, "peer needs a GPU"),
        *((kind, {}, "at least two ranks") for kind in ("collective", "sharding-matmul", "overlap")),
    ],
)
def test_what_the_hardware_cannot_run_is_unsupported(tmp_path, kind, settings, reason):
    ran = run_here(kind, tmp_path, **settings)
    assert ran.status == "unsupported"
    assert reason in ran.error


def test_a_known_device_reports_its_peaks(tmp_path, monkeypatch):
    monkeypatch.setattr("benchloom.tasks.hardware.device.cpu_name", lambda: "NVIDIA H100 80GB HBM3")
    assert run_here("gemm", tmp_path, sizes=[8], precision="bfloat16", **QUICK).metrics == {
        "peak_flops_per_second": 989e12
    }
    assert run_here("memory-bandwidth", tmp_path, size_bytes=8, **QUICK).metrics == {"peak_bytes_per_second": 3350e9}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_bandwidths_are_those_of_nccl_tests(real_data, operation):
    log = (real_data / "superbench" / f"nccl_{operation.replace('-', '')}.log").read_text()
    rows = [words for words in map(str.split, log.splitlines()) if len(words) >= 11 and words[0].isdigit()]
    assert len(rows) > 30
    for words in rows:
        for microseconds, *printed in (map(float, words[-8:-5]), map(float, words[-4:-1])):
            figures = bandwidths(operation, int(words[0]), microseconds / 1e6, ranks=8)
            assert [each / 1e9 for each in figures] == pytest.approx(printed, rel=1e-3, abs=0.006)


def test_bus_bandwidth_of_four_ranks():
    assert [bandwidths(each, 800, 2, 4) for each in OPERATIONS] == [(400, bus) for bus in (600, 300, 300, 400, 300)]


@given(st.integers(1, 2**31), st.sampled_from([2, 3, 6, 8, 24, 40, 48]) | st.integers(2, 4096), st.sampled_from([2, 4]))
def test_a_ranks_share_is_the_most_that_is_a_multiple_of_16_bytes(count, ranks, item_bytes):
    share_bytes = aligned_share(count, ranks, item_bytes) * item_bytes
    assert share_bytes % 16 == 0
    assert share_bytes == 16 or share_bytes * ranks <= count * item_bytes
    assert (share_bytes + 16) * ranks > count * item_bytes


@pytest.mark.parametrize(("precision", "share"), [("float32", 5332), ("bfloat16", 5328)])
def test_three_gpus_share_a_product_in_multiples_of_16_bytes(precision, share):
    assert sharding_matmul._share(SimpleNamespace(device=torch.device("cuda"), world_size=3), 16000, precision) == share


class TestAHostCopy:
    @pytest.fixture
    def copy(self, tmp_path, monkeypatch):
        """Copies on the CPU, for a GPU next to these CPUs. Gives the CPUs on which it pinned memory, and its rows."""
        address = SimpleNamespace(pci_domain_id=1, pci_bus_id=0x9A, pci_device_id=0)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: address)
        monkeypatch.setattr(numa, "_PCI_DEVICES", tmp_path)
        zeros, pinned_on = torch.zeros, []
        monkeypatch.setattr(
            torch, "zeros", lambda shape, pin_memory: pinned_on.append(os.sched_getaffinity(0)) or zeros(shape)
        )

        def run(operation, cpus):
            if cpus is not None:
                (tmp_path / "0001:9a:00.0").mkdir()
                (tmp_path / "0001:9a:00.0/local_cpulist").write_text(f"{cpus}\n")
            config, cpu = MemoryBandwidth(**QUICK), torch.device("cpu")
            trial = Trial(cpu, 0, 1, 0, config, Clock(cpu).now, tmp_path)
            return pinned_on, list(memory_bandwidth._host_copy(trial, operation, torch.arange(8.0), zeros(8)))

        return run

    @pytest.mark.parametrize("operation", ["host-to-device", "device-to-host"])
    def test_its_memory_is_taken_on_the_cpus_next_to_the_gpu(self, copy, operation):
        allowed = os.sched_getaffinity(0)
        pinned_on, rows = copy(operation, f"{max(allowed)}-{max(allowed) + 3},9000")
        assert (pinned_on, rows[0].facts) == ([{max(allowed)}], {"host_copy_cpus": [max(allowed)]})
        assert (rows[-1].bytes, os.sched_getaffinity(0)) == (32, allowed)

    @pytest.mark.parametrize(("cpus", "flagged"), [("9000-9001", True), ("", False), (None, False)])
    def test_it_runs_unbound_where_it_must_and_is_flagged_if_it_is_known_to_be_far(self, copy, cpus, flagged):
        pinned_on, rows = copy("host-to-device", cpus)
        assert (pinned_on, Flag("remote-memory") in rows) == ([os.sched_getaffinity(0)], flagged)

    def test_node_check_makes_it_on_one_gpu_at_a_time(self):
        configs = [case.config for step in load_plan("node-check").steps for case in step.cases]
        assert {each.parallel for each in configs if isinstance(each, MemoryBandwidth)} == {False}


@pytest.mark.parametrize(
    ("name", "precision", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", "float8", 1979),
        ("NVIDIA A100-SXM4-80GB", "int8", 624),
        ("NVIDIA A100-SXM4-80GB", "float8", None),
        ("NVIDIA GB200", "bfloat16", 2500),
        ("AMD Instinct MI300X VF", "float8", 2610),
        ("NVIDIA A10G", "float16", None),
    ],
)
def test_a_peak_goes_by_the_whole_name_and_the_precision(name, precision, teraflops):
    assert peak_flops(name, precision) == (teraflops and teraflops * 1e12)


def test_a_card_whose_memory_speed_is_unconfirmed_has_no_such_peak():
    assert [peak_bytes_per_second(name) for name in ("NVIDIA GB300", "NVIDIA GH200 480GB")] == [None, 4e12]


class TestOnThreeRanks:
    @pytest.fixture(scope="class")
    @classmethod
    def ran(cls, tmp_path_factory):
        return jobs_on_ranks(tmp_path_factory.mktemp("ranks"), 3)

    def test_collectives_name_the_bytes_that_they_really_sent(self, ran):
        for rank in ran["collective"]:
            assert list(work(rank, "seconds")) == [f"{each}/{size}" for each in OPERATIONS for size in (48, 3984)]
            seconds = defaultdict(float)
            for row in rank.records["iterations"]:
                seconds[row["series"]] += 0 if row["warmup"] else row["seconds"] / 2
            figures = {(row["series"], row["metric"]): row["value"] for row in rank.records["metrics"]}
            assert figures["all-reduce/3984", "bus_bytes_per_second"] == pytest.approx(
                3984 / seconds["all-reduce/3984"] * 4 / 3
            )

    def test_a_collective_that_delivers_nothing_is_caught(self, ran):
        assert [rank.error.startswith("Wrong result of all-to-all") for rank in ran["silent"]] == [True] * 3

    def test_the_ranks_share_one_product(self, ran):
        assert [work(rank, "flops") for rank in ran["sharded"]] == [{"all-reduce": 192, "all-gather": 192}] * 3

    def test_overlap_times_each_part_alone_and_both_together(self, ran):
        first = ran["overlap"][0]
        assert list(work(first, "seconds")) == ["all-reduce/alone", "mul/alone", "mul", "matmul/alone", "matmul"]
        assert first.column("series") == list(work(first, "seconds")) * 3  # They take turns.
        assert ("metrics" in first.records, first.flags) == (False, {"overlap-unknown"})  # Two rounds settle nothing.
