"""The CUDA paths of `train`, `infer` and the callback. These need neither Ray nor Prefect: `pytest -m gpu`."""

import pytest
import tiny
import torch
import transformers
from tiny import run_here
from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup
from training import gradients, on_ranks, one_at_a_time, sample, trainer, write_packs

from benchloom import ThroughputCallback
from benchloom._core.peaks import peak_flops
from benchloom._core.rows import Flag, Iteration
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.train import varlen
from benchloom.tasks.kinds.train.lag import OwnWork
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.models.memory import flagging_retries

pytestmark = pytest.mark.gpu

PACKS = [[sample(3), sample(40, first=9)], [sample(200, 20), sample(5, first=50)]]
SHAPE = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.05}


@pytest.fixture
def common(tmp_path):
    data = write_packs(tmp_path / "packs", *PACKS)
    return {"model": tiny.llama(tmp_path / "llama", **SHAPE), "data": data, "warmup": 0, "iterations": 1, "gpus": 1}


def assert_near(gradient, expected, tolerance):
    assert (gradient - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 3e-2), ("float16", 1e-2)])
@pytest.mark.parametrize("window", [None, 16])
def test_varlen_gives_the_unpacked_gradient(tmp_path, monkeypatch, common, precision, tolerance, window):
    if window:
        config = transformers.MistralConfig(
            vocab_size=259, intermediate_size=32, num_hidden_layers=2, sliding_window=window, **SHAPE
        )
        transformers.MistralForCausalLM(config).save_pretrained(common["model"])
    calls, kernel = [], varlen.varlen_attn
    monkeypatch.setattr(varlen, "varlen_attn", lambda *args, **kwargs: calls.append(1) or kernel(*args, **kwargs))
    loss, expected = one_at_a_time(common["model"], [each for pack in PACKS for each in pack])
    with gradients() as seen:
        ran = run_here("train", tmp_path, precision=precision, attention="varlen", batch_size=2, **common)
    assert ran.column("loss") == [pytest.approx(loss, rel=tolerance)], ran.error
    assert_near(seen[0] / (2**16 if precision == "float16" else 1), expected, tolerance)
    assert bool(calls) == (precision != "float32")
    assert ("attention-loop" in ran.flags) == (precision == "float32" and bool(window))


def test_dropout_in_one_kernel_has_the_same_mask_in_both_passes():
    """The output is linear in the values, so the values times their gradient give the output times its own."""
    query, key, value, slope = torch.randn(4, 1, 2, 300, 64, device="cuda").abs().half()
    bounds = varlen.boundaries([100, 7, 193])
    bounds["sample_starts"] = bounds["sample_starts"].cuda()
    output, _ = varlen._varlen(None, query, key, value.requires_grad_(), None, dropout=0.5, **bounds)
    (output * slope.transpose(1, 2)).float().sum().backward()
    by_head = (output.transpose(1, 2) * slope).float()[0, :, 100:107].sum((1, 2))
    torch.testing.assert_close((value * value.grad).float()[0, :, 100:107].sum((1, 2)), by_head, rtol=5e-3, atol=0)
    assert not varlen.looped_on_gpu(bounds)


@pytest.mark.parametrize("batching", ["packed", "padded"])
def test_a_model_with_capped_scores_gets_flex_attention(tmp_path, common, batching):
    config = transformers.Gemma2Config(vocab_size=259, intermediate_size=32, num_hidden_layers=2, head_dim=64, **SHAPE)
    transformers.Gemma2ForCausalLM(config).save_pretrained(common["model"])
    common |= {"precision": "bfloat16", "batching": batching, "batch_size": 2, "iterations": 3}
    ran, eager = (run_here("train", tmp_path, attention=name, **common) for name in ("auto", "eager"))
    assert ran.column("loss") == pytest.approx(eager.column("loss"), rel=2e-2), ran.error
    assert (ran.details["attention"], ran.details["cudnn_attention"]) == ("flex_attention", False)


def test_flash_attention_gives_the_unpacked_loss(tmp_path, common):
    pytest.importorskip("flash_attn")
    loss, _ = one_at_a_time(common["model"], [each for pack in PACKS for each in pack])
    ran = run_here("train", tmp_path, precision="bfloat16", attention="flash_attention_2", batch_size=2, **common)
    assert ran.column("loss") == [pytest.approx(loss, rel=3e-2)], ran.error


