"""The shipped `recipes` campaign, and `batch_size: auto` across a case's repeats."""

import json

import pytest
from commands import benchloom, local, query, write_campaign


@pytest.mark.slow
def test_recipes_ends_with_its_winner_and_a_recipe_that_does_not_fit_fails_nothing(llama, chats):
    huge = {"vocab_size": 2**36}
    keys = {"model": llama, "weights": "random", "data": str(chats), "max_length": 40, "price_per_gpu_hour": 3600}
    keys |= {"loss": "chunked", "gradient_checkpointing": False, "matrix.architecture": [huge, {}]}
    options = [f"--set=steps.finetune.{key}={json.dumps(value)}" for key, value in keys.items()]
    ran = benchloom("run", "recipes", "--set=repeats=1", *options, "--format=markdown", env=local())
    assert ran.returncode == 0, ran.stderr
    ranking = ran.stdout.partition("Ranking of finetune")[2]
    assert ranking.partition("an epoch takes")[0].count("does not fit") == 2
    assert "Could not tell which case is fastest" in ranking
    assert "Packing dropped or cut" in ranking
    rows = query("results", "select trained_parameters, epoch_cost / epoch_seconds from train_summary order by all")
    assert rows == [(2 * 16 * (4 * 32 + 3 * 48), pytest.approx(1)), (13_488, pytest.approx(1))]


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
