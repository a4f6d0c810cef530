"""Packs in the real Trainer: `PackCollator`, a packed folder's README, and the callback's check of packs."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from commands import query
from datasets import Dataset, load_dataset
from hypothesis import given
from hypothesis import strategies as st
from tiny import byte_tokenizer
from training import FakeTime, gradients, one_at_a_time, sample
from transformers import AutoModelForCausalLM

from benchloom import PackCollator, ThroughputCallback
from benchloom._callback import collator
from benchloom._callback.samples import later_sample
from benchloom._campaign.inputs import Inputs
from benchloom.tasks.kinds.train.config import Train

PACKS = [
    [sample(9, 3), sample(5, first=40), sample(12, 6, 80)],
    [sample(7, first=9)],
    [sample(4, 1), sample(11, 9, 30)],
]
SAMPLES = [each for pack in PACKS for each in pack]
CHECKPOINTING = (
    "activation_checkpointing"
    if hasattr(transformers.TrainingArguments, "activation_checkpointing")
    else "gradient_checkpointing"
)
SHAPE = {"vocab_size": 259, "hidden_size": 16, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
MODELS = {
    "bloom": {"n_head": 2},  # It takes no positions.
    "mamba": {"state_size": 4},  # Its state runs through the row.
    # Its attention heeds the positions, and its other layer does not.
    "jamba": HEADS | {"attn_layer_offset": 1, "num_experts": 1, "use_mamba_kernels": False, "initializer_range": 0.1},
    "gpt2": {"n_head": 2},
    "mistral": HEADS | {"sliding_window": 4},
    "mixtral": HEADS | {"num_local_experts": 4, "output_router_logits": True},
}


@pytest.fixture(autouse=True)
def _no_hook_is_left_for_other_tests():
    yield
    collator._NEXT_MODEL.stop()


def row(pack):
    """Unlike in a packed folder, each sample's first token has a label."""
    return {
        "input_ids": [token for ids, _ in pack for token in ids],
        "labels": [label for ids, labels in pack for label in (ids[0], *labels[1:])],
        "position_ids": [position for ids, _ in pack for position in range(len(ids))],
        "seq_lengths": [len(ids) for ids, _ in pack],
    }


def built(name):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(name, **SHAPE, **MODELS[name])).save_pretrained(
        name
    )
    return name


def trainer(model, collate, *callbacks, rows=None, batch=1, **arguments):
    model = AutoModelForCausalLM.from_pretrained(model) if isinstance(model, str) else model
    rows = Dataset.from_list(list(map(row, PACKS))) if rows is None else rows
    sizes = {"per_device_train_batch_size": batch, "per_device_eval_batch_size": batch}
    quiet = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "num_train_epochs": 1, "max_grad_norm": 0}
    settings = transformers.TrainingArguments("out", train_sampling_strategy="sequential", **sizes | quiet | arguments)
    return transformers.Trainer(model, settings, collate, rows, rows, byte_tokenizer(), callbacks=list(callbacks))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize(
    ("batch", "more"),
    [
        (1, {"gradient_accumulation_steps": 3}),
        (3, {}),
        (3, {"remove_unused_columns": False, "use_cache": True}),
        (2, {"gradient_accumulation_steps": 2, "dataloader_num_workers": 1}),
    ],
    ids=str,
)
def test_loss_and_gradient_are_those_of_the_samples_alone(llama, attention, batch, more):
    loss, gradient = one_at_a_time(llama, SAMPLES)
    model = AutoModelForCausalLM.from_pretrained(llama, attn_implementation=attention)
    job = trainer(model, PackCollator(), ThroughputCallback(warmup=0, results="results"), batch=batch, **more)
    with gradients() as seen:
        assert job.train().training_loss == pytest.approx(loss, rel=1e-5)
    assert torch.allclose(seen[0].sort().values, gradient.sort().values, atol=1e-5)
    assert query("results", "select samples, tokens from iterations") == [(6, 48)]


