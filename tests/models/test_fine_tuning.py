"""Each technique of fine-tuning, against the plain step on the same data."""

import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import run_here
from torch._dynamo.utils import counters
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from training import gradients, one_at_a_time, sample, write_packs

from benchloom.tasks.kinds.train import builder, chunked_loss, sharding, varlen
from benchloom.tasks.kinds.train.chunked_loss import Squash, _of_chunk
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.models.blueprint import Blueprint

PACKS = [[sample(9, 3), sample(30, first=9)], [sample(25, 10), sample(5, first=50), sample(4)]]
SAMPLES = [each for pack in PACKS for each in pack]
HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}
SHAPE = {"vocab_size": 259, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"intermediate_size": 32, "num_key_value_heads": 2, "initializer_range": 0.3, "pad_token_id": 0}


@pytest.fixture
def train(tmp_path, llama):
    """One step on both packs. The result has its `gradients` too."""
    common = {"model": llama, "data": write_packs(tmp_path / "packs", *PACKS), "warmup": 0, "iterations": 1}

    def run(**settings):
        with gradients() as seen:
            ran = run_here("train", tmp_path, **common | {"batch_size": 2} | settings)
        ran.gradients = seen
        return ran

    return run


def saved(folder, model_type, dtype=torch.float32, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | changes)
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder / model_type)
    return str(folder / model_type)


def assert_same(ran, plain, tolerance=1e-5):
    assert ran.status == "ok", ran.error
    assert ran.column("loss") == pytest.approx(plain.column("loss"), rel=tolerance)
    for gradient, expected in zip(ran.gradients, plain.gradients, strict=True):
        assert (gradient - expected).norm() <= 10 * tolerance * expected.norm()


