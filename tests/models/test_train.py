"""The `train` kind on one rank."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from tiny import run_here
from training import FakeTime, gradients, one_at_a_time, sample, write_packs

from benchloom import Iteration
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.loop import in_bursts
from benchloom.tasks.kinds.train.order import deal, step_rows

PACKS = [[sample(3), sample(4, first=9)], [sample(20, 2), sample(5, first=50), sample(19, 18, first=99)]]
SAMPLES = [each for pack in PACKS for each in pack]
SMALL = {"vocab_size": 259, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def literal(tmp_path_factory):
    return write_packs(tmp_path_factory.mktemp("literal") / "odd [name]", *PACKS)


@pytest.fixture
def train(tmp_path, llama):
    return lambda **settings: run_here("train", tmp_path, **{"model": llama, "warmup": 0, "iterations": 1, **settings})


@pytest.fixture
def clock(monkeypatch):
    with FakeTime(monkeypatch) as fake:
        yield fake


def saved(model_type, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.3, **SMALL, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(model_type)
    return model_type


def assert_learns_as_unpacked(train, model, **settings):
    loss, gradient = one_at_a_time(model, SAMPLES)
    with gradients() as seen:
        ran = train(model=model, **settings)
    assert ran.column("loss") == [pytest.approx(loss, rel=1e-5)], ran.error
    torch.testing.assert_close(seen, [gradient], atol=1e-5, rtol=1e-4)
    assert (ran.column("samples"), ran.column("tokens"), ran.column("target_tokens")) == ([5], [51], [29])
    return ran


class TestLossAndGradientsEqualThoseOfSingleSamples:
    @pytest.mark.parametrize(
        ("settings", "used", "slots"),
        [
            ({"batch_size": 2}, "varlen", 51),
            ({"batch_size": 2, "attention": "sdpa"}, "sdpa", 88),
            ({"batch_size": 2, "attention": "eager"}, "eager", 88),
            ({"gradient_accumulation": 2, "gradient_checkpointing": True}, "varlen", 51),
            ({"batch_size": 5, "batching": "padded"}, "sdpa", 100),
            ({"gradient_accumulation": 5, "batching": "padded"}, "sdpa", 51),
            ({"gradient_accumulation": 7, "batching": "padded", "epochs": 1}, "sdpa", 51),
        ],
    )
    def test_however_they_are_batched(self, train, llama, literal, settings, used, slots):
        ran = assert_learns_as_unpacked(train, llama, data=literal, **settings)
        assert (ran.records["details"][0]["attention"], ran.column("padded_tokens")) == (used, [slots])

    @pytest.mark.parametrize(
        ("model_type", "settings"),
        [
            ("gpt2", {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "bos_token_id": 0, "eos_token_id": 0}),
            ("mistral", {"sliding_window": 6, "num_key_value_heads": 1, "intermediate_size": 32}),
        ],
    )
    def test_with_learnt_positions_sliding_windows_and_grouped_queries(self, train, literal, model_type, settings):
        ran = assert_learns_as_unpacked(train, saved(model_type, **settings), data=literal, batch_size=2)
        assert ran.records["details"][0]["attention"] == "varlen"

    def test_a_window_that_only_the_mask_carries_is_kept(self, train, literal):
        shape = {"sliding_window": 6, "num_key_value_heads": 1, "intermediate_size": 32, "num_local_experts": 2}
        ran = train(model=saved("phimoe", **shape), data=literal)
        assert (ran.error, ran.records["details"][0]["attention"]) == (None, "sdpa")

    def test_if_varlen_leaks_the_models_own_attention_takes_over(self, train, llama, literal, monkeypatch):
        monkeypatch.setattr("benchloom.tasks.kinds.train.attention.boundaries", lambda lengths: {})
        ran = assert_learns_as_unpacked(train, llama, data=literal, batch_size=2)
        assert ran.records["details"][0]["attention"] == "sdpa"
        assert "packed samples see each other" in train(data=literal, attention="varlen").error


class TestWithAFakeClock:
    def test_an_accumulated_step_counts_all_its_batches(self, train, clock):
        clock.steps = [2]
        data = write_packs("d", *([sample(length)] for length in (10, 20, 30, 40)))
        ran = train(data=data, gradient_accumulation=4)
        assert (ran.column("tokens"), ran.metrics["train_steady_tokens_per_second"]) == ([100], 50)

    def test_steady_rates_are_total_work_over_total_time_and_the_trainers_include_warm_up(self, train, clock):
        clock.steps = [6, 1, 3]
        ran = train(sequence_length=50, batch_size=2, limit=8, warmup=1, iterations=2)
        expected = {
            "train_steady_tokens_per_second": 50,
            "train_steady_samples_per_second": 1,
            "train_steady_steps_per_second": 0.5,
            "train_steady_runtime": 4,
            "train_runtime": 10,
            "train_samples_per_second": 0.6,
            "train_steps_per_second": 0.3,
            "train_samples": 8,
            "epoch": 0.75,
            "train_loss": pytest.approx(np.mean(ran.column("loss"))),
        }
        assert {name: ran.metrics[name] for name in expected} == expected
        assert (ran.column("epoch"), ran.column("warmup")) == ([0.25, 0.5, 0.75], [True, False, False])
        *_, first, _, last, _ = ran.column("line", "note")
        assert first.startswith("warm-up step 1: train_step_runtime=6.000000 train_step_samples_per_second=0.333 ")
        assert re.fullmatch(
            r"step 3: train_step_runtime=3.0+ train_step_samples_per_second=0.667 .* epoch=0.7500", last
        )
        assert (ran.records["stage"][-1], ran.records["progress"]) == ({"name": "steps", "done": 3, "total": 3}, [])

    def test_slots_real_tokens_and_targets_are_counted_apart(self, train):
        ran = train(data=write_packs("d", [sample(3, 2), sample(7, 2)]), batching="padded", batch_size=2)
        assert [ran.column(name) for name in ("padded_tokens", "tokens", "target_tokens")] == [[14], [10], [4]]

    def test_a_step_includes_the_work_that_the_device_had_queued(self, train, monkeypatch):
        state = {"done": 0, "queued": 100}  # Set-up leaves work behind.

        def synchronised(_):
            state.update(done=state["done"] + state["queued"], queued=0)
            return state["done"]

        monkeypatch.setattr(Clock, "now", synchronised)
        monkeypatch.setattr(torch.optim.AdamW, "zero_grad", lambda _: state.update(queued=2))
        assert train(sequence_length=4, iterations=2).column("seconds") == [2, 2]

    def test_waiting_for_data_is_part_of_the_step_and_named(self, train, clock, monkeypatch):
        monkeypatch.setattr("benchloom.tasks.kinds.train.feed.deal", lambda *given: clock.pass_(0.25) or deal(*given))
        ran = train(sequence_length=4, warmup=1, duration="3s", log_every=2)
        assert (ran.column("seconds"), ran.column("data_seconds")) == ([1.25] * 4, [0.25] * 4)
        assert re.findall(r"step (\d):", " ".join(ran.column("line", "note"))) == ["2", "4"]

    def test_a_profile_comes_from_steps_in_no_figure(self, train, clock):
        ran = train(sequence_length=4, iterations=2, profile=True)
        assert (len(ran.column("seconds")), ran.metrics["train_runtime"]) == (2, 2)
        names = Counter(
            event.get("name") for event in json.loads((ran.output / "trace.json").read_text())["traceEvents"]
        )
        assert names["Optimizer.step#AdamW.step"] == 3


def test_short_steps_are_reported_in_bursts_that_lose_no_row_to_an_error():
    taken, seen = [], []

    def steps():
        for seconds in (0.001, 0.001, 1, 1, 0.001):
            taken.append(seconds)
            yield Iteration(seconds)
        raise MemoryError

    with pytest.raises(MemoryError):
        seen.extend((row.seconds, len(taken)) for row in in_bursts(steps()))
    assert seen == [(0.001, 3), (0.001, 3), (1, 3), (1, 4), (0.001, 5)]


def test_the_final_block_is_what_the_trainer_would_print(train, capsys):
    ran = train(sequence_length=4)
    block = ran.column("line", "note")[-1]
    memory = [f"{s}_mem_{d}_{k}_delta" for s in ("init", "train") for d in ("cpu", "gpu") for k in ("alloc", "peaked")]
    whole = [*memory, "train_samples", "train_samples_seen", "train_steady_steps"]
    figures = {
        name: int(value) if name in whole else value
        for name, value in ran.metrics.items()
        if not name.startswith(("peak_", "epoch_"))
    }
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), transformers.TrainingArguments("out", use_cpu=True))
    capsys.readouterr()
    trainer.log_metrics("train", figures)
    assert capsys.readouterr().out == block + "\n"
    assert all(f"  {name} " in block for name in memory)


def test_epochs_see_each_sample_that_often_and_end_on_a_short_step(train, literal):
    ran = train(data=literal, batching="padded", batch_size=4, epochs=2, warmup=1)
    assert (ran.column("samples"), sum(ran.column("tokens")), ran.column("epoch")) == ([4, 4, 2], 102, [0.8, 1.6, 2])


def test_limit_takes_the_first_packs_and_a_batch_is_full_however_few_they_are(train, literal):
    ran = train(data=literal, limit=1, batch_size=3, precision="bfloat16")
    assert (ran.column("tokens"), ran.column("target_tokens"), ran.metrics["train_samples"]) == ([21], [15], 2)


def test_a_raw_file_is_packed_first_and_what_that_drops_is_on_record(train, chats):
    ran = train(data=str(chats), max_length=50, epochs=1)
    packing = ran.records["details"][0]["pack"]
    assert 0 < sum(ran.column("samples")) == packing["samples_packed"] < 12
    assert (sum(ran.column("tokens")), set(ran.column("series"))) == (packing["tokens"], {""})
    assert ran.flags == {"dropped-samples"}


def test_a_raw_table_is_read_by_its_layout_and_columns(train, tmp_path):
    (tmp_path / "rows.tsv").write_text('en\tde\n"One\tEins\nTwo"\tZwei\n')
    data = {"files": str(tmp_path / "rows.tsv"), "quotes": False}
    assert sum(train(data=data, columns={"prompt": "en", "completion": "de"}, epochs=1).column("samples")) == 2


def test_float16_scales_the_loss_and_counts_the_updates_that_it_skips(train):
    common = {"data": write_packs("d", [sample(9, 1)]), "iterations": 8, "learning_rate": 0.001}
    half, full = train(precision="float16", **common), train(**common)
    skipped = int(half.metrics["skipped_updates"])
    assert 0 < skipped < 7
    assert half.flags == {"skipped-updates"}
    assert half.column("loss")[skipped:] == pytest.approx(full.column("loss")[:-skipped], rel=0.02)


def test_compiling_changes_no_loss_and_is_flagged_where_it_is_measured(train, monkeypatch):
    compile_ = torch.nn.Module.compile
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda model: compile_(model, backend="eager")
    )  # Needs no compiler.
    common = {"model": "preset:dlrm", "architecture": {"tables": 2, "table_rows": 9}, "batch_size": 4}
    compiled = train(compile=True, **common)
    assert (compiled.column("loss"), compiled.flags) == (train(**common).column("loss"), {"compiled-while-measured"})
    torch.compiler.reset()
    assert train(compile=True, warmup=1, **common).flags == set()


class TestBadInput:
    def test_a_loss_that_is_not_finite_flags_the_trial(self, train):
        ran = train(sequence_length=8, learning_rate=1e30, iterations=3)
        assert (ran.status, ran.flags, math.isfinite(ran.column("loss")[-1])) == ("ok", {"non-finite"}, False)

    @pytest.mark.parametrize(("key", "value"), [("precision", "tf32"), ("attention", "flex_attention")])
    def test_what_a_cpu_lacks_is_unsupported(self, train, key, value):
        ran = train(**{key: value})
        assert ran.status == "unsupported"
        assert value in ran.error

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"architecture": {"vocab_size": 50}}, "has only 50 tokens"),
            ({"architecture": {"max_position_embeddings": 19}}, "The longest sample has 20 tokens, but"),
            ({"data": "random", "sequence_length": 2049}, "takes 2048 tokens"),
            ({"data": "random", "image_size": 8}, "has no image_size"),
            ({"data": "random", "batch_size": 10**14}, "Out of memory on cpu with batch_size 100000000000000."),
            ({"architecture": {"hiden_size": 8}}, "Did you mean 'hidden_size'?"),
            ({"epochs": 1, "batch_size": 4, "warmup": 1}, "leaves none of to measure"),
            ({"architecture": {"hidden_size": "x"}}, "architecture: "),
            ({"architecture": {"intermediate_size": 48}}, "Set weights: random"),
            ({"model": "preset:bert-base"}, "packed samples see each other. Set batching: padded"),
            ({"model": "preset:resnet-50"}, "cannot learn from text"),
            ({"model": "no/such-model"}, "no/such-model cannot be loaded"),
        ],
    )
    def test_is_refused_before_the_first_step(self, train, literal, settings, message):
        ran = train(**{"data": literal, **settings})
        assert (ran.status, ran.records["iterations"]) == ("failed", [])
        assert message in ran.error.splitlines()[0]
        assert "Traceback" not in ran.error

    def test_a_damaged_shard_is_named(self, train):
        Path(write_packs("d", [sample(3)]), "data", "train-00001.parquet").write_bytes(b"PAR1")
        assert "train-00001.parquet cannot be read" in train(data="d").error

    def test_a_model_whose_packed_samples_see_each_other_is_refused(self, train, literal):
        assert "packed samples see each other" in train(model=saved("bloom"), data=literal).error
        assert train(model="bloom", data=literal, batching="padded").status == "ok"

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"epochs": 1, "duration": 5}, "both say when to stop"),
            ({"attention": "varlen"}, "is for packs"),
            ({"attention": "flash_attention_2"}, "has no float32"),
            ({"data": {"step": "x"}, "sequence_length": 8}, "shapes random data"),
            ({"max_length": 8}, "is for packing a raw file"),
            ({"data": "builtin:docstrings"}, "has no tokenizer"),
            ({"weights": "pretrained"}, "has only random weights"),
            ({"model": "preset:resnet50"}, "Did you mean 'preset:resnet-50'"),
        ],
    )
    def test_keys_that_contradict_each_other_are_refused_with_the_campaign(self, settings, message):
        with pytest.raises(ValidationError, match=message):
            Train(**{"model": "preset:gpt2", **settings})


@given(*[st.integers(1, high) for high in (40, 3, 3, 4, 3)], st.booleans())
def test_ranks_share_out_each_row_once_an_epoch(rows, batch_size, passes, ranks, epochs, with_costs):
    costs, per_step = np.arange(rows) % 7 if with_costs else None, batch_size * passes * ranks
    steps = list(step_rows(rows, per_step, costs, seed=0, total=rows * epochs))
    shares = [[deal(step, batch_size, rank, ranks) for rank in range(ranks)] for step in steps]
    dealt = Counter(row for step in shares for rank in step for batch in rank for row in batch.tolist())
    assert dealt == dict.fromkeys(range(rows), epochs)
    assert all(len({len(rank) for rank in step}) == 1 for step in shares)
    assert all(len(batch) == batch_size for step in shares[:-1] for rank in step for batch in rank)


def test_the_ranks_of_a_step_get_packs_of_like_cost():
    costs = np.random.default_rng(0).lognormal(size=4000)

    def slowest_over_mean(known):
        steps = step_rows(4000, 16, known, seed=0, total=4000)
        loads = np.array([[costs[deal(step, 2, rank, 8)[0]].sum() for rank in range(8)] for step in steps])
        return loads.max(axis=1).sum() / loads.mean(axis=1).sum()

    assert slowest_over_mean(costs) < 1.02 < 2 < slowest_over_mean(None)