@pytest.mark.parametrize("settings", [{}, {"compile": "blocks"}, {"strategy": "fsdp"}, {"optimizer": "muon"}], ids=str)
def test_bfloat16_weights_learn_at_the_default_rate(tmp_path, common, settings):
    common |= {"precision": "bfloat16", "batch_size": 2, "iterations": 40, **settings}
    half, full = (run_here("train", tmp_path, weight_precision=name, **common) for name in ("bfloat16", "float32"))
    assert (half.error, full.error) == (None, None)
    gains = [ran.column("loss")[0] - ran.column("loss")[-1] for ran in (half, full)]
    assert gains[0] == pytest.approx(gains[1], rel=0.1)


def test_an_allocation_that_has_to_free_the_cache_is_flagged():
    def steps():
        for share in (0.5, 0.6):  # The first stays in the cache, and the second does not fit beside it.
            torch.empty(int(share * free), dtype=torch.uint8, device="cuda")
            yield Iteration(1)

    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    assert list(flagging_retries(steps(), torch.device("cuda")))[-1] == Flag("allocator-retries")
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "fsdp", "gradient_checkpointing": True},
        {"compile": True},
        {"attention": "flex_attention"},
        {"weight_precision": "bfloat16"},
        {"compile": "blocks", "loss": "chunked", "gradient_checkpointing": True, "strategy": "fsdp"},
    ],
    ids=str,
)
def test_other_ways_to_train_learn_the_same(tmp_path, common, settings):
    common |= {"precision": "bfloat16", "iterations": 4, "learning_rate": 1e-3}
    plain, other = run_here("train", tmp_path, **common), run_here("train", tmp_path, **common, **settings)
    assert other.column("loss") == pytest.approx(plain.column("loss"), rel=2e-2), other.error


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 3e-2), ("float16", 1e-2)])
def test_the_chunked_loss_gives_the_unpacked_gradient(tmp_path, common, precision, tolerance):
    _, expected = one_at_a_time(common["model"], [each for pack in PACKS for each in pack])
    with gradients() as seen:
        ran = run_here("train", tmp_path, precision=precision, loss="chunked", batch_size=2, **common)
    assert ran.error is None
    assert_near(seen[0] / (2**16 if precision == "float16" else 1), expected, tolerance)


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor", "sgd", "muon"])
def test_each_optimizer_lowers_the_loss_of_adapters(tmp_path, common, optimizer):
    common |= {"iterations": 5, "batch_size": 2, "learning_rate": 0.01, "lora": {"rank": 4}, "max_grad_norm": 1.0}
    ran = run_here("train", tmp_path, optimizer=optimizer, **common)
    assert ran.column("loss")[-1] < ran.column("loss")[0], ran.error


def test_compiled_blocks_take_packs_of_any_number_of_samples(tmp_path, common):
    packs = [[sample(7 + n + each, first=each) for each in range(n)] for n in (2, 1, 3, 5, 4)]
    common |= {"data": write_packs(tmp_path / "varied", *packs), "warmup": 1, "iterations": 5, "precision": "bfloat16"}
    torch.compiler.reset()
    ran = run_here("train", tmp_path, weight_precision="bfloat16", compile="blocks", loss="chunked", **common)
    assert ran.error is None
    assert "compiled-while-measured" not in ran.flags


@pytest.mark.parametrize("kind", ["train", "infer"])
def test_an_automatic_batch_size_fills_most_of_the_card(tmp_path, kind):
    shape = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    keys = {"model": "preset:llama-small", "architecture": shape, "sequence_length": 4096, "iterations": 2}
    ran = run_here(kind, tmp_path, gpus=1, batch_size="auto", **keys)
    assert ran.error is None
    assert 0.6 < ran.metrics["peak_memory_bytes"] / torch.cuda.mem_get_info()[1] < 0.93


@pytest.mark.parametrize("kind", ["train", "infer"])
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16", "float16"])
def test_resnet_reports_its_memory_and_stays_under_the_peak(tmp_path, kind, precision):
    ran = run_here(kind, tmp_path, model="preset:resnet-50", gpus=1, batch_size=32, precision=precision, iterations=5)
    assert (ran.error, torch.backends.cudnn.allow_tf32) == (None, precision == "tf32")
    assert ran.metrics["peak_memory_bytes"] > 2 * 25_557_032
    assert ran.metrics.get("peak_flops_per_second") == peak_flops(torch.cuda.get_device_name(), precision)
    if kind == "train":
        assert ran.metrics["init_mem_gpu_alloc_delta"] >= 4 * 25_557_032
        assert ran.metrics["train_mem_gpu_peaked_delta"] > 0
        assert ran.metrics.get("train_steady_mfu", 0) < 1