@pytest.mark.parametrize("name", ["gpt2", "mistral"])
@pytest.mark.parametrize("batch", [1, 3])
def test_evaluation_has_the_samples_own_loss(name, batch):
    rows = Dataset.from_list(list(map(row, PACKS[:batch])))
    loss, _ = one_at_a_time(built(name), [each for pack in PACKS[:batch] for each in pack])
    assert trainer(name, PackCollator(), rows=rows, batch=batch).evaluate()["eval_loss"] == pytest.approx(
        loss, rel=1e-6
    )


@given(st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=4), min_size=1, max_size=3))
def test_flash_attentions_offsets_and_the_positions_mark_the_same_samples(lengths):
    batch = PackCollator()([row(list(map(sample, pack))) for pack in lengths])
    width = max(map(sum, lengths))
    pieces = [length for pack in lengths for length in (*pack, width - sum(pack)) if length]
    assert (batch["cu_seq_lens_q"].diff().tolist(), batch["max_length_k"]) == (pieces, max(pieces))
    assert batch["position_ids"].flatten().tolist() == [position for length in pieces for position in range(length)]
    assert (batch["labels"] != -100).sum() == sum(length - 1 for pack in lengths for length in pack)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["bloom", "mamba", "jamba"])
def test_a_model_that_cannot_keep_samples_apart_is_refused_until_they_are_unpacked(llama, name, workers):
    settings = {"batch": 3, "remove_unused_columns": False, "dataloader_num_workers": workers}
    job = trainer(built(name), PackCollator(), **settings)
    AutoModelForCausalLM.from_pretrained(llama)(torch.tensor([[1, 2]]))  # Another model runs first.
    with gradients() as updates:
        for call in (job.train, job.evaluate):
            with pytest.raises(ValueError, match=r"packed samples see each other.*PackCollator\(unpack=True\)"):
                call()
    assert updates == []
    unpacked = trainer(name, PackCollator(unpack=True), **settings).evaluate()["eval_loss"]
    assert unpacked == pytest.approx(one_at_a_time(name, SAMPLES)[0], rel=1e-6)


def test_each_model_that_a_collator_serves_is_checked_once(llama):
    collate, passes = PackCollator(), []
    sound, unsound = map(AutoModelForCausalLM.from_pretrained, (llama, built("gpt2")))
    sound.register_forward_pre_hook(lambda *_: passes.append(1))
    for _ in range(3):
        sound(**collate([row(PACKS[0])]))
    assert len(passes) == 3 + 4
    sound.forward(**collate([row(PACKS[0])]))  # The first module to be called is then its base model.
    unsound.transformer.wpe.register_forward_pre_hook(lambda _, args: torch.arange(args[0].shape[1])[None])
    with pytest.raises(ValueError, match="see their place in the pack"):
        unsound(**collate([row(PACKS[0])]))


def test_flash_attention_is_refused_the_cut_offsets_of_a_streamed_batch(llama):
    rows = Dataset.from_list(list(map(row, PACKS))).to_iterable_dataset()
    transformers.AttentionInterface.register("pretend_flash", transformers.AttentionInterface()["sdpa"])
    job = trainer(llama, PackCollator(), rows=rows, batch=3, max_steps=1)
    assert job.train().training_loss == pytest.approx(one_at_a_time(llama, SAMPLES)[0], rel=1e-5)
    job = trainer(llama, PackCollator(), rows=rows, batch=3, max_steps=1)
    job.model.config._attn_implementation = "pretend_flash"
    with pytest.raises(ValueError, match="dispatch_batches"):
        job.train()


def test_rows_that_no_longer_say_where_samples_start_are_refused():
    with pytest.raises(ValueError, match="neither seq_lengths nor position_ids"):
        trainer(built("bloom"), PackCollator()).train()
    with pytest.raises(ValueError, match=r"8 input_ids and 26 labels, but its samples have the lengths \[9, 5, 12\]"):
        PackCollator()([row(PACKS[0]) | {"input_ids": [5] * 8}])


