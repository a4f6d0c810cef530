"""The CUDA paths of `PackCollator`, of the callback's check of packs, and of an export's script."""

import json
import subprocess
import sys

import pytest
import tiny
import transformers
from datasets import load_dataset
from handover import export, measure, new_run, store
from training import one_at_a_time

from benchloom import PackCollator, ThroughputCallback

pytestmark = pytest.mark.gpu

BFLOAT16 = {"precision": "bfloat16", "weight_precision": "bfloat16"}


@pytest.fixture
def model(tmp_path):
    return tiny.llama(tmp_path / "llama", hidden_size=128, num_attention_heads=4, initializer_range=0.05)


@pytest.mark.parametrize("attention", ["sdpa", "flash_attention_2"])
def test_packs_have_their_samples_loss_and_a_mask_is_stopped(model, packs, attention):
    if attention != "sdpa":
        pytest.importorskip("flash_attn")
    rows = load_dataset(packs, split="train").select(range(3))

    def loss(collate, batch):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(
            model, attn_implementation=attention, dtype="bfloat16"
        )
        settings = transformers.TrainingArguments("out", per_device_train_batch_size=batch, num_train_epochs=1)
        settings._n_gpu = 1
        more = {"processing_class": tiny.byte_tokenizer(), "callbacks": [ThroughputCallback(warmup=0)]}
        return transformers.Trainer(loaded, settings, collate, rows, **more).train().training_loss

    alone = PackCollator(unpack=True)(list(rows))
    expected, _ = one_at_a_time(model, list(zip(alone["input_ids"].tolist(), alone["labels"].tolist(), strict=True)))
    assert loss(PackCollator(), 3) == pytest.approx(expected, rel=5e-3)
    if attention == "sdpa":  # Flash attention drops a mask of ones.
        with pytest.raises(ValueError, match="attend to each other"):
            loss(None, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "tf32"},
        {"precision": "float16"},
        BFLOAT16 | {"compile": "blocks"},
        BFLOAT16 | {"lora": {"rank": 8}, "learning_rate": 1e-2},
        BFLOAT16 | {"strategy": "fsdp"},
    ],
    ids=str,
)
def test_trl_reaches_the_measured_loss(model, chats, settings, monkeypatch):
    pytest.importorskip("trl")
    steps = {"max_length": 128, "held_out": 3, "warmup": 0, "iterations": 8, "learning_rate": 1e-3}
    settings = {"model": model, "data": str(chats), "gpus": 1, **steps, **settings}
    store(new_run(), ran := measure(**settings), settings)
    assert ran.metrics["held_out_loss"] < 0.9 * ran.metrics["initial_held_out_loss"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"] * ("strategy" in settings)
    subprocess.run([sys.executable, *launcher, (folder := export()) / "train.py", "--max_steps=8"], check=True)
    reached = json.loads((folder / "model/train_results.json").read_text())["held_out_loss"]
    assert reached == pytest.approx(ran.metrics["held_out_loss"], rel=0.02)
