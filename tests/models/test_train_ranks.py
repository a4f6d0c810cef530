"""Training on two gloo ranks, and in whole runs."""

import pytest
import torch
from commands import query
from literal_rows import store
from tiny import run_here
from training import gradients, on_ranks, sample, write_packs

from benchloom.tasks.kinds.train.lag import OwnWork

EQUAL = {
    "ddp": {},
    "fsdp": {"strategy": "fsdp", "gradient_checkpointing": True},
    "ddp-short-step": {"batching": "padded", "gradient_accumulation": 2, "epochs": 1},
    "fsdp-short-step": {"strategy": "fsdp", "gradient_accumulation": 2, "epochs": 1},
    "ddp-lora": {"lora": {"rank": 2}, "loss": "chunked", "gradient_checkpointing": True},
    "fsdp-lora": {"strategy": "fsdp", "lora": {"rank": 3}, "max_grad_norm": 0.1},
    "ddp-chunked": {"loss": "chunked", "gradient_accumulation": 2, "epochs": 1, "max_grad_norm": 0.1},
    "fsdp-chunked": {"strategy": "fsdp", "loss": "chunked", "gradient_accumulation": 2, "epochs": 1},
    "ddp-sgd": {"optimizer": "sgd"},
    "fsdp-sgd": {"strategy": "fsdp", "optimizer": "sgd"},
    "ddp-adafactor": {"optimizer": "adafactor"},
    "fsdp-random": {"strategy": "fsdp", "weights": "random"},
    "ddp-held-out": {"held_out": 3, "batching": "padded"},  # One rank has a pass less to make.
    "fsdp-held-out": {"held_out": 3, "batching": "padded", "strategy": "fsdp", "loss": "chunked"},
    "fsdp-lora-held-out": {"held_out": 4, "strategy": "fsdp", "lora": {"rank": 2}},
}
# These round otherwise on two ranks: the weights, or Muon's update, which it works out in bfloat16.
HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}
NEAR = {
    "ddp-bfloat16": HALF,
    "fsdp-bfloat16": HALF | {"strategy": "fsdp", "loss": "chunked", "lora": {"rank": 2}},
    "fsdp-bfloat16-muon": HALF | {"strategy": "fsdp", "optimizer": "muon"},
    "ddp-muon": {"optimizer": "muon"},
    "fsdp-muon": {"strategy": "fsdp", "optimizer": "muon"},
}
SAVING = {
    "ddp": {"save": "async"},
    "fsdp": {"save": "async", "strategy": "fsdp"},
    "fsdp-bfloat16": HALF | {"save": "blocking", "strategy": "fsdp"},
}
COMPILED = {name: {"strategy": name, "compile": "blocks", "loss": "chunked"} for name in ("ddp", "fsdp")}


@pytest.fixture(scope="module")
def common(tmp_path_factory, llama):
    """Seven packs and thirteen samples, so that the last step of an epoch leaves a rank with nothing."""
    packs = [[sample(4 + 3 * n, 2, first=n), sample(30 - 4 * n, first=90 + n)] for n in range(6)]
    data = write_packs(tmp_path_factory.mktemp("data") / "packs", *packs, [sample(11)])
    return {"model": llama, "data": data, "warmup": 0, "iterations": 3, "learning_rate": 0.001}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, common):
    folder = tmp_path_factory.mktemp("jobs")
    uneven = write_packs(folder / "packs", [sample(100)], [sample(60)])
    one_target = write_packs(folder / "overflowing", [sample(9, 1)])
    even, sound = write_packs(folder / "even", [sample(10)]), {"per_token": 10_000}
    plants = {
        "device": ([sound, {"per_token": 20_000}], even),
        "batches": ([sound, sound], uneven),
        "loader": ([sound, sound | {"per_batch": 100_000}], even),
    }
    others = {
        "clocks": {"data": uneven, "fake_steps": [1, 2], "duration": 3},
        **{
            f"{name}-{cause}": {"strategy": name, "iterations": 8, "delays": delays, "data": data}
            for name in ("ddp", "fsdp")
            for cause, (delays, data) in plants.items()
        },
        **{f"save-{name}": job for name, job in SAVING.items()},
        "replicas": HALF | {"data": one_target, "optimizer": "muon", "iterations": 6},
        "half": {"data": one_target, "strategy": "fsdp", "precision": "float16", "iterations": 8},
        **{f"compiled-{name}": job for name, job in COMPILED.items()},
        **{f"auto-{name}": {"batch_size": "auto", "strategy": name, "room": [110, 70]} for name in ("ddp", "fsdp")},
        "callback": {"trainer_results": str(folder / "results")},
    }
    return on_ranks(folder, {name: common | job for name, job in (EQUAL | NEAR | others).items()})


def column(rank, name):
    return [row[name] for row in rank["iterations"]]


def metrics(rank):
    return {row["metric"]: row["value"] for row in rank["metrics"]}


def details(rank):
    return {name: value for facts in rank["details"] for name, value in facts.items()}


@pytest.mark.parametrize("name", EQUAL)
def test_two_ranks_equal_one_with_the_joint_batch(jobs, common, tmp_path, name):
    passes = EQUAL[name].get("gradient_accumulation", 1)
    settings = common | EQUAL[name] | {"strategy": "ddp", "gradient_accumulation": 1, "batch_size": 2 * passes}
    with gradients() as expected:
        alone = run_here("train", tmp_path, **settings)
    first, second = jobs[name]
    for rank in (first, second):
        torch.testing.assert_close(rank["gradients"], expected, atol=2e-5, rtol=1e-3)
    for work in ("samples", "tokens", "target_tokens", "flops"):
        assert [a + b for a, b in zip(column(first, work), column(second, work), strict=True)] == alone.column(work)
    for figure in ("train_loss", "epoch", "train_samples_seen"):
        assert metrics(first)[figure] == pytest.approx(alone.metrics[figure], rel=1e-5)
    if "held_out" in settings:
        for figure in ("initial_held_out_loss", "held_out_loss"):
            assert metrics(first)[figure] == pytest.approx(alone.metrics[figure], rel=1e-4)
    assert details(first)["trained_parameters"] == alone.details["trained_parameters"] == len(expected[0])


