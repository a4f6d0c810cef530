"""The shipped `recipes` campaign, and `batch_size: auto` across a case's repeats."""

import json

import pytest
from commands import benchloom, local, query, write_campaign

from benchloom._campaign.plan import load_plan


@pytest.mark.slow
def test_recipes_ends_with_its_winner_and_a_recipe_that_does_not_fit_fails_nothing(llama, chats):
    huge = {"vocab_size": 2**36}
    keys = {"model": llama, "weights": "random", "data": str(chats), "max_length": 40, "price_per_gpu_hour": 3600}
    keys |= {"iterations": 60, "gradient_checkpointing": False, "matrix.architecture": [huge, {}]}
    options = [f"--set=steps.finetune.{key}={json.dumps(value)}" for key, value in keys.items()]
    ran = benchloom("run", "recipes", "--set=repeats=1", *options, "--format=markdown", env=local())
    assert ran.returncode == 0, ran.stderr
    ranking = ran.stdout.partition("Ranking of finetune")[2]
    assert ranking.partition("epoch takes")[0].count("does not fit") == 2
    assert "The loss is of 2 samples" in ranking
    assert "Packing dropped or cut" in ranking
    columns = "trained_parameters, (params ->> 'learning_rate')::double, epoch_cost / epoch_seconds"
    rows = query("results", f"select {columns} from train_summary order by all")
    assert rows == [(2 * 16 * (4 * 32 + 3 * 48), 2e-4, pytest.approx(1)), (13_488, 2e-5, pytest.approx(1))]


@pytest.mark.slow
def test_a_fast_recipe_with_a_useless_learning_rate_loses_to_a_slower_one_that_learns(tmp_path, llama, chats):
    step = {"kind": "train", "model": llama, "data": str(chats), "held_out": 3, "max_length": 128, "gpus": 0}
    step["matrix"] = {"learning_rate": [1e-9, 0.01], "gradient_accumulation": [1, 8]}
    step["exclude"] = [dict(zip(step["matrix"], each, strict=True)) for each in [(1e-9, 8), (0.01, 1)]]
    ran = benchloom("run", write_campaign(tmp_path, {"tune": step}, repeats=1), "--format=markdown", env=local())
    assert ran.returncode == 0, ran.stderr
    assert "The winner is learning_rate=0.01, gradient_accumulation=8" in ran.stdout.replace("\\", "")
    sql = "select outcome, final_loss < initial_loss - 1 from time_to_loss order by measured_tokens"
    assert query("results", sql) == [("did not learn", False), ("reached", True)]


def test_one_trial_probes_and_every_repeat_measures_with_its_size_also_after_a_resume(tmp_path, llama, packs):
    step = {"kind": "train", "model": llama, "data": packs, "batch_size": "auto", "limit": 4, "ranks": 2, "gpus": 0}
    campaign = write_campaign(tmp_path, {"train": step | {"warmup": 0, "iterations": 2}}, repeats=2)
    ran = benchloom("run", campaign, env=local())
    assert ran.returncode == 0, ran.stderr
    [(last,)] = query("results", "select trial_id from trials where repeat = 1")
    for file in tmp_path.glob(f"results/runs/*/*/{last}*.parquet"):
        file.unlink()
    ran = benchloom("run", "--resume", "latest", env=local())
    assert ran.returncode == 0, ran.stderr
    trials = """select config ->> 'batch_size', details ->> 'batch_size', details ->> '$.probes[*].batch_size',
        (select count(*) from iterations where iterations.trial_id = trials.trial_id),
        (select count(*) from ranks where ranks.trial_id = trials.trial_id)
        from trials order by repeat"""
    assert query("results", trials) == [("auto", "2", ["1", "2"], 4, 2), ("auto", "2", [], 4, 2)]
    assert query("results", "select batch_size, repeats from train_summary") == [(2, 2)]


def test_recipes_gives_adapters_a_higher_learning_rate():
    [step] = load_plan("recipes").steps
    recipes = [(bool(c.config.lora), c.config.learning_rate, c.config.gradient_checkpointing) for c in step.cases]
    assert recipes == [(False, 2e-5, False), (True, 2e-4, False), (True, 2e-4, True)]