@pytest.mark.parametrize("kind", ["train", "infer"])
def test_running_out_of_gpu_memory_names_the_batch_size(tmp_path, kind):
    shape = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    ran = run_here(kind, tmp_path, model="preset:llama-small", architecture=shape, gpus=1, batch_size=8192)
    assert ran.error.startswith("Out of memory on cuda:0 with batch_size 8192.")


def test_a_trace_has_the_gpus_kernels(tmp_path, common):
    assert '"kernel"' in (run_here("train", tmp_path, profile=True, **common).output / "trace.json").read_text()


def test_two_gpus_equal_one_with_the_joint_batch(tmp_path, common):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    jobs = on_ranks(tmp_path, {name: common | {"gpus": 2, "strategy": name} for name in ("ddp", "fsdp")})
    _, expected = one_at_a_time(common["model"], [each for pack in PACKS for each in pack])
    for rank in (*jobs["ddp"], *jobs["fsdp"]):
        assert_near(rank["gradients"][0], expected, 1e-4)
    assert all(
        0 < row["busy_seconds"] <= row["seconds"] for job in jobs.values() for rank in job for row in rank["iterations"]
    )


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
@pytest.mark.parametrize("save", ["blocking", "async"])
def test_a_checkpoint_is_saved_from_the_gpu(tmp_path, common, strategy, save):
    ran = run_here("train", tmp_path, save=save, strategy=strategy, **common)
    assert ran.metrics["save_bytes"] > 12 * ran.details["trained_parameters"]
    assert 0 < ran.metrics["save_pause_seconds"] <= ran.metrics["save_complete_seconds"]


def test_events_leave_the_waits_of_fsdp_out_of_a_ranks_own_work(tmp_path, monkeypatch, common):
    """The GPU spins for half a second wherever it would wait for weights, and the model's own work is tiny."""
    wait, shares = FSDPParamGroup.wait_for_unshard, []

    def timed_step(learner, batches):
        own, clock = OwnWork(learner.network, torch.device("cuda")), Clock(torch.device("cuda"))
        start = clock.now()
        own.start()
        losses = step(learner, batches)
        seconds = clock.now() - start
        shares.append(own.seconds() / seconds)
        return losses

    step = Learner.step
    monkeypatch.setattr(FSDPParamGroup, "wait_for_unshard", lambda group: torch.cuda._sleep(10**9) or wait(group))
    monkeypatch.setattr(Learner, "step", timed_step)
    assert run_here("train", tmp_path, **common | {"strategy": "fsdp", "warmup": 1, "iterations": 1}).error is None
    assert 0 < shares[-1] < 0.25


def test_events_time_a_ranks_own_work_and_not_the_wait_after_it():
    """The GPU spins as long before the last gradient as after it, so the rank's own work is half of the step."""
    model, cycles = torch.nn.Linear(8, 1, device="cuda"), 2 * 10**8
    own, clock = OwnWork(model, torch.device("cuda")), Clock(torch.device("cuda"))
    for _ in range(2):  # The first pass loads kernels.
        start = clock.now()
        own.start()
        torch.cuda._sleep(cycles)
        model(torch.ones(8, device="cuda")).backward()
        torch.cuda._sleep(cycles)
        seconds = clock.now() - start
    assert own.seconds() / seconds == pytest.approx(0.5, abs=0.1)


def test_the_callback_counts_on_the_gpu(llama):
    job = trainer(llama, [sample(3), sample(7)], ThroughputCallback(warmup=0), use_cpu=False, bf16=True)
    metrics = job.train().metrics
    assert metrics["train_steady_tokens_per_second"] * metrics["train_steady_runtime"] == pytest.approx(10)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "float16", "loss": "chunked"},
        {"precision": "bfloat16", "weight_precision": "bfloat16", "compile": "blocks", "loss": "chunked"},
        {"precision": "bfloat16", "strategy": "fsdp", "lora": {"rank": 2}},
    ],
    ids=str,
)
def test_the_held_out_loss_is_that_of_the_samples_alone(tmp_path, common, settings):
    ran = run_here("train", tmp_path, **common | {"held_out": 2, "warmup": 2, "iterations": 2} | settings)
    assert ran.status == "ok", ran.error
    samples = [each for pack in PACKS for each in pack]
    loss, _ = one_at_a_time(common["model"], [samples[row] for row in ran.details["held_out"]["rows"]])
    assert ran.metrics["initial_held_out_loss"] == pytest.approx(loss, rel=3e-2 if settings else 1e-4)
