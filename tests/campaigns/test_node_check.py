"""The each-* placements."""

import json
import os
from pathlib import Path

import pytest
import torch
from commands import GUARD, benchloom, local, query, user_step, write_campaign
from fleets import command

from benchloom._core.expect import is_among
from benchloom._core.kinds import KINDS

A, B, C = (f"{os.uname().nodename}-{number}" for number in (1, 2, 3))


@pytest.mark.slow
class TestTheShippedCampaignOnThreeNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("node-check")
        smaller = {
            "memory-bandwidth.size_bytes": 2**16,
            "attention.heads": 1,
            "gemm.sizes": [32],
            "resnet.precision": "float32",
            "resnet.architecture": {"depths": [1], "hidden_sizes": [8], "embedding_size": 8},
            "burn.duration": 0.1,
        }
        settings = [f"--set=steps.{key}={json.dumps(value)}" for key, value in smaller.items()]
        result = benchloom("run", "node-check", *settings, env=local({}, {}, {}), cwd=folder)
        assert result.returncode == 0, result.stderr
        return folder / "results"

    def test_every_node_and_pair_is_measured(self, results):
        found = dict(query(results, "select step, list_sort(list(distinct node)) from summary group by step"))
        assert found.pop("pairs") == [f"{A}+{B}", f"{A}+{C}", f"{B}+{C}"]
        assert list(found.values()) == [[A, B, C]] * 9
        assert query(results, "select step, count(*) from trials where status != 'ok' group by step") == [("peer", 3)]

    def test_expect_can_name_every_figure(self, results):
        given = query(results, "select distinct kind, metric from summary")
        assert [(kind, metric) for kind, metric in given if not is_among(metric, KINDS[kind].config.reports)] == []

    def test_each_row_leads_to_the_node_that_ran_it(self, results):
        ran_on = """select placed_node = string_agg(distinct node, '+' order by node) from trials
            join ranks using (trial_id) group by trial_id, placed_node"""
        assert set(query(results, ran_on)) == {(True,)}
        assert query(results, "select count(*) from ranks anti join telemetry using (trial_id, rank)") == [(0,)]

    def test_nodes_run_at_the_same_time_and_each_has_one_trial(self, results):
        sharing = """select distinct list_has_any(split(a.placed_node, '+'), split(b.placed_node, '+'))
            from trials a join trials b
            on a.trial_id < b.trial_id and a.started_at < b.ended_at and b.started_at < a.ended_at"""
        assert query(results, sharing) == [(False,)]

    def test_the_export_has_superbenchs_keys_for_every_node(self, results):
        command("export", "--to", "superbench", "-o", "out", "--results", results)
        for node in (A, B, C):
            values = json.loads(Path("out/nodes", node, "results-summary.json").read_text())
            assert values.keys() >= {
                "kernel-launch/event_time",
                "gemm-flops/fp32_flops",
                "cpu-stream/triad_throughput",
                "nccl-bw/reducescatter_4096_busbw",
                "nccl-bw:pairs/allreduce_4096_time",
                "pytorch-sharding-matmul/allreduce_time",
                "pytorch-computation-communication-overlap/mul_time:1",
                "model-benchmarks/pytorch-resnet50/fp32_train_throughput",
                "gpu-burn/gpu_0_pass",
            }


THREE_GPUS = local({"gpus": 3})


@pytest.mark.parametrize(("counted", "fault"), [(0, "torch sees none"), (3, "torch cannot compute on GPU 0")])
def test_a_torch_that_cannot_use_the_gpus_is_refused_and_no_gpu_is_blamed(tmp_path, counted, fault):
    """torch's count is made up, as NVML's would be right. Starting CUDA then really fails."""
    guard = GUARD
    Path("sitecustomize.py").write_text(
        f"{guard.read_text()}\nimport torch\ntorch.cuda.device_count = lambda: {counted}"
    )
    keys = {"runtime_env": {"py_modules": ["sitecustomize.py"]}, "env": {"CUDA_VISIBLE_DEVICES": "99"}}
    campaign = write_campaign(tmp_path, {"mine": user_step("known", "python", placement="each-gpu", **keys)})
    result = benchloom("run", campaign, env=THREE_GPUS)
    assert result.returncode == 2, result.stderr
    assert f"cannot use its GPUs: {fault}" in result.stderr
    assert f"torch {torch.__version__} is built for" in result.stderr
    assert query("results", "from trials") == []


def test_each_gpu_has_its_own_trial_and_all_of_a_nodes_start_at_once(tmp_path):
    """torch sees none of the pretend GPUs, so each trial fails, and says which it was given."""
    campaign = write_campaign(
        tmp_path, {"mine": user_step("known", "python", placement="each-gpu", env={"CUDA_VISIBLE_DEVICES": ""})}
    )
    result = benchloom("run", campaign, env=THREE_GPUS)
    assert "Ray counts 3 GPU(s), but torch sees 0" in result.stderr
    assert "3 of 3 trials did not pass" in result.stderr
    asked = query("results", r"select placed_device, regexp_extract(error, 'needs GPU (\d)', 1) from trials order by 1")
    assert asked == [(f"cuda:{gpu}", str(gpu)) for gpu in range(3)]
    assert query("results", "select max(started_at) < min(ended_at) from trials") == [(True,)]
    assert command("diagnose", "latest").exit_code == 1
