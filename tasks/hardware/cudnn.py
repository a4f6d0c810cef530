"""Keeps the planning of cuDNN's attention out of timed work."""

import torch


def use_cudnn_attention(*, shapes_vary: bool) -> None:
    """Allow cuDNN's attention in this process only if all batches have one shape.

    torch prefers it on Hopper and Blackwell, but it builds a plan for each new shape, which can outlast a step.
    """
    torch.backends.cuda.enable_cudnn_sdp(not shapes_vary)


def cudnn_facts(device: torch.device) -> dict[str, bool]:
    return {"cudnn_attention": torch.backends.cuda.cudnn_sdp_enabled()} if device.type == "cuda" else {}
