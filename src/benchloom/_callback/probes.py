"""Extra forward passes that show what a user's model does with a pack, and leave no mark on its training."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

_COMPARED_TOKENS = 8  # A neighbour weighs most on the first tokens of a sample.
# Rounding alone moves a hidden state by far less than these shares of its size.
_ROUNDING, _HALF_ROUNDING = 1e-4, 2e-2


class Place(NamedTuple):
    """The slots of a sample in a batch."""

    row: int
    start: int
    stop: int


def inner_model(module: nn.Module) -> Any:
    """The model of transformers inside any wrappers, or None."""
    return next((each for each in module.modules() if isinstance(each, PreTrainedModel)), None)


@contextmanager
def in_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def sees_neighbours(model: nn.Module, inputs: Mapping[str, Any], sample: Place) -> bool:
    """Whether a sample's hidden states change with what comes before it in its row. It takes two forward passes."""

    def changed(vectors: Tensor) -> Tensor:
        """The embeddings are changed and not the tokens, since a model may find images or samples by those."""
        vectors = vectors.clone()
        vectors[sample.row, : sample.start] = -vectors[sample.row, sample.start]
        return vectors

    before = hidden_states(model, inputs, sample)
    if inputs.get("inputs_embeds") is not None:
        after = hidden_states(model, {**inputs, "inputs_embeds": changed(inputs["inputs_embeds"])}, sample)
    else:
        shape, table = inputs["input_ids"].shape, inner_model(model).get_input_embeddings()
        with table.register_forward_hook(lambda _, __, out: changed(out) if out.shape[:2] == shape else out):
            after = hidden_states(model, inputs, sample)
    return distance(before, after) > (_HALF_ROUNDING if is_half(model) else _ROUNDING)


def hidden_states(model: nn.Module, inputs: Mapping[str, Any], sample: Place) -> Tensor:
    """The last hidden states of a sample's first tokens. Logits would not do, as a fused loss makes none."""
    inner, found = inner_model(model), list[Tensor]()
    slots = slice(sample.start, min(sample.stop, sample.start + _COMPARED_TOKENS))

    def note(_: nn.Module, __: object, output: Any) -> None:
        if not found:
            parts = output.values() if isinstance(output, Mapping) else output
            states = next(each for each in parts if torch.is_tensor(each) and each.ndim == 3)
            found.append(states[sample.row, slots].to("cpu", torch.float32, copy=True))

    with ExitStack() as stack:
        for part in {inner.get_decoder(), inner.base_model, model}:  # The innermost that is called returns first.
            stack.enter_context(part.register_forward_hook(note))
            if part.training and getattr(part, "gradient_checkpointing", False):  # With gradients, that has no cache.
                stack.enter_context(part.register_forward_pre_hook(_without_cache, with_kwargs=True))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(_gpus(model)))  # So each pass also has the same dropout.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # Checkpointed blocks miss their gradients.
        model(**inputs)
    return found[0]


def distance(first: Tensor, second: Tensor) -> float:
    """The median token's relative change. Rounding may send a single token to another expert."""
    return float(((first - second).norm(dim=-1) / first.norm(dim=-1)).quantile(0.5))


def is_half(model: nn.Module) -> bool:
    """Whether the model may compute with few digits. On a GPU, even float32 may stand for tf32."""
    weight = next(model.parameters())
    has_autocast = torch.is_autocast_enabled("cpu") or hasattr(model, "_original_forward")  # accelerate's.
    return weight.dtype != torch.float32 or weight.device.type != "cpu" or has_autocast


def _without_cache(_: nn.Module, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, inputs | {"use_cache": False}


def _gpus(model: nn.Module) -> list[torch.device]:
    return list({weight.device for weight in model.parameters() if weight.device.type == "cuda"})
