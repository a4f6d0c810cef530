import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from tiny import run_here

from benchloom.tasks.train.batches import Packs, collate


def stats(packs):
    return json.loads(Path(packs, "stats.json").read_text())


def test_slots_real_tokens_and_targets_are_counted_apart():
    labels = [[-100, 0, 0], [-100] * 5 + [0, 0]]
    rows = [{"input_ids": np.zeros(len(row)), "labels": row, "position_ids": range(len(row))} for row in labels]
    batch = collate(rows, packed=False)
    assert (batch.samples, batch.padded_tokens, batch.tokens, batch.target_tokens) == (2, 14, 10, 4)
    assert batch.inputs["attention_mask"].sum() == 10


def test_packed_and_padded_batches_of_the_same_samples_learn_the_same(tmp_path, llama, packs):
    common = {"model": llama, "data": packs, "warmup": 1, "iterations": 2, "learning_rate": 0.01}
    packed = run_here("train", tmp_path, batching="packed", batch_size=stats(packs)["packs"], **common)
    padded = run_here("train", tmp_path, batching="padded", batch_size=12, **common)
    assert packed.column("loss") == pytest.approx(padded.column("loss"), rel=1e-4)
    assert packed.column("loss") == sorted(set(packed.column("loss")), reverse=True)
    assert packed.column("samples") == padded.column("samples") == [12] * 3
    assert packed.column("tokens") == padded.column("tokens") == [stats(packs)["tokens"]] * 3
    assert packed.column("warmup") == [True, False, False]


def test_ranks_share_an_epoch_with_no_sample_twice(tmp_path, packs):
    data = Packs(Path(packs), str(tmp_path))
    streams = [data.batches(packed=False, batch_size=2, seed=1, rank=rank, world_size=3) for rank in range(3)]
    rows = [row for stream in streams for _ in range(2) for row in next(stream).inputs["attention_mask"]]
    assert len({int(row.sum()) for row in rows}) == 12  # The samples' lengths all differ.


def test_limit_takes_the_first_packs_from_a_folder_of_any_name(tmp_path, llama, packs):
    folder = shutil.copytree(packs, tmp_path / "odd [name]")
    ran = run_here("train", tmp_path, model=llama, data=str(folder), limit=1, precision="bfloat16", iterations=2)
    assert (ran.status, len(set(ran.column("target_tokens")))) == ("ok", 1)


@pytest.mark.parametrize(
    ("change", "message"), [({"vocab_size": 50}, "has only 50 tokens"), ({"max_position_embeddings": 16}, "takes 16")]
)
def test_a_model_that_does_not_fit_the_packs_is_refused(tmp_path, packs, change, message):
    ran = run_here("train", tmp_path, model=tiny.llama(tmp_path / "model", **change), data=packs)
    assert (ran.status, ran.records["iterations"]) == ("failed", [])
    assert message in ran.error


def test_a_model_whose_packed_samples_see_each_other_is_refused(tmp_path, packs):
    from transformers import BloomConfig, BloomForCausalLM

    BloomForCausalLM(BloomConfig(vocab_size=259, hidden_size=16, n_layer=1, n_head=2)).save_pretrained("bloom")
    assert "packed samples see each other" in run_here("train", tmp_path, model="bloom", data=packs).error
    assert run_here("train", tmp_path, model="bloom", data=packs, batching="padded").status == "ok"
