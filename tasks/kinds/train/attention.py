"""Which attentions a step may use, and what each must be told of a pack."""

from typing import Any

import torch

from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.varlen import boundaries, suits_varlen

_FLEX_HEAD_SIZES = (16, 32, 64, 128, 256)


def attention_choices(model: Any, config: Train, longest: int) -> list[str]:
    """The attentions that `config` allows for this model, with the best first."""
    if config.attention not in ("auto", "varlen"):
        return [model.config._attn_implementation]
    varlen = ["varlen"] if config.packed and suits_varlen(model, longest) else []
    if config.attention == "varlen":
        return varlen
    flex = ["flex_attention"] if _has_flex_kernel(model.device, config) and _needs_flex(model) else []
    return [*varlen, *flex, model.config._attn_implementation]


def takes_one_row(attention: str) -> bool:
    """Whether a batch's packs are joined end to end, which needs no padding and costs this attention nothing."""
    return attention == "varlen" or attention.startswith("flash")


def pack_arguments(attention: str, lengths: list[int]) -> dict[str, Any]:
    """The arguments that tell this attention where the samples of a row start.

    Without them, flash attention would find the starts from the positions in every layer, and wait for the GPU.
    """
    if not attention.startswith("flash"):
        return boundaries(lengths) if attention == "varlen" else {}
    starts, longest = boundaries(lengths)["sample_starts"], max(lengths)
    return {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "max_length_q": longest, "max_length_k": longest}


def _has_flex_kernel(device: torch.device, config: Train) -> bool:
    is_half = config.precision in ("bfloat16", "float16")
    return is_half and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _needs_flex(model: Any) -> bool:
    """Whether flex attention is the model's only way around a dense square, as with capped scores or with sinks."""
    config = model.config.get_text_config()
    fits = getattr(config, "head_dim", None) in _FLEX_HEAD_SIZES and not getattr(config, "attention_dropout", 0)
    return bool(model.config._attn_implementation == "eager" and model._supports_flex_attn and fits)
