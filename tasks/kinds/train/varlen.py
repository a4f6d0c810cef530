"""`attention: varlen`: each sample of a pack attends within itself, and the rest of the square is never computed."""

import inspect
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_TAKES_GROUPS = "enable_gqa" in inspect.signature(varlen_attn).parameters  # That of torch 2.11 does not.
_CAUSAL = 1  # The memory-efficient kernel's number for this mask.

Kernel = Callable[[Tensor, Tensor, Tensor, dict[str, Any]], Tensor]


class _Lengths:
    """Hides the samples' lengths from the compiler, and notes what the loop over them saw.

    As a list they would be constants of a compiled graph, and as a tensor each layer would wait to read them.
    """

    def __init__(self, each: list[int]) -> None:
        self.each, self.longest = each, max(each)
        self.windowed = self.looped_on_gpu = False


def boundaries(lengths: list[int]) -> dict[str, Any]:
    """The arguments that a model hands down to this attention."""
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
    return {"sample_starts": starts, "sample_lengths": _Lengths(lengths)}


def looped_on_gpu(inputs: dict[str, Any]) -> bool:
    """Whether the pass over these inputs launched a GPU's attention once for each sample."""
    return "sample_lengths" in inputs and inputs["sample_lengths"].looped_on_gpu


def suits_varlen(model: Any, longest: int) -> bool:
    """Whether the model can use this attention.

    It takes no mask, so a window or chunk that only the mask describes would be lost.
    """
    config = model.config.get_text_config()
    chunk, window = (getattr(config, name, None) or longest for name in ("attention_chunk_size", "sliding_window"))
    hands_down = model._supports_attention_backend and model._supports_flash_attn
    if not (hands_down and model.config._attn_implementation == "sdpa" and chunk >= longest):
        return False
    slides = window < longest and "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return not slides or _hands_down_window(model)


@torch.no_grad()
def _hands_down_window(model: Any) -> bool:
    """Given no starts, the attention takes the loop on any device, and the loop notes a window."""
    model.set_attn_implementation("varlen")
    model(input_ids=torch.zeros(1, 2, dtype=torch.long, device=model.device), sample_lengths=(probe := _Lengths([2])))
    model.set_attn_implementation("sdpa")
    return probe.windowed


def _varlen(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Tensors come as (1, heads, tokens, size), and leave as (1, tokens, heads, size)."""
    if "sample_lengths" not in options:  # The model kept them back, which the proof of isolation will show.
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if "sample_starts" in options and (kernel := _kernel_for(query, value, options)):
        # Rotary positions come out of autocast as float32.
        query, key, value = (each[0].transpose(0, 1).to(value.dtype).contiguous() for each in (query, key, value))
        return kernel(query, key, value, options)[None], None
    return _one_by_one(module, query, key, value, **options), None


def _kernel_for(query: Tensor, value: Tensor, options: dict[str, Any]) -> Kernel | None:
    """Choose a kernel that takes all samples at once, as (tokens, heads, size), if the device has one."""
    size, dropout, window = query.shape[-1], options.get("dropout"), options.get("sliding_window")
    if not (capability := _capability(query)) or size % 8 or value.shape[-1] % 8:
        return None
    largest = 192 if dropout else 256  # With dropout, some cards have no backward pass for larger heads.
    if capability >= (8, 0) and value.dtype != torch.float32 and size == value.shape[-1] <= largest:
        return _flash_with_dropout if dropout else _flash
    # The memory-efficient kernel's backward pass is told of no window, and would draw another dropout mask.
    if dropout or (window and window < options["sample_lengths"].longest) or torch.version.hip:
        return None
    return _memory_efficient


def _capability(tensor: Tensor) -> tuple[int, int] | None:
    return torch.cuda.get_device_capability(tensor.device) if tensor.is_cuda else None


def _flash(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
    settings: dict[str, Any] = {"scale": options.get("scaling"), "window_size": (_reach(options), 0)}
    if _TAKES_GROUPS:
        settings["enable_gqa"] = True
    else:
        key, value = _for_each_head(query, key, value)
    output = varlen_attn(query, key, value, *_bounds(options), **settings)
    assert isinstance(output, Tensor)
    return output


def _flash_with_dropout(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
    """Call the operator behind `varlen_attn`, which does not offer its dropout."""
    settings = {"scale": options.get("scaling"), "window_size_left": _reach(options), "window_size_right": 0}
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, *_bounds(options), options["dropout"], is_causal=True, return_debug_mask=False, **settings
    )[0]
    return output


def _memory_efficient(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
    """Call the operator that torch's nested tensors use in float32, and on GPUs that have no flash attention."""
    tensors = (each[None] for each in (query, *_for_each_head(query, key, value)))
    output: Tensor = torch.ops.aten._efficient_attention_forward(
        *tensors, None, *_bounds(options), 0.0, _CAUSAL, compute_log_sumexp=True, scale=options.get("scaling")
    )[0]
    return output[0]


def _bounds(options: dict[str, Any]) -> tuple[Tensor, Tensor, int, int]:
    """The samples' starts and their greatest length, each for the queries and for the keys."""
    starts, longest = options["sample_starts"], options["sample_lengths"].longest
    return starts, starts, longest, longest


def _reach(options: dict[str, Any]) -> int:
    """How many earlier tokens a token sees, or -1 for all."""
    return (options.get("sliding_window") or 0) - 1


def _for_each_head(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    group = query.shape[1] // key.shape[1]
    return (key, value) if group == 1 else (key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _one_by_one(module: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    samples, window = options["sample_lengths"], options.get("sliding_window")
    samples.windowed |= bool(window)
    samples.looped_on_gpu |= bool(_capability(query))
    outputs, parts = [], (each.split(samples.each, dim=2) for each in (query, key, value))
    for length, q, k, v in zip(samples.each, *parts, strict=True):
        mask = None
        if window and length > window:
            mask = torch.ones(1, 1, length, length, dtype=torch.bool, device=q.device).tril().triu(1 - window)
        outputs.append(sdpa_attention_forward(module, q, k, v, mask, **options)[0])
    return torch.cat(outputs, dim=1)


# No mask function is registered with it, so transformers builds none. At 32K that saves a gigabyte.
AttentionInterface.register("varlen", _varlen)
