"""bfloat16 weights take the updates that float32 weights take, on average."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from benchloom.tasks.kinds.train import rounding
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.optimizers import OPTIMIZERS, make_optimizers
from benchloom.tasks.kinds.train.rounding import round_in_place

HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}
EVERY_NOISE = torch.arange(2**16, dtype=torch.int32)


@given(st.floats(-(2.0**100), 2.0**100, width=32))
@example(1.0)
@example(1 - 2.0**-24)
def test_a_value_is_rounded_to_its_neighbours_and_is_exact_on_average(value):
    rounded = round_in_place(torch.full((2**16,), value), EVERY_NOISE)
    assert torch.equal(rounded.bfloat16().float(), rounded)
    assert len(rounded.unique()) <= 2
    assert rounded.double().mean().item() == value


@pytest.mark.parametrize("bits", [0x7FFFFFFF, 0x7FC00000, -1, 0x7F800000], ids=hex)
def test_what_is_not_finite_stays_so(bits):
    values = torch.full((2**16,), bits, dtype=torch.int32).view(torch.float32)
    assert not round_in_place(values, EVERY_NOISE).isfinite().any()


class Layers(torch.nn.Module):
    """Weights of about 0.5, which bfloat16 spaces 0.002 to 0.004 apart. One of them never gets a gradient."""

    def __init__(self, dtype):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        drawn = [torch.rand(shape, generator=generator) / 2 + 0.25 for shape in [(32, 32), (1024,), (16, 64), (3,)]]
        self.weights = torch.nn.ParameterList(each.bfloat16().to(dtype) for each in drawn)
        self.slopes = [torch.randn(each.shape, generator=generator).bfloat16().to(dtype) for each in drawn[:3]]

    def get_output_embeddings(self):
        return None


def moves(scales, **settings):
    """How far each weight moves, with a step on a fixed gradient times each of `scales`."""
    config = Train(model="preset:gpt2", **settings)
    model = Layers(getattr(torch, config.weight_precision))
    before, optimizers = [weight.detach().clone() for weight in model.weights], make_optimizers(model, config)
    for scale in scales:
        for weight, slope in zip(model.weights, model.slopes, strict=False):
            weight.grad = slope * scale
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert all(weight.grad is None for weight in model.weights)
    *moved, idle = (weight.detach().float() - start for weight, start in zip(model.weights, before, strict=True))
    assert not idle.any()
    return moved


def assert_as_far(moved, expected, tolerance):
    for move, wanted in zip(moved, expected, strict=True):
        assert ((move * wanted).sum() / wanted.square().sum()).item() == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("group_size", [1, 2048, 2**20])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_updates_far_below_the_spacing_of_bfloat16_add_up(monkeypatch, optimizer, group_size):
    monkeypatch.setitem(rounding._GROUP_SIZE, "cpu", group_size)
    settings = {"optimizer": optimizer, "learning_rate": 4e-4}
    assert_as_far(moves([1] * 60, **settings, **HALF), moves([1] * 60, **settings), 0.1)


@pytest.mark.parametrize("compile", [False, "blocks"])
def test_adamws_second_moment_still_decays(compile):
    """It falls by 0.1% a step, which rounding to the nearest would undo. The weights would then move 15% less."""
    scales = [64] + [1] * 700
    with torch.compiler.set_stance("force_eager"):
        moved = moves(scales, learning_rate=4e-4, compile=compile, **HALF)
    assert_as_far(moved, moves(scales, learning_rate=4e-4), 0.03)


def test_the_compiled_update_is_adamws_and_has_one_graph_for_all_weights_and_steps():
    torch.compiler.reset()
    with torch.compiler.set_stance("default", force_backend="aot_eager"), torch._dynamo.config.patch(recompile_limit=1):
        moved = moves([1, -2, 4], learning_rate=0.05, compile="blocks", **HALF)
    torch.testing.assert_close(moved, moves([1, -2, 4], learning_rate=0.05), atol=0.012, rtol=0)


@pytest.mark.parametrize("compile", [False, "blocks"])
def test_the_seed_alone_decides_the_rounding(compile):
    with torch.compiler.set_stance("force_eager"):
        first, again, other = (moves([1] * 5, learning_rate=4e-4, compile=compile, seed=n, **HALF) for n in (0, 0, 1))
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first[0], other[0])


@pytest.mark.parametrize("settings", [*({"optimizer": name} for name in OPTIMIZERS), {"compile": "blocks"}], ids=str)
def test_a_weight_that_the_model_keeps_in_float32_is_not_rounded(settings):
    mixed, plain = Layers(torch.bfloat16), Layers(torch.float32)
    mixed.weights[0].data = mixed.weights[0].data.float()
    for model, precisions in ((mixed, HALF), (plain, {})):
        for weight, slope in zip(model.weights, model.slopes, strict=False):
            weight.grad = slope.to(weight.dtype)
        with torch.compiler.set_stance("force_eager"):
            for optimizer in make_optimizers(model, Train(model="preset:gpt2", **settings, **precisions)):
                optimizer.step()
    assert torch.equal(mixed.weights[0], plain.weights[0])


def test_a_gradient_that_is_not_finite_shows_in_the_weights():
    assert not moves([math.nan], **HALF)[0].isfinite().any()
