"""`held_out`: which samples are set aside, their loss, and that measuring it changes nothing else."""

import json
import random

import numpy as np
import pytest
import torch
from tiny import llama as tiny_llama
from tiny import run_here
from training import FakeTime, one_at_a_time, run_out_above, sample, write_packs
from transformers import LlamaModel

from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.sources import prepare_tokens
from benchloom.tasks.kinds.train.tokens import TokenFiles
from benchloom.tasks.models.blueprint import Blueprint

SAMPLES = [sample(5 + 2 * n, 1 + n, first=11 * n) for n in range(12)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Every sample is there twice."""
    packs = [SAMPLES[n : n + 3] for n in range(0, 12, 3)] + [SAMPLES[n::4] for n in range(4)]
    return write_packs(tmp_path_factory.mktemp("data") / "packs", *packs)


@pytest.fixture
def train(tmp_path_factory, llama, data):
    def run(**settings):
        defaults = {"model": llama, "data": data, "held_out": 5, "warmup": 1, "iterations": 3, "learning_rate": 0.01}
        return run_here("train", tmp_path_factory.mktemp("trial"), **defaults | settings)

    return run


def curve(ran):
    assert ran.status == "ok", ran.error
    return {point["step"]: point["loss"] for point in ran.details["held_out"]["curve"]}


def alone(llama, ran):
    samples = SAMPLES + [each for n in range(4) for each in SAMPLES[n::4]]
    return one_at_a_time(llama, [samples[row] for row in ran.details["held_out"]["rows"]])[0]


@pytest.mark.parametrize(
    "settings",
    [{}, {"batching": "padded", "batch_size": 3}, {"attention": "sdpa"}, {"loss": "chunked", "lora": {"rank": 2}}],
    ids=str,
)
def test_the_loss_is_that_of_the_samples_alone(train, llama, settings):
    ran = train(**settings)
    assert ran.metrics["initial_held_out_loss"] == curve(ran)[0] == pytest.approx(alone(llama, ran), rel=1e-5)
    assert ran.metrics["held_out_loss"] == curve(ran)[4] != curve(ran)[0]


def test_the_last_loss_is_that_of_the_trained_model(train, tmp_path, monkeypatch):
    learners, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda self, batches: learners.append(self) or step(self, batches))
    ran = train(gradient_accumulation=2, gradient_checkpointing=True)
    learners[0].network.save_pretrained(tmp_path / "trained")
    assert ran.metrics["held_out_loss"] == pytest.approx(alone(tmp_path / "trained", ran), rel=1e-5)


def test_epochs_leave_out_the_held_out_samples_and_their_copies(train):
    ran = train(epochs=2, warmup=0)
    assert (ran.metrics["train_samples"], sum(ran.column("samples"))) == (14, 28)


@pytest.mark.parametrize("seed", range(5))
def test_the_split_loses_no_sample_and_shares_none(tmp_path, llama, seed):
    draw = random.Random(seed)
    packs = [draw.choices(SAMPLES, k=draw.randint(1, 4)) for _ in range(15)]
    config = Train(model=llama, data=write_packs(tmp_path / "packs", *packs), held_out=1 + seed)
    list(prepare_tokens(config, Blueprint(config), tmp_path))
    tokens = TokenFiles(tmp_path)
    held = [each.input_ids.tolist() for each in tokens.held_out]
    kept = [own for pack in packs if (own := [each for each in pack if each[0] not in held])]
    rows = [tokens.samples(*ends) for ends in zip(tokens.pack_starts, tokens.pack_starts[1:], strict=False)]
    assert len(set(map(tuple, held))) == 1 + seed
    assert [row.input_ids.tolist() for row in rows] == [[n for ids, _ in pack for n in ids] for pack in kept]
    assert tokens.targets == sum(np.count_nonzero(row.labels != -100) for row in rows)


def test_every_case_holds_out_the_same_samples_also_those_too_long_for_it(train, chats, packs):
    raw = {"data": str(chats), "iterations": 1}
    cases = raw, raw | {"max_length": 40, "seed": 7}, raw | {"batching": "padded"}, raw | {"data": packs}
    runs = [train(**case) for case in cases]
    assert "dropped-samples" in runs[1].flags
    assert len({json.dumps(ran.details["held_out"] | {"curve": None}) for ran in runs}) == 1
    assert [curve(ran)[0] for ran in runs] == pytest.approx([curve(runs[0])[0]] * 4, rel=1e-5)


def test_held_out_length_cuts_the_samples_and_passes_over_those_with_no_target_left(train, tmp_path, llama):
    samples = [sample(20, 2, first=1), sample(20, 15, first=2), sample(20, 3, first=3)]
    ran = train(data=write_packs(tmp_path / "packs", samples), held_out=1, held_out_length=8)
    assert ran.details["held_out"]["target_tokens"] == 3
    assert curve(ran)[0] == pytest.approx(one_at_a_time(llama, [[each[:8] for each in samples[1]]])[0], rel=1e-5)


def test_a_number_of_tokens_takes_at_most_a_fifth_of_the_samples(train, tmp_path):
    large = write_packs(tmp_path / "packs", *([sample(10, first=n)] for n in range(100)))
    copied = write_packs(tmp_path / "copied", *[SAMPLES[:5], SAMPLES[5:10]] * 5)
    assert train(held_out={"tokens": 10**6}, data=copied).metrics["train_samples"] == 40
    assert train(held_out={"tokens": 155}, data=large).details["held_out"]["samples"] == 16


def test_evaluating_changes_nothing_that_is_learned_and_sees_no_dropout(train, tmp_path):
    model = tiny_llama(tmp_path / "dropping", attention_dropout=0.5)
    often, once = (train(model=model, evaluations=count) for count in (9, 1))
    assert (list(curve(often)), list(curve(once))) == ([0, 1, 2, 3, 4], [0, 4])
    assert (often.column("loss"), curve(often)[4]) == (once.column("loss"), curve(once)[4])
    assert curve(once)[0] == pytest.approx(alone(model, once), rel=1e-5)


def test_evaluations_lie_closer_together_at_the_start(train):
    assert list(curve(train(iterations=15, evaluations=4))) == [0, 1, 4, 9, 16]


def test_evaluating_takes_no_time_of_the_steps_the_duration_or_the_runtime(train, monkeypatch):
    with FakeTime(monkeypatch) as time:
        loss_of = Learner.loss_of
        monkeypatch.setattr(Learner, "loss_of", lambda *arguments: time.pass_(1000) or loss_of(*arguments))
        ran = train(duration=8, evaluations=2)
    assert (ran.column("seconds"), ran.metrics["train_runtime"], list(curve(ran))) == ([1] * 9, 9, [0, 3, 9])


@pytest.mark.parametrize("blocks", [1, 4000])  # glibc keeps small blocks resident after they are freed.
def test_evaluating_has_no_part_in_the_peak_of_memory(train, monkeypatch, blocks):
    usual, loss_of, kept = train(evaluations=1, held_out=1).metrics["peak_memory_bytes"], Learner.loss_of, []

    def wasteful(*arguments):
        kept.extend([torch.ones(10**8 // blocks) for _ in range(blocks)][99::100])
        return loss_of(*arguments)

    monkeypatch.setattr(Learner, "loss_of", wasteful)
    assert train(evaluations=1, held_out=1).metrics["peak_memory_bytes"] < usual + 2e8


def test_evaluating_compiles_nothing(train, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, _):
        graphs.append(torch.is_grad_enabled())
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda function, **settings: compile_(function, backend=backend, dynamic=True)
    )
    torch.compiler.reset()
    curve(train(compile="blocks", batching="padded", iterations=1))
    torch.compiler.reset()
    assert set(graphs) == {True}


def test_a_profile_has_no_evaluation_in_it(train, monkeypatch):
    modes, forward = [], LlamaModel.forward
    monkeypatch.setattr(LlamaModel, "forward", lambda self, **k: modes.append(self.training) or forward(self, **k))
    ran = train(profile=True)
    assert (list(curve(ran))[-1], bool(ran.records["call_paths"]), modes[-3:]) == (4, True, [True] * 3)


def test_a_loss_that_is_no_number_is_flagged(train):
    ran = train(learning_rate=1e30, optimizer="sgd")
    assert (curve(ran)[4], "non-finite" in ran.flags) == (None, True)


def test_a_text_to_text_model_is_evaluated_too(train, t5, tmp_path):
    texts = [([3, 4 + n, 5, 6, 1], [-100, -100, 5, 6, 1]) for n in range(6)]
    ran = train(model=t5, data=write_packs(tmp_path / "packs", texts), batching="padded", held_out=2)
    assert (ran.details["held_out"]["target_tokens"], curve(ran)[4] < curve(ran)[0]) == (6, True)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"held_out": 13}, "held_out is 13, but the data has only 12 different sample"),
        ({"held_out": 12}, "Holding out 12 sample(s) leaves none to train on"),
        ({"held_out_length": 2}, "Raise held_out_length"),
    ],
)
def test_data_that_cannot_be_split_is_refused(train, settings, error):
    assert error in train(**settings).error


def test_a_held_out_sample_too_long_for_the_memory_is_no_fault_of_the_recipe(train, chats, monkeypatch):
    run_out_above(monkeypatch, 40)
    ran = train(data=str(chats), max_length=40, must_fit=False)
    assert (ran.status, "Lower held_out_length" in ran.error) == ("failed", True)


@pytest.mark.parametrize("settings", [{"held_out": 4}, {"target_loss": 2.0}])
def test_keys_that_would_say_nothing_are_refused(settings):
    with pytest.raises(ValueError, match="held_out"):
        Train(model="preset:gpt2", **settings)
