"""`batch_size: auto`, and cases that do not fit."""

from functools import wraps

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import run_here, run_with_free_memory
from torch.optim.optimizer import register_optimizer_step_post_hook
from training import run_out_above, sample, write_packs

from benchloom._core.step import Step
from benchloom._core.trial import Trial
from benchloom.tasks.hardware import free_memory
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.models import sizing

AUTO = {"batch_size": "auto", "warmup": 0}


@pytest.fixture
def common(tmp_path, llama):
    """Forty packs, of which only one has as many as 50 tokens."""
    packs = [[sample(30), sample(20)], *([sample(5 + n % 9, first=n)] for n in range(39))]
    return {"model": llama, "data": write_packs(tmp_path / "packs", *packs), "iterations": 2, **AUTO}


def tried(ran):
    return [(probe["batch_size"], probe["fits"]) for probe in ran.details["probes"]]


@settings(max_examples=100)
@given(st.integers(1, 3000), st.integers(1, 3000))
def test_the_search_ends_on_a_size_that_fits_within_3_percent_of_the_largest(room, most):
    def search():
        found.append((yield from sizing.largest_batch(Trial("cpu", 0, 1, 0, Step(), None, None), Step(), None, most)))

    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizing, "_peak_bytes", lambda _, __, size: 0 if size <= room else None)
        list(search())
    largest = min(room, most)
    assert found[0] == largest if largest < 64 or most <= room else 0.969 * largest <= found[0] <= largest


@pytest.mark.parametrize(("batching", "size"), [("packed", 5), ("padded", 9)])
def test_the_worst_batch_decides_and_the_probes_leave_no_mark(tmp_path, monkeypatch, common, batching, size):
    common |= {"batching": batching, "architecture": {"attention_dropout": 0.1}, "weights": "random"}
    run_out_above(monkeypatch, 290)
    ran, fixed = (run_here("train", tmp_path, **common | {"batch_size": each}) for each in ("auto", size))
    assert ran.details["batch_size"] == size
    assert {(size, True), (size + 1, False)} <= set(tried(ran))
    for column in ("samples", "tokens", "loss"):
        assert ran.column(column) == fixed.column(column)


def test_a_probe_takes_a_second_step_beside_the_optimizers_state(tmp_path, monkeypatch, common):
    def crowd(*_):
        run_out_above(monkeypatch, 100)

    with register_optimizer_step_post_hook(crowd):
        assert run_here("train", tmp_path, **common).details["batch_size"] == 2


@pytest.mark.parametrize(
    ("keys", "size"), [({}, 40), ({"gradient_accumulation": 3}, 13), ({"epochs": 1, "warmup": 2}, 19)], ids=str
)
def test_the_data_bounds_the_size(tmp_path, common, keys, size):
    ran = run_here("train", tmp_path, **common | keys)
    assert (ran.error, ran.details["batch_size"]) == (None, size)


@pytest.mark.parametrize("kind", ["train", "infer"])
@pytest.mark.slow
def test_a_cpu_keeps_to_half_of_its_free_memory(tmp_path, kind):
    """A sample's logits take 52 MB, and training holds about four times that."""
    shape = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    keys = {"model": "preset:llama-small", "architecture": shape, "sequence_length": 256, "iterations": 1, **AUTO}
    ran = run_with_free_memory(2 * 10**9, kind, tmp_path, **keys)
    size = ran.details["batch_size"]
    assert (ran.error, ran.column("samples")) == (None, [size])
    assert (size + 1, False) in tried(ran)
    assert 0.5e9 < size * 51.5e6 * (4 if kind == "train" else 1) < 1.5e9


@pytest.mark.parametrize("engine", ["transformers", "fast"])
def test_seq2seq_probes_the_longest_source_to_the_length_limit(tmp_path, monkeypatch, t5, news, engine):
    from transformers.models.t5.modeling_t5 import T5Stack

    from benchloom.tasks.decoding.engine import Generated

    def forward(stack, input_ids=None, **inputs):
        if not stack.is_decoder and len(input_ids) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(stack, input_ids, **inputs)

    keys = {"model": t5, "data": news, "task": "summarization", "engine": engine, "loss": True, "warmup": 0}
    fixed, real, lengths, of = run_here("seq2seq", tmp_path, batch_size=5, **keys), T5Stack.forward, [], Generated.of
    monkeypatch.setattr(T5Stack, "forward", wraps(real)(forward))
    monkeypatch.setattr(Generated, "of", lambda rows, *others: lengths.append(len(rows[0])) or of(rows, *others))
    ran = run_here("seq2seq", tmp_path, batch_size="auto", **keys)
    assert (ran.error, ran.details["batch_size"], ran.column("samples")) == (None, 5, [5, 5, 1])
    assert lengths[:4] == [29] * 4
    assert ran.details["outputs_sha256"] == fixed.details["outputs_sha256"]


@pytest.mark.parametrize("batch_size", [1, "auto"])
@pytest.mark.parametrize(
    ("must_fit", "status", "error"),
    [(True, "failed", "Out of memory"), (False, "unsupported", "It does not fit in memory")],
)
def test_a_case_that_does_not_fit(tmp_path, monkeypatch, common, batch_size, must_fit, status, error):
    run_out_above(monkeypatch, 4)
    ran = run_here("train", tmp_path, must_fit=must_fit, **common | {"batch_size": batch_size})
    assert ran.status == status
    assert ran.error.startswith(f"{error} on cpu with batch_size 1.")


def test_a_case_that_need_not_fit_gets_an_error_before_the_machine_runs_out(tmp_path):
    ran = run_with_free_memory(10**9, "train", tmp_path, model="preset:llama-1b", must_fit=False)
    assert ran.status == "unsupported"


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "", {"memory.max": "max", "memory.current": "700", "memory.stat": "inactive_file 200"}),
        (
            "4:memory:/job/step",
            "memory",
            {
                "memory.limit_in_bytes": str(2**63),
                "memory.usage_in_bytes": "700",
                "memory.stat": "total_inactive_file 200",
            },
        ),
    ],
)
def test_free_memory_is_what_a_group_above_the_process_has_left(tmp_path, line, folder, files):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (step := tmp_path / "sys/fs/cgroup" / folder / "job/step").mkdir(parents=True)
    for name, text in files.items():
        (step / name).write_text(text)
        (step.parent / name).write_text("1000" if "max" in name or "limit" in name else text)
    assert free_memory.free_bytes(tmp_path) == 500


@pytest.mark.parametrize("value", [0, "big", True])
def test_a_wrong_batch_size_gets_one_message(value):
    with pytest.raises(ValueError, match=r"(?s)1 validation error.*a whole number from 1, or auto"):
        Train(model="preset:gpt2", batch_size=value)
