"""`ThroughputCallback`, in the real Trainer."""

import json

import pytest
import torch
import transformers
from commands import query
from hypothesis import given
from hypothesis import strategies as st
from tiny import byte_tokenizer
from torch.utils.checkpoint import checkpoint
from training import FakeTime, one_at_a_time, sample, trainer

from benchloom import ThroughputCallback
from benchloom._callback.passes import PassCounter
from benchloom._callback.samples import find_samples

STEPS = "select samples, tokens, padded_tokens, target_tokens, seconds from iterations order by iteration"


@pytest.fixture
def clock(monkeypatch):
    with FakeTime(monkeypatch) as fake:
        yield fake


def recording(**settings):
    return ThroughputCallback(**{"warmup": 0, "results": "results", **settings})


def test_accumulated_batches_and_a_short_last_one_are_counted_as_they_were(llama, clock, capsys):
    samples, clock.steps = [sample(length, 2) for length in (10, 20, 30, 40, 3, 7, 5)], [2, 4]
    job = trainer(llama, samples, recording(), per_device_train_batch_size=2, gradient_accumulation_steps=2)
    metrics = job.train().metrics
    assert query("results", STEPS) == [(4, 100, 120, 8, 2), (3, 15, 19, 6, 4)]
    assert (metrics["train_steady_samples_per_second"], metrics["train_steady_tokens_per_second"]) == (7 / 6, 115 / 6)
    assert query("results", "select samples_per_second, tokens_per_second from train_summary") == [(7 / 6, 115 / 6)]
    assert "step 1: train_step_runtime=2.000000 train_step_samples_per_second=2.000 " in capsys.readouterr().out
    losses = [loss for (loss,) in query("results", "select loss from iterations order by iteration")]
    assert losses == pytest.approx([log["loss"] for log in job.state.log_history[:2]], rel=1e-5)
    assert losses[0] == pytest.approx(one_at_a_time(llama, samples[:4])[0], rel=1e-5)
    job.log_metrics("train", metrics)
    assert "train_steady_runtime" in capsys.readouterr().out


def test_logging_inside_a_step_takes_nothing_from_it(llama, clock):
    job = trainer(llama, [sample(6)] * 2, recording(), per_device_train_batch_size=1, gradient_accumulation_steps=2)
    job.model.register_forward_hook(lambda *_: clock.pass_(10) or job.log({"auxiliary": 1}))
    assert job.train().metrics["train_steady_runtime"] == 21


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_loss_that_is_not_over_tokens_is_right_or_unknown(accumulation):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=9, num_labels=5, **shape))

    def collate(rows):
        return {"input_ids": torch.ones(len(rows), 3, dtype=torch.long), "labels": torch.ones(len(rows), 5)}

    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": accumulation}
    trainer(model, [sample(3)] * 2 * accumulation, recording(), collate=collate, **settings).train()
    [(loss,)] = query("results", "select loss from iterations")
    assert loss == pytest.approx(0.693, abs=0.01) or (loss is None and accumulation > 1)


def test_evaluation_checkpoints_and_warm_up_are_in_no_figure_but_waiting_for_data_is(llama, clock):
    def slow_collator(rows):
        clock.pass_(0.5)
        return transformers.DataCollatorForSeq2Seq(byte_tokenizer())(rows)

    between = {
        "eval_strategy": "steps",
        "eval_steps": 1,
        "eval_on_start": True,
        "save_strategy": "steps",
        "save_steps": 2,
    }
    job = trainer(
        llama, [sample(6)] * 4, recording(warmup=1), collate=slow_collator, per_device_train_batch_size=1, **between
    )
    job.model.register_forward_hook(lambda model, *_: None if model.training else clock.pass_(100))
    save = job.save_model
    job.save_model = lambda *args, **kwargs: clock.pass_(1000) or save(*args, **kwargs)
    metrics = job.train().metrics
    assert clock.now > 2500
    # accelerate reads one batch ahead.
    waits = query("results", "select warmup, tokens, seconds, data_seconds from iterations order by iteration")
    assert waits == [(True, 6, 2, 1), (False, 6, 1.5, 0.5), (False, 6, 1.5, 0.5), (False, 6, 1, 0)]
    assert (metrics["train_steady_steps"], metrics["train_steady_tokens_per_second"]) == (3, 18 / 4)