def test_the_readmes_lines_train_on_the_folder(llama, packs):
    [code] = re.findall(r"```python\n(.*?)```", Path(packs, "README.md").read_text(), re.DOTALL)
    exec(code, names := {"MODEL": llama, "FOLDER": packs})
    assert names["trainer"].state.global_step == len(load_dataset(packs)["train"]) > 1
    before, after = (AutoModelForCausalLM.from_pretrained(name).lm_head.weight for name in (llama, "trained"))
    assert not torch.equal(before, after)


def test_the_readme_is_no_part_of_the_packs_digest(llama, packs):
    def digest(folder):
        return Inputs().digests(Train(model=llama, data=str(folder)))["data"]

    older = Path(shutil.copytree(packs, "older")).absolute()
    (older / "README.md").unlink()
    assert digest(older) == digest(packs)
    (older / "README.md").write_text("The user's own counts, as it always did.")
    assert digest(older) != digest(packs)


def without(*names):
    return lambda rows: {name: each for name, each in PackCollator()(rows).items() if name not in (*names, "seq_idx")}


@pytest.mark.parametrize(
    ("collate", "more"),
    [(None, {}), (None, {"bf16": True}), (without("use_cache"), {"use_cache": True})],
    ids=["a mask", "a mask in bfloat16", "a cache"],
)
def test_the_callback_stops_samples_that_attend_to_each_other(llama, collate, more):
    rows = Dataset.from_list(list(map(row, [PACKS[1], PACKS[0], PACKS[2]])))
    job = trainer(llama, collate, ThroughputCallback(results="results"), rows=rows, **more)
    with pytest.raises(ValueError, match=r"attend to each other.*PackCollator"):
        job.train()
    assert job.state.global_step == 2  # The first row has one sample.
    assert query("results", "select status, error like '%attend to each other%' from trials") == [("failed", True)]


def test_the_callback_finds_packs_whose_positions_the_trainer_removed(packs):
    rows = load_dataset(packs, split="train")
    with pytest.raises(ValueError, match="attend to each other"):
        trainer(built("bloom"), None, ThroughputCallback(), rows=rows).train()
    settings = {"rows": rows, "remove_unused_columns": False, "max_steps": 2}
    assert (
        trainer("bloom", PackCollator(unpack=True), ThroughputCallback(warmup=0), **settings).train().global_step == 2
    )


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("gpt2", {"neftune_noise_alpha": 5}),
        ("gpt2", {"use_cache": True, CHECKPOINTING: True}),  # Checkpointing switches the cache off.
        ("mixtral", {"bf16": True}),
    ],
    ids=str,
)
def test_the_callback_leaves_a_sound_run_as_it_was(name, more, monkeypatch):
    def weights(*callbacks):
        job = trainer(built(name), without("use_cache"), *callbacks, **more)
        job.model.register_forward_hook(lambda *_: clock.pass_(10))
        return job.train().metrics, torch.cat([each.flatten() for each in job.model.parameters()])

    with FakeTime(monkeypatch) as clock:
        (_, plain), (metrics, watched) = weights(), weights(ThroughputCallback(warmup=0))
    assert torch.equal(plain, watched)
    assert (metrics["train_steady_runtime"], clock.now) == (3 * 11, 2 * 3 * 11 + 2 * 10)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"position_ids": [[0, 1, 2, 0, 1, 2]]}, (0, 3, 6)),
        ({"cu_seq_lens_q": [0, 2, 4, 6], "position_ids": [[0, 1, 2, 3, 4, 5]]}, (0, 2, 4)),
        ({"position_ids": [[0, 1, 2, 3, 2, 3]]}, None),  # Two answers share a prompt.
        ({"position_ids": [[1, 1, 0, 1, 2, 3]], "attention_mask": [[0, 0, 1, 1, 1, 1]]}, None),
        ({"position_ids": [[0, 1, 2, 3, 0, 0]], "input_ids": [[4, 5, 6, 7, 0, 0]]}, None),
    ],
)
def test_only_a_sample_behind_another_is_tried(inputs, expected):
    inputs = {"input_ids": [[4, 5, 6, 7, 8, 9]]} | inputs
    assert later_sample({name: torch.tensor(each) for name, each in inputs.items()}, 0) == expected