@pytest.mark.parametrize("name", NEAR)
def test_two_ranks_round_near_one(jobs, common, tmp_path, name):
    with gradients() as expected:
        alone = run_here("train", tmp_path, **common | NEAR[name] | {"strategy": "ddp", "batch_size": 2})
    for gradient, wanted in zip(jobs[name][0]["gradients"], expected, strict=True):
        assert (gradient - wanted).norm() < 0.1 * wanted.norm()
    assert metrics(jobs[name][0])["train_loss"] == pytest.approx(alone.metrics["train_loss"], rel=2e-3)


def test_the_replicas_of_bfloat16_weights_round_alike(jobs):
    """Both ranks get the same pack, so their losses are equal for as long as their weights are."""
    first, second = (column(rank, "loss") for rank in jobs["replicas"])
    assert first == second
    assert first[-1] < first[0]


@pytest.mark.parametrize("strategy", COMPILED)
def test_compiled_blocks_learn_the_same_on_two_ranks(jobs, strategy):
    for rank in jobs[f"compiled-{strategy}"]:
        torch.testing.assert_close(rank["gradients"], jobs["ddp"][0]["gradients"], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_all_ranks_take_the_batch_size_of_the_one_with_the_least_room(jobs, strategy):
    """The fullest pack has 34 tokens, so one rank has room for three and the other for two."""
    for rank in jobs[f"auto-{strategy}"]:
        assert [(probe["batch_size"], probe["fits"]) for probe in details(rank)["probes"]] == [
            (1, True),
            (2, True),
            (3, False),
        ]
        assert details(rank)["batch_size"] == 2
        assert len(rank["iterations"]) == 3


def test_fsdp_keeps_the_attention_for_packs_and_names_the_models_own_class(jobs):
    assert details(jobs["fsdp"][0]).items() >= {"attention": "varlen", "model_class": "LlamaForCausalLM"}.items()


def test_ranks_with_different_clocks_stop_together_and_the_slowest_gives_the_time(jobs):
    first, second = jobs["clocks"]
    assert [(column(rank, "tokens"), column(rank, "seconds")) for rank in (first, second)] == [
        ([100, 100], [1, 1]),
        ([60, 60], [2, 2]),
    ]
    assert (metrics(first)["train_steady_tokens_per_second"], metrics(first)["train_runtime"]) == (80, 4)
    assert "train_step_tokens_per_second=80.0" in first["note"][-2]["line"]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_ranks_busy_time_has_its_own_work_and_no_collective(jobs, strategy):
    busy = [{int(each // 1000) for each in column(rank, "busy_seconds")} for rank in jobs[f"{strategy}-device"]]
    assert busy == [{100}, {200}]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
@pytest.mark.parametrize(("cause", "late"), [("device", 1), ("batches", 0), ("loader", 1)])
def test_a_straggler_is_named_with_its_cause(jobs, strategy, cause, late):
    rows = [row | {"rank": rank} for rank, own in enumerate(jobs[f"{strategy}-{cause}"]) for row in own["iterations"]]
    store("results", {"iterations": rows}, kind="train")
    assert query("results", "select rank, cause from stragglers") == [(late, cause)]


def test_on_a_gpu_a_ranks_own_work_is_timed_by_events(monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.milliseconds = next(moments)

        def elapsed_time(self, end):
            return end.milliseconds - self.milliseconds

    moments, model = iter([1000, 1100, 1250]), torch.nn.Linear(2, 1)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    own = OwnWork(model, torch.device("cuda"))
    own.start()
    for _ in range(2):
        model(torch.ones(2)).backward()
    assert own.seconds() == 0.25


@pytest.mark.parametrize("name", SAVING)
def test_two_ranks_save_each_weight_and_its_two_moments_once(jobs, name):
    """Each piece of a tensor has a header of under 2 kB, and with `fsdp` a tensor has two pieces."""
    first, second = jobs[f"save-{name}"]
    values = 3 * details(first)["trained_parameters"] * (2 if "bfloat16" in name else 4)
    headers = 21 * (3 * (1 + ("fsdp" in name)) + 1) * 2000
    assert values < metrics(first)["save_bytes"] < values + headers
    assert 0 < metrics(first)["save_pause_seconds"] <= metrics(first)["save_complete_seconds"]
    assert (len(first["iterations"]), "save_bytes" in metrics(second)) == (3, False)


def test_shards_agree_on_which_float16_updates_to_skip(jobs):
    first, second = jobs["half"]
    assert 0 < metrics(first)["skipped_updates"] == metrics(second)["skipped_updates"] < 8
    assert "non-finite" not in [flag["name"] for flag in first["flag"] + second["flag"]]


def test_the_callback_counts_all_ranks_of_a_trainer(jobs):
    first, second = jobs["callback"]
    assert first["figures"]["train_steady_steps"] == second["figures"]["train_steady_steps"] == 2
    rows = query(first["results"], "select ranks, samples, tokens, loss from job_iterations order by iteration")
    assert [row[:3] for row in rows] == [(2, 4, 3 + 4 + 5 + 6), (2, 4, 7 + 8 + 9 + 10)]
    assert [row[3] for row in rows] == pytest.approx(first["losses"], rel=1e-4)
