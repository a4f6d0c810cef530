"""Chooses a rank's device, and names it."""

import platform
import re
from pathlib import Path

import torch

from benchloom._errors import InputError


def select_device(gpu: int | None) -> torch.device:
    """The GPU of this index, or the CPU for None. A GPU never falls back to the CPU."""
    if gpu is None:
        return torch.device("cpu")
    if gpu >= (count := torch.cuda.device_count()):
        raise InputError(
            f"This rank needs GPU {gpu}, but torch {torch.__version__} sees {count} on {platform.node()}. "
            "Install a CUDA build of torch there, or set gpus: 0."
        )
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def describe(device: torch.device) -> dict[str, str | None]:
    if device.type == "cpu":
        return {"device": "cpu", "device_name": _cpu_name(), "device_uuid": None}
    properties = torch.cuda.get_device_properties(device)
    return {"device": str(device), "device_name": properties.name, "device_uuid": f"GPU-{properties.uuid}"}


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return match[1] if match else platform.machine()
