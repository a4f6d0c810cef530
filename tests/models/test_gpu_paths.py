"""What `train` and `seq2seq` would do on a GPU, as far as a CPU can show it.

The fused attention operators are torch's own, with plain attention in place of their CUDA kernels.
"""

from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from tiny import run_here
from training import gradients, one_at_a_time, sample, write_packs
from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

from benchloom._core.rows import Flag, Iteration
from benchloom.tasks.kinds.train import attention, varlen
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.packs import pack_batch
from benchloom.tasks.models.batch import TokenRow
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.memory import flagging_retries
from benchloom.tasks.models.synthetic import random_data

PACKS = [[sample(9, 3), sample(30, first=9)], [sample(25, 10), sample(5, first=50), sample(4)]]
SHAPE = {"vocab_size": 259, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": 0}
HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}


@pytest.fixture
def common(tmp_path):
    return {"data": write_packs(tmp_path / "packs", *PACKS), "warmup": 0, "iterations": 1, "batch_size": 2}


def attend(query, key, value, starts, longest, scale, reach=-1):
    assert (starts.dtype, starts.diff().max(), starts[-1]) == (torch.int32, longest, len(query))
    assert query.dtype == key.dtype == value.dtype
    outputs = []
    for start, end in pairwise(starts.tolist()):
        mask = torch.ones(end - start, end - start, dtype=torch.bool).tril().triu(-reach if reach >= 0 else -end)
        tensors = (each[start:end].transpose(0, 1) for each in (query, key, value))
        outputs.append(torch.nn.functional.scaled_dot_product_attention(*tensors, mask, scale=scale, enable_gqa=True))
    return torch.cat(outputs, dim=1).transpose(0, 1)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels that ran in training, with the number of key heads that each got."""
    seen, nothing = set(), torch.empty(0)

    def run(name, query, key, *others):
        seen.update([(name, key.shape[1])] if query.requires_grad else [])
        return attend(query, key, *others)

    def public(query, key, value, starts, _, longest, __, *, scale, window_size, enable_gqa=False):
        assert enable_gqa or key.shape == query.shape
        return run("flash", query, key, value, starts, longest, scale, window_size[0])

    def flash(query, key, value, starts, _, longest, __, dropout, causal, ___, *, scale, window_size_left, **____):
        assert dropout
        assert causal
        return run("dropout", query, key, value, starts, longest, scale, window_size_left), *[nothing] * 4

    def efficient(query, key, value, bias, starts, _, longest, __, dropout, mask, keeps_sums, *, scale):
        assert (bias, dropout, mask, keeps_sums) == (None, 0, 1, True)
        return run("efficient", query[0], key[0], value[0], starts, longest, scale)[None], *[nothing] * 3, 0, 0

    monkeypatch.setattr(varlen, "varlen_attn", public)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", flash, "AutogradCPU")
        library.impl("_efficient_attention_forward", efficient, "AutogradCPU")
        yield seen


def saved(folder, model_type, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | changes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / model_type)
    return str(folder / model_type)


@pytest.mark.parametrize(
    ("capability", "settings", "changes", "kernel"),
    [
        ((9, 0), {}, {}, ("efficient", 4)),
        ((7, 5), {"precision": "bfloat16"}, {}, ("efficient", 4)),
        ((9, 0), {"precision": "bfloat16"}, {}, ("flash", 2 if varlen._TAKES_GROUPS else 4)),
        ((9, 0), HALF, {"sliding_window": 8}, ("flash", 2 if varlen._TAKES_GROUPS else 4)),
        ((9, 0), HALF, {"sliding_window": 8, "attention_dropout": 1e-9}, ("dropout", 2)),
        ((9, 0), {}, {"sliding_window": 8}, None),
        ((9, 0), {}, {"attention_dropout": 1e-9}, None),
        ((9, 0), HALF, {"head_dim": 12}, None),
    ],
    ids=str,
)
def test_packs_take_one_kernel_or_are_flagged(
    tmp_path, monkeypatch, common, kernels, capability, settings, changes, kernel
):
    monkeypatch.setattr(varlen, "_capability", lambda _: capability)
    model = saved(tmp_path, "mistral", **changes)
    with gradients() as seen:
        ran = run_here("train", tmp_path, model=model, **common, **settings)
    assert (ran.error, ran.details["attention"]) == (None, "varlen")
    assert (kernels, ran.flags) == (({kernel}, set()) if kernel else (set(), {"attention-loop"}))
    _, expected = one_at_a_time(model, [each for pack in PACKS for each in pack])
    assert (seen[0] - expected).norm() < (0.05 if settings else 1e-4) * expected.norm()


def test_an_older_torch_gets_keys_for_each_head(tmp_path, monkeypatch, common, kernels):
    monkeypatch.setattr(varlen, "_capability", lambda _: (9, 0))
    monkeypatch.setattr(varlen, "_TAKES_GROUPS", False)
    assert run_here("train", tmp_path, model=saved(tmp_path, "llama"), **common, **HALF).error is None
    assert kernels == {("flash", 4)}


@pytest.mark.parametrize(("dtype", "dropout"), [(torch.float32, 0), (torch.bfloat16, 0), (torch.bfloat16, 0.1)])
def test_torchs_own_operators_take_the_calls_in_one_graph_with_a_backward_pass(monkeypatch, dtype, dropout):
    """On the meta device, torch checks the arguments and works out the shapes."""
    monkeypatch.setattr(varlen, "_capability", lambda _: (9, 0))
    query, key, value = (torch.empty(1, n, 12, 16, dtype=dtype, device="meta", requires_grad=True) for n in (4, 2, 2))
    bounds = varlen.boundaries([5, 7])
    bounds["sample_starts"] = bounds["sample_starts"].to("meta")
    compiled = torch.compile(varlen._varlen, backend="aot_eager", fullgraph=True, dynamic=True)
    output, _ = compiled(None, query, key, value, None, dropout=dropout, **bounds)
    output.sum().backward()
    assert (output.shape, key.grad.shape) == ((1, 12, 4, 16), key.shape)


@pytest.mark.parametrize("name", ["flash_attention_2", "flash_attention_3"])
def test_flash_attention_gets_the_boundaries_that_transformers_would_work_out(name):
    inputs = pack_batch(
        [TokenRow(np.ones(9, int), np.ones(9, int), lengths) for lengths in ([2, 7], [1, 4, 4])], name
    ).inputs
    starts, longest = prepare_fa_kwargs_from_position_ids(inputs["position_ids"])
    torch.testing.assert_close((inputs["cu_seq_lens_q"], inputs["cu_seq_lens_k"]), starts)
    assert (inputs["max_length_q"], inputs["max_length_k"]) == longest


@pytest.mark.parametrize(
    ("model_type", "changes", "choices"),
    [
        ("gemma2", {}, ["flex_attention", "eager"]),
        ("gpt_oss", {"num_local_experts": 4}, ["flex_attention", "eager"]),
        ("gemma2", {"attention_dropout": 0.1}, ["eager"]),
        ("gemma2", {"head_dim": 8}, ["eager"]),
        ("llama", {}, ["sdpa"]),
    ],
)
def test_a_model_without_sdpa_gets_flex_attention_on_a_gpu(monkeypatch, model_type, changes, choices):
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | changes)
    model, step = transformers.AutoModelForCausalLM.from_config(config), Train(model="preset:gpt2", **HALF)
    own = model.config._attn_implementation
    assert attention.attention_choices(model, step, 8) == [own]
    monkeypatch.setattr(attention, "_has_flex_kernel", lambda *_: True)
    assert attention.attention_choices(model, step, 8) == (choices if own == "eager" else [own])


@pytest.mark.parametrize("settings", [{}, {"batching": "padded"}, {"batch_size": "auto"}, {"data": "random"}], ids=str)
def test_cudnns_attention_is_on_only_where_all_batches_have_one_shape(tmp_path, llama, common, settings):
    allowed = set()
    torch.backends.cuda.enable_cudnn_sdp("data" not in settings)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: allowed.update([torch.backends.cuda.cudnn_sdp_enabled()] if module.training else [])
    ):
        assert run_here("train", tmp_path, model=llama, **common | settings).error is None
    assert allowed == {"data" in settings}


def test_plain_generate_runs_without_cudnns_attention(tmp_path, t5):
    (tmp_path / "texts.txt").write_text("the cat sat\n")
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert run_here("seq2seq", tmp_path, model=t5, task="summarization", data=str(tmp_path / "texts.txt")).error is None
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("retries", "flagged"), [([0, 0, 0], False), ([2, 0, 0], False), ([0, 0, 1], True)])
def test_an_allocators_retry_after_the_warm_up_is_flagged(monkeypatch, retries, flagged):
    def steps():
        for step, count in enumerate(retries):
            stats["num_alloc_retries"] += count
            yield Iteration(1, warmup=step == 0)

    stats = {"num_alloc_retries": 5}
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda _: stats)
    assert (Flag("allocator-retries") in list(flagging_retries(steps(), torch.device("cuda")))) == flagged


def test_random_images_are_made_on_the_device():
    step = Train(model="preset:resnet-50", image_size=8)
    inputs = random_data(Blueprint(step), step, 9, torch.device("meta")).batch(np.array([4, 0])).inputs
    assert [(each.is_meta, each.shape) for each in inputs.values()] == [(True, (2, 3, 8, 8)), (True, (2,))]