def test_a_resumed_call_counts_only_its_own_steps_and_is_a_run_of_its_own(llama, clock):
    samples, callback = [sample(500), sample(500), sample(100)], recording(name="mine", tags={"try": "a"})
    settings = {"per_device_train_batch_size": 1, "save_strategy": "steps", "save_steps": 2}
    trainer(llama, samples, callback, include_num_input_tokens_seen="all", **settings).train()
    clock.steps = [2]
    resumed = trainer(llama, samples, callback, include_num_input_tokens_seen="all", **settings)
    assert resumed.train("out/checkpoint-2").metrics["train_steady_tokens_per_second"] == 50
    assert ["train_steady_steps" in log for log in resumed.state.log_history] == [False] * 3 + [True]
    rows = """select campaign, tags ->> 'try', runs.status, config ->> 'resumed_at_step', tokens_per_second
        from runs join trials using (run_id) join train_summary using (run_id) order by runs.started_at"""
    assert query("results", rows) == [("mine", "a", "ok", "0", 1100 / 3), ("mine", "a", "ok", "2", 50)]
    assert not resumed.model._forward_hooks


@pytest.mark.parametrize("aside", ["no_grad", "inference_mode", "enable_grad"])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_only_a_pass_that_a_gradient_flows_through_counts(llama, clock, aside, mode):
    def compute_loss(model, inputs, **_):
        with getattr(torch, aside)():
            model(input_ids=torch.ones(5, 9, dtype=torch.long)).logits.argmax()
        return getattr(model, mode)()(**inputs).loss

    job = trainer(llama, [sample(3), sample(7)], recording())
    job.compute_loss = compute_loss
    loss = job.train().training_loss
    assert query("results", "select samples, tokens, loss from iterations") == [(2, 10, pytest.approx(loss))]


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_pass_that_is_recomputed_counts_once(reentrant):
    counter = PassCounter(model := torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()))
    checkpoint(model, torch.ones(3, 2, requires_grad=True), use_reentrant=reentrant).square().sum().backward()
    assert counter.finish()["samples"] == 3


def test_packed_samples_are_counted_one_by_one(llama, clock):
    flatten = transformers.DataCollatorWithFlattening()
    trainer(llama, [sample(3), sample(4), sample(5)], recording(), collate=flatten).train()
    assert query("results", STEPS) == [(3, 12, 12, 9, 1)]


X = -100
PACK = {"input_ids": [[4, 5, 6, 7, 8, 9, 3]], "labels": [[X, 5, X, 7, 8, X, 3]]}
PADDED = {"input_ids": [[4, 5, 6, 7, 2, 2, 2]], "labels": [[X, 5, X, 7, X, X, X]]}
POSITIONS = [0, 1, 0, 1, 2, 0, 1]
IMAGE = [[[0, 1, 1, 1, 3, 0, 1]], [[0, 1, 2, 1, 3, 0, 1]], [[0, 1, 1, 2, 3, 0, 1]]]
PAIRS = torch.ones(1, 1, 7, 7)


@pytest.mark.parametrize(
    ("batch", "samples", "tokens"),
    [
        (PACK | {"position_ids": [[POSITIONS]] * 4}, 3, 7),
        (PACK | {"position_ids": IMAGE}, 2, 7),
        (PACK | {"position_ids": [[2, 3, 2, 3, 4, 2, 3]]}, 3, 7),
        (PACK | {"position_ids": [[8, 9, 0, 0, 1, 0, 1]]}, 4, 7),
        (PACK | {"cu_seq_lens_q": [0, 2, 5, 7]}, 3, 7),
        (PACK | {"cu_seq_lens_q": [0, 2, 5, 5], "attention_mask": [[0, 0, 1, 1, 1, 1, 1]]}, 2, 5),
        (PACK | {"cu_seq_lens_q": [0, 9, 14]}, None, 7),
        (PACK | {"seq_idx": [[0, 0, 1, 1, 1, 2, 2]]}, 3, 7),
        (PACK | {"attention_mask": [[1, 1, 2, 2, 2, 0, 0]]}, 2, 5),
        (PACK | {"attention_mask": [[0, 1, 1, 0, 1, 1, 0]], "position_ids": [[1, 0, 1, 1, 2, 3, 1]]}, 1, 4),
        (PACK | {"attention_mask": PAIRS}, None, None),
        (PACK | {"attention_mask": PAIRS, "position_ids": [POSITIONS]}, 3, None),
        (PACK | {"position_ids": [POSITIONS], "labels": [[X, 5, X, 7, 8, X, X]]}, 3, 7),
        (PADDED | {"position_ids": [[0, 1, 0, 1, 0, 1, 2]]}, 2, 4),
        (PADDED | {"position_ids": [[0, 1, 0, 1, 0, 0, 0]]}, 2, 4),
        (PADDED | {"cu_seq_lens_q": [0, 2, 4, 7]}, 2, 4),
        (PADDED | {"cu_seq_lens_q": [0, 2, 4, 7], "labels": [[X, 5, X, 7, X, 2, 2]]}, 3, 7),
        ({"input_ids": PADDED["input_ids"], "cu_seq_lens_q": [0, 2, 4, 7]}, None, None),
        ({"input_ids": [[4, 5], [0, 0]], "attention_mask": [[1, 1], [0, 0]]}, 1, 2),
        ({"input_ids": [[4, 5, 6, 7]] * 2, "position_ids": [[0, 1, 0, 1]]}, 4, 8),
        ({"inputs_embeds": torch.ones(1, 7, 3), "position_ids": [POSITIONS]}, 3, 7),
    ],
)
def test_the_samples_of_a_pack_are_counted_rightly_or_not_at_all(batch, samples, tokens):
    model = torch.nn.Module()
    model.forward = lambda **_: None
    counter = PassCounter(model)
    model(**{name: torch.as_tensor(values) for name, values in batch.items()})
    work = counter.finish()
    assert (work.get("samples"), work.get("tokens")) == (samples, tokens)