class TestChunkedLoss:
    @pytest.mark.parametrize(
        ("model_type", "changes"),
        [
            ("llama", {"tie_word_embeddings": True}),
            ("gemma2", {"final_logit_softcapping": 2.0, "head_dim": 8}),
            ("cohere", {"logit_scale": 0.3}),
            ("granite", {"logits_scaling": 3.0}),
            ("phi", {}),  # Its head has a bias.
            ("mixtral", {"output_router_logits": True, "router_aux_loss_coef": 0.5, "num_local_experts": 2}),
            ("gpt2", {}),  # It has dropout.
        ],
    )
    def test_it_gives_the_standard_loss_and_gradient(self, train, tmp_path, model_type, changes):
        settings = {"model": saved(tmp_path, model_type, **changes), "iterations": 2, "gradient_accumulation": 2}
        assert_same(train(loss="chunked", **settings), train(**settings))

    @pytest.mark.parametrize(
        "settings",
        [{"batching": "padded"}, {"data": "random"}, {"precision": "bfloat16"}, {"precision": "float16"}, HALF],
        ids=str,
    )
    def test_it_does_so_with_other_batches_and_precisions(self, train, settings):
        assert_same(train(loss="chunked", **settings), train(**settings), 2e-3 if "precision" in settings else 1e-5)

    @given(st.integers(0, 99), st.floats(0.1, 4), st.none() | st.floats(1, 30))
    def test_a_chunks_gradient_is_autograds(self, seed, scale, cap):
        generator, squash = torch.Generator().manual_seed(seed), Squash(scale, cap)
        logits = (5 * torch.randn(4, 9, generator=generator)).requires_grad_()
        labels = torch.randint(9, (4, 1), generator=generator)
        expected = torch.nn.functional.cross_entropy(squash.apply(logits), labels[:, 0], reduction="sum")
        actual = _of_chunk(logits.detach(), labels, torch.tensor(scale), squash)
        torch.testing.assert_close(actual, (expected, *torch.autograd.grad(expected, logits)))

    @pytest.mark.parametrize(("loss", "rows"), [("standard", 1200), ("chunked", 256)])
    def test_the_logits_of_a_batch_never_exist(self, train, loss, rows):
        class Largest(TorchDispatchMode):
            rows = 0

            def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
                result = function(*arguments, **keywords or {})
                if isinstance(result, torch.Tensor) and result.shape[-1:] == (259,) and not result.is_meta:
                    self.rows = max(self.rows, result.numel() // 259)
                return result

        with Largest() as largest:
            train(loss=loss, data="random", sequence_length=600)
        assert largest.rows == rows

    def test_flops_leave_out_the_head_on_what_is_no_target(self, train):
        plain, chunked = train(), train(loss="chunked")
        assert (plain.column("tokens"), plain.column("target_tokens")) == ([73], [49])
        assert plain.column("flops")[0] - chunked.column("flops")[0] == 6 * 16 * 259 * (73 - 49)

    @pytest.mark.parametrize(
        ("model_type", "settings", "cause"),
        [
            ("xglm", {"batching": "padded", "lora": {"targets": ["lm_head"]}}, "no adapter on it"),
            ("trocr", {"batching": "padded"}, "not the cross-entropy"),
            (None, {"model": "preset:t5-small", "data": "random"}, "a model for text to text"),
        ],
    )
    def test_another_kind_of_loss_is_refused_by_name(self, train, tmp_path, model_type, settings, cause):
        settings = {"model": model_type and saved(tmp_path, model_type)} | settings
        ran = train(loss="chunked", **settings)
        assert ran.error.startswith(settings["model"])
        assert "cannot take loss: chunked" in ran.error
        assert cause in ran.error

    def test_memory_that_runs_out_in_the_check_is_not_blamed_on_the_model(self, train, monkeypatch):
        def too_large(*_):
            raise torch.OutOfMemoryError("CUDA out of memory.")

        monkeypatch.setattr(chunked_loss, "_of_chunk", too_large)
        ran = train(loss="chunked", must_fit=False)
        assert ran.error.startswith("It does not fit in memory")
        assert ran.details["lacks"] == "memory"

    def test_a_model_that_masks_some_logits_is_refused(self, train, monkeypatch):
        def forward(*arguments, **keywords):
            output = real(*arguments, **keywords)
            output.logits[..., 7] = -1e9
            return output

        real = transformers.LlamaForCausalLM.forward
        monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", forward)
        assert "(LlamaForCausalLM) cannot take loss: chunked" in train(loss="chunked").error


class TestLora:
    def test_it_starts_from_the_models_loss_and_has_the_gradient_that_follows_from_the_full_one(self, train, llama):
        """With B at zero, the gradient of B is that of the weight times A, and that of A is zero."""
        weights = []
        with register_optimizer_step_pre_hook(
            lambda optimizer, *_: weights.extend(each.detach().clone() for each in optimizer.param_groups[0]["params"])
        ):
            ran = train(lora={"rank": 2, "alpha": 6, "targets": ["layers.0.self_attn.q_proj"]})
        loss, full = one_at_a_time(llama, SAMPLES)
        of_query = full[259 * 16 :][: 16 * 16].view(16, 16)
        assert ran.column("loss") == [pytest.approx(loss)]
        torch.testing.assert_close(
            ran.gradients[0], torch.cat([torch.zeros(32), 3 * (of_query @ weights[0].T).ravel()])
        )

    @pytest.mark.parametrize(
        ("lora", "trained"),
        [
            (None, 13_488),
            ({"rank": 4}, 2 * 4 * (4 * 32 + 3 * 48)),
            ({"targets": ["q_proj", "v_proj"]}, 2 * 16 * 2 * 32),
        ],
    )
    def test_the_count_of_trained_parameters(self, train, lora, trained):
        ran = train(lora=lora)
        assert (ran.details["parameters"], ran.details["trained_parameters"]) == (13_488, trained)
        assert len(ran.gradients[0]) == trained

    def test_flops_leave_out_the_gradients_of_frozen_weights(self, train):
        """Below the first adapters nothing needs a gradient: the inputs of the first block's q, k and v."""
        frozen, adapters = 2 * (4 * 16 * 16 + 3 * 16 * 32) + 16 * 259, 2 * 4 * (4 * 32 + 3 * 48)
        saved_per_token = 2 * frozen - 6 * adapters + 2 * 3 * (16 * 16 + 16 * 4)
        assert train().column("flops")[0] - train(lora={"rank": 4}).column("flops")[0] == 73 * saved_per_token

    def test_checkpointing_changes_no_gradient(self, train):
        settings = {"lora": {"rank": 2}, "iterations": 3, "learning_rate": 0.01}
        assert_same(train(gradient_checkpointing=True, **settings), train(**settings))

    def test_shards_load_the_experts_that_it_adapts(self, train, tmp_path):
        settings = {"model": saved(tmp_path, "mixtral", num_local_experts=2), "lora": {"rank": 2}}
        assert_same(train(strategy="fsdp", **settings), train(**settings))

    def test_a_target_that_the_model_lacks_is_named(self, train):
        error = train(lora={"targets": ["q_proj", "v_prj"]}).error
        assert "has no 'v_prj'. Choose from: down_proj, gate_proj, k_proj" in error


class TestTheUpdate:
    @pytest.mark.parametrize(
        ("name", "optimizer"),
        [("adamw", torch.optim.AdamW), ("adafactor", torch.optim.Adafactor), ("sgd", torch.optim.SGD)],
    )
    def test_it_follows_a_plain_loop_with_clipping(self, train, llama, name, optimizer):
        model = transformers.AutoModelForCausalLM.from_pretrained(llama)
        update, losses = optimizer(model.parameters(), lr=0.01), []
        for _ in range(3):
            each = [
                model(torch.tensor([ids]), labels=torch.tensor([labels]), num_items_in_batch=49)
                for ids, labels in SAMPLES
            ]
            (loss := sum(output.loss for output in each)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            update.step()
            update.zero_grad()
            losses.append(loss.item())
        ran = train(optimizer=name, max_grad_norm=0.5, learning_rate=0.01, iterations=3)
        assert ran.column("loss") == pytest.approx(losses, rel=1e-5)
        assert [gradient.norm().item() for gradient in ran.gradients] == pytest.approx([0.5] * 3, rel=1e-4)

    def test_float16_gradients_are_clipped_without_their_scale(self, train):
        assert train(precision="float16", max_grad_norm=0.5).gradients[0].norm() == pytest.approx(0.5, rel=1e-3)

    def test_adafactor_refuses_shards(self):
        with pytest.raises(ValueError, match="cannot update sharded weights"):
            Train(model="preset:gpt2", optimizer="adafactor", strategy="fsdp")

    def test_muon_takes_the_hidden_matrices_and_adamw_the_rest(self, train):
        ran = train(optimizer="muon", iterations=2, learning_rate=0.01)
        assert list(map(len, ran.gradients)) == [2 * (4 * 16 * 16 + 3 * 16 * 32), 2 * 259 * 16 + 5 * 16] * 2
        assert ran.column("loss")[1] < ran.column("loss")[0] == train().column("loss")[0]


class TestBfloat16Weights:
    def test_the_gradient_is_bfloat16_and_near_the_plain_one(self, train):
        ran = train(**HALF)
        assert torch.equal(ran.gradients[0].bfloat16().float(), ran.gradients[0])
        assert_same(ran, train(), 5e-3)

    @pytest.mark.parametrize(
        "settings", [{}, {"lora": {"rank": 8}}, {"optimizer": "muon", "strategy": "fsdp"}], ids=str
    )
    def test_the_loss_falls_as_with_float32_weights(self, train, settings):
        """Rounded to the nearest, most of these updates would be lost."""
        half, full = (
            train(iterations=20, learning_rate=2e-4, **settings, **each).column("loss") for each in (HALF, {})
        )
        assert half[0] - half[-1] == pytest.approx(full[0] - full[-1], rel=0.1)

    def test_inputs_that_are_no_tokens_take_the_weights_type(self, train):
        ran = train(model="preset:dlrm", architecture={"table_rows": 4}, data="random", **HALF)
        assert ran.column("loss") == [pytest.approx(0.693, abs=0.05)], ran.error

    def test_they_need_bfloat16_arithmetic(self):
        with pytest.raises(ValueError, match="Set precision: bfloat16"):
            Train(model="preset:gpt2", weight_precision="bfloat16")

    @pytest.mark.parametrize("settings", [HALF, {"precision": "bfloat16", "strategy": "fsdp"}], ids=str)
    def test_a_model_that_sees_its_place_in_the_pack_is_still_refused(self, train, tmp_path, monkeypatch, settings):
        def forward(model, *arguments, **inputs):
            places = torch.arange(arguments[0].shape[1])[None, :, None]
            return real(model, *arguments, **inputs) + (places * torch.arange(16)).sin().to(model.weight.dtype)

        real = torch.nn.Embedding.forward
        monkeypatch.setattr(torch.nn.Embedding, "forward", forward)
        assert "their place in the pack" in train(**settings).error


class TestCompiledBlocks:
    @pytest.fixture
    def varied(self, tmp_path):
        """Packs of one to five samples, no two of which have as many tokens."""
        torch.compiler.reset()
        packs = [[sample(7 + n + each, first=each) for each in range(n)] for n in (2, 1, 3, 5, 4)]
        return {"data": write_packs(tmp_path / "varied", *packs), "batch_size": 1, "warmup": 1, "iterations": 5}

    def test_they_learn_the_same_and_compile_only_in_the_first_step(self, train, varied):
        before, ran = counters["stats"]["unique_graphs"], train(compile="blocks", loss="chunked", **varied)
        assert_same(ran, train(**varied))
        assert counters["stats"]["unique_graphs"] > before
        assert "compiled-while-measured" not in ran.flags

    def test_checkpointed_blocks_that_attend_one_sample_at_a_time_stay_uncompiled(self, train, varied):
        before = counters["stats"]["unique_graphs"]
        with torch.compiler.set_stance("default", force_backend="aot_eager"):
            ran = train(compile="blocks", gradient_checkpointing=True, **varied)
        assert (ran.error, counters["stats"]["unique_graphs"] - before) == (None, 0)

    def test_with_a_gpus_one_kernel_all_blocks_and_packs_share_one_graph(self, train, varied, monkeypatch):
        def kernel(query, key, value, starts, _, longest, __, **options):
            return _pretend_kernel(value, starts, longest) + 0 * (query + key)

        monkeypatch.setattr(varlen, "_kernel_for", lambda *_: varlen._flash)
        monkeypatch.setattr(varlen, "varlen_attn", kernel)
        monkeypatch.setattr(
            builder, "isolate_samples", lambda model, *_, **__: model.set_attn_implementation("varlen") or "varlen"
        )
        before = counters["stats"]["unique_graphs"]
        with torch.compiler.set_stance("default", force_backend="aot_eager"):
            ran = train(compile="blocks", lora={"rank": 2}, gradient_checkpointing=True, **varied)
        assert (ran.error, counters["stats"]["unique_graphs"] - before) == (None, 1)

    def test_a_model_without_blocks_is_refused(self, train):
        ran = train(model="preset:dlrm", architecture={"table_rows": 4}, data="random", compile="blocks")
        assert "has no repeated blocks" in ran.error


@torch.library.custom_op("tests::varlen", mutates_args=())
def _pretend_kernel(value: torch.Tensor, starts: torch.Tensor, longest: int) -> torch.Tensor:
    assert starts.diff().max() == longest
    return value.clone()


_pretend_kernel.register_fake(lambda value, *_: torch.empty_like(value))
_pretend_kernel.register_autograd(lambda _, gradient: (gradient, None, None))


class TestShardedLoading:
    @pytest.mark.parametrize(
        ("model_type", "changes"),
        [
            ("llama", {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
            ("gemma2", {"head_dim": 8, "hidden_size": 18, "dtype": torch.bfloat16}),  # A buffer holds the root of 18.
            ("mixtral", {"num_local_experts": 2}),  # Its checkpoint has other names and shapes than the model.
            ("gpt2", {}),
        ],
    )
    def test_a_model_built_without_values_gets_its_checkpoints(self, train, tmp_path, monkeypatch, model_type, changes):
        def shard(model, *arguments):
            devices.update(weight.device.type for weight in model.parameters())
            sharding.apply_fsdp(model, *arguments)

        devices, settings = set(), {"model": saved(tmp_path, model_type, **changes), "iterations": 2}
        monkeypatch.setattr(builder, "apply_fsdp", shard)
        assert_same(train(strategy="fsdp", **settings), train(**settings))
        assert devices == {"meta"}

    @pytest.mark.parametrize("lora", [None, {"rank": 8}])
    @pytest.mark.parametrize("preset", ["gpt2", "t5-small", "llama-small"])
    def test_random_weights_drawn_block_by_block_have_their_usual_spread(self, train, monkeypatch, preset, lora):
        def spreads():
            found = []
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(builder, "Learner", lambda model, *_: found.extend(model.state_dict().items()) or 1 / 0)
                train(model=f"preset:{preset}", architecture=shape, data="random", strategy="fsdp", lora=lora)
            return {name: each.full_tensor().square().mean().sqrt().item() for name, each in found}

        shape = {"num_hidden_layers": 2, "vocab_size": 300} | ({"num_decoder_layers": 1} if "t5" in preset else {})
        whole = spreads()
        monkeypatch.setattr(builder, "_DRAWN_WHOLE", 0)
        assert len(whole) > 15
        assert spreads() == pytest.approx(whole, rel=0.2)
        assert spreads() != whole


class TestTheWorkOfAnEpoch:
    @pytest.mark.parametrize(
        ("settings", "work"),
        [
            ({}, "flops"),
            ({"loss": "chunked", "lora": {"rank": 2}}, "flops"),
            ({"attention": "sdpa"}, "padded_tokens"),
            ({"batching": "padded"}, "padded_tokens"),
            ({"data": "random", "limit": 7, "sequence_length": 8}, "samples"),
        ],
    )
    def test_it_is_that_of_a_real_epoch(self, train, settings, work):
        epoch = {name: value for name, value in train(**settings).metrics.items() if name.startswith("epoch_")}
        steps = train(epochs=1, **settings).column(work)
        assert epoch == {f"epoch_{work}": pytest.approx(sum(steps)), "epoch_steps": len(steps)}

    def test_what_packing_left_out_is_on_record(self, train, tmp_path, llama):
        rows = [{"input_ids": [5] * length} for length in (10, 53, 37)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        assert train(data=str(tmp_path / "rows.jsonl"), max_length=40).metrics["epoch_left_out_share"] == 0.53


@pytest.mark.parametrize(("batch_size", "flags"), [(1, {"no-padding"}), (2, set())])
def test_padded_batches_of_one_sample_are_flagged(train, batch_size, flags):
    assert train(batching="padded", batch_size=batch_size).flags == flags


def test_llama_1b_has_the_parameters_of_llama_3_2():
    assert Blueprint(Train(model="preset:llama-1b")).skeleton.num_parameters() == 1_235_814_400
