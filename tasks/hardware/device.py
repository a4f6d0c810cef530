"""Chooses a rank's device, proves that it computes, and names it."""

import os
import platform

import torch

from benchloom._core.errors import InputError
from benchloom.tasks.hardware import nvml
from benchloom.tasks.hardware.cpu import cpu_name

_REMEDY = "If the build of torch does not fit the driver or the GPU, docs/gpus.md says which to install."


def select_device(gpu: int | None) -> torch.device:
    """The GPU of this index, or the CPU for None. A GPU never falls back to the CPU."""
    if gpu is None:
        return torch.device("cpu")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = f"GPU {gpu}" + (f" of CUDA_VISIBLE_DEVICES={visible}" if visible else "")
    if gpu >= (count := torch.cuda.device_count()):
        raise InputError(f"This rank needs {name}, but torch sees {count}. {_software()} {_REMEDY} Or set gpus: 0.")
    try:  # torch counts GPUs through NVML, which answers even where CUDA cannot start.
        torch.cuda.set_device(gpu)
        torch.ones(1, device=f"cuda:{gpu}").add(1).item()
    except (RuntimeError, AssertionError, AttributeError) as error:  # A build for the CPU raises the last two.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"torch cannot compute on {name}: {cause}. {_software()} {_REMEDY}") from None
    return torch.device("cuda", gpu)


def try_gpus() -> tuple[int, str | None]:
    """How many GPUs torch counts, and why none of them computes, if none does."""
    if not (count := torch.cuda.device_count()):
        on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
        return 0, None if on_purpose else f"torch sees none. {_software()} {_REMEDY}"
    faults = []
    for gpu in range(count):
        try:
            select_device(gpu)
        except InputError as error:
            faults.append(str(error))
        else:
            return count, None
    return count, faults[0]


def describe(device: torch.device) -> dict[str, str | None]:
    if device.type == "cpu":
        return {"device": "cpu", "device_name": cpu_name(), "device_uuid": None}
    properties = torch.cuda.get_device_properties(device)
    return {"device": str(device), "device_name": properties.name, "device_uuid": _uuid(device.index, properties.uuid)}


def _uuid(gpu: int | None, bare: object) -> str:
    """The GPU's UUID, as NVML writes it.

    A MIG slice that was chosen by name keeps that name, whichever UUID torch gives.
    """
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[gpu or 0 :][:1]
    slices = [name for name in (*chosen, f"MIG-{bare}") if nvml.is_slice(name)]
    return slices[0] if slices else f"GPU-{bare}"


def _software() -> str:
    cuda, rocm = torch.version.cuda, torch.version.hip
    build = f"CUDA {cuda}" if cuda else f"ROCm {rocm}" if rocm else "the CPU alone"
    facts = nvml.driver()
    driver = f"NVIDIA's driver {facts['driver']}" if "driver" in facts else "no NVIDIA driver that answers"
    if newest := facts.get("driver_cuda"):
        driver += f", for CUDA up to {newest // 1000}.{newest % 1000 // 10}"
    return f"torch {torch.__version__} is built for {build}, and {platform.node()} has {driver}."