@given(st.lists(st.lists(st.integers(2, 6), min_size=1, max_size=4), min_size=1, max_size=3), st.booleans())
def test_padding_changes_no_count(packs, masked):
    width = max(map(sum, packs)) + 2
    rows = {"input_ids": [], "labels": [], "position_ids": [], "attention_mask": []}
    for lengths in packs:
        ids, padding = [3 + n for length in lengths for n in range(length)], width - sum(lengths)
        rows["input_ids"].append(ids + [0] * padding)
        rows["labels"].append(ids + [X] * padding)
        rows["position_ids"].append([n for length in (*lengths, padding) for n in range(length)])
        rows["attention_mask"].append([1] * len(ids) + [0] * padding)
    inputs = {name: torch.tensor(values) for name, values in rows.items() if masked or name != "attention_mask"}
    assert find_samples(inputs, (len(packs), width), None) == (sum(map(len, packs)), sum(map(sum, packs)))


def test_a_step_whose_samples_are_unknown_lends_their_rate_no_time(llama, clock):
    def collate(rows):
        ids = torch.tensor([row["input_ids"] for row in rows])
        pairs = {"attention_mask": torch.ones(1, 1, 5, 5, dtype=torch.bool).tril()} if ids.shape[1] == 5 else {}
        return {"input_ids": ids, "labels": ids, **pairs}

    job = trainer(llama, [sample(4), sample(5)], recording(), collate=collate, per_device_train_batch_size=1)
    assert job.train().metrics["train_steady_samples_per_second"] == 1
    assert query("results", "select samples from iterations order by iteration") == [(1,), (None,)]
    assert query("results", "select samples_per_second from train_summary") == [(1,)]


def test_a_decoders_tokens_count_too(t5, clock):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(t5)
    trainer(model, [([3, 4, 5], [6, 1]), ([3], [7, 8, 9, 1])], recording()).train()
    assert query("results", STEPS) == [(2, 4 + 6, 6 + 8, 6, 1)]


def test_what_the_model_is_not_shown_is_unknown(llama, clock):
    trainer(llama, [sample(3), sample(7)], recording(), label_smoothing_factor=0.1).train()
    assert query("results", "select tokens, target_tokens, loss from iterations") == [(10, None, None)]


def test_a_plain_module_has_samples_and_no_tokens(clock):
    class Regression(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    job = trainer(
        Regression(2, 1),
        [sample(2)] * 5,
        ThroughputCallback(warmup=0),
        collate=lambda rows: {"x": torch.ones(len(rows), 2)},
        remove_unused_columns=False,
    )
    steady = {
        name: value for name, value in job.train().metrics.items() if name.endswith("_second") and "steady" in name
    }
    assert steady == {"train_steady_samples_per_second": 5, "train_steady_steps_per_second": 1}


def test_a_call_that_raised_is_stored_as_failed_and_spoils_no_other(llama):
    job = trainer(llama, [sample(4)] * 2, recording(), per_device_train_batch_size=1)
    with (
        job.model.register_forward_pre_hook(lambda *_: 1 / (1 - job.state.global_step) and None),
        pytest.raises(ZeroDivisionError),
    ):
        job.train()
    job.train()
    rows = "select status, sum(samples) from trials join iterations using (trial_id) group by all order by status"
    assert query("results", rows) == [("failed", 1), ("ok", 2)]


def test_too_few_steps_give_a_warning_and_no_figure(llama, capsys):
    with pytest.warns(UserWarning, match="No step was left to measure"):
        metrics = trainer(llama, [sample(4)], ThroughputCallback(log_every=0)).train().metrics
    assert "steady" not in json.dumps(metrics)
    assert "train_step_runtime" not in capsys.readouterr().out
    with pytest.raises(ValueError, match="warmup must be a whole number"):
        ThroughputCallback(warmup=-1)
