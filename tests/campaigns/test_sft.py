"""The shipped `sft` campaign."""

import json
import os
import signal

import pytest
from commands import eventually, local, query, started


@pytest.mark.slow
class TestTheShippedSftCampaignShrunk:
    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory, llama, chats):
        """With one more step, a rank of which is killed as it trains."""
        folder = tmp_path_factory.mktemp("sft")
        shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        settings = {
            "chats": {"data": str(chats), "tokenizer": llama, "max_length": 128},
            "finetune": {"gpus": 0, "ranks": 2, "iterations": 3, "profile": True, "architecture": shape}
            | {"compile": False},
            "doomed": {"kind": "train", "model": llama, "ranks": 2, "gpus": 0, "duration": "1h", "log_every": 1000},
        }
        options = [
            f"--set=steps.{step}.{key}={json.dumps(value)}"
            for step in settings
            for key, value in settings[step].items()
        ]
        with started("run", "sft", "--set=repeats=1", *options, env=local(), cwd=folder, log=folder / "log") as run:
            victim = """select distinct pid from ranks join iterations using (trial_id, rank)
                where rank = 1 and padded_tokens = 512"""
            [(pid,)] = eventually(lambda: query(folder / "results", victim) or run.poll())
            os.kill(pid, signal.SIGKILL)
            assert run.wait(120) == 1
        return folder

    def test_the_summary_and_the_block_agree(self, folder):
        [row] = query(
            folder / "results",
            """select samples_per_second, tokens_per_second, tflops_per_second, padding_share, mfu,
                rank_lag_seconds is not null and peak_memory_bytes > 0 and median_seconds <= p99_seconds
            from train_summary""",
        )
        stored = dict(query(folder / "results", "select metric, value from summary where step = 'finetune'"))
        steady = [stored[f"train_steady_{work}_per_second"] for work in ("samples", "tokens", "tflops")]
        assert row == (*map(pytest.approx, steady), 0, None, True)
        log = (folder / "log").read_text()
        assert (log.count("***** train metrics *****"), log.count("train_step_samples_per_second")) == (1, 6)

    def test_the_trace_is_kept_with_the_run(self, folder):
        [trace] = folder.glob("results/runs/*/profiles/finetune-*/trace.json")
        assert json.loads(trace.read_text())["traceEvents"]

    def test_a_rank_that_dies_ends_its_trial(self, folder):
        [(status, error)] = query(folder / "results", "select status, error from trials where step = 'doomed'")
        assert status == "failed"
        assert error.startswith("Rank 1: The process died")
        assert "batch_size is 1" in error
