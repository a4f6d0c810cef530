"""What a step's `precision` means to torch."""

import torch

from benchloom._errors import UnsupportedError


def use_precision(precision: str, device: torch.device) -> torch.dtype:
    """Set this process's matrix products to `precision`, and return the type of its tensors."""
    ampere = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    # Left alone, torch would quietly run float32 in place of tf32, and emulate bfloat16 on an old GPU.
    if not ampere and (precision == "tf32" or (precision == "bfloat16" and device.type == "cuda")):
        raise UnsupportedError(f"{precision} needs a GPU of compute capability 8.0 or more, and {device} is none")
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    torch.backends.cudnn.allow_tf32 = precision == "tf32"  # Convolutions would use it unasked.
    dtype: torch.dtype = getattr(torch, "float32" if precision == "tf32" else precision)
    return dtype
