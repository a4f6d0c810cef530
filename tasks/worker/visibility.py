"""Hides a node's other GPUs from a trial that has one. Else a user's Trainer would spread over all of them."""

import os
import sys


def hide_other_gpus(gpu: int) -> bool:
    """Make this one GPU 0, of one. False if that is too late, or if the node's own list has no such GPU."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return False
    # ROCm reads CUDA's variable too, unless its own is set.
    lists = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES") if name in os.environ}
    entries = {name: dict(enumerate(listed.split(","))).get(gpu, "").strip() for name, listed in lists.items()}
    if not all(entries.values()):
        return False
    os.environ.update({"CUDA_VISIBLE_DEVICES": str(gpu)} | entries)
    return True
