"""Asks NVIDIA's driver. What it cannot answer is left out."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

# NVML's bits for why the clocks are down.
_REASONS = {
    0x01: "idle",
    0x02: "clock-setting",
    0x04: "power-cap",
    0x08: "hardware-slowdown",
    0x10: "sync-boost",
    0x20: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
}


@cache
def library() -> Any:
    """None on a machine with no driver."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # NVML's errors are classes of a module that may itself be missing.
        return None
    return pynvml


def answers(questions: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Each answer that can be had. A missing tool, right or feature gives a missing field, never a failure."""
    found = {}
    for name, ask in questions.items():
        with suppress(Exception):
            found[name] = ask()
    return found


def accelerators() -> dict[str, Any]:
    nvml = library()
    return answers(
        {
            "driver": lambda: nvml.nvmlSystemGetDriverVersion(),
            "driver_cuda": lambda: nvml.nvmlSystemGetCudaDriverVersion(),
            "gpus": lambda: [_gpu(nvml, index) for index in range(nvml.nvmlDeviceGetCount())],
        }
    )


def _gpu(nvml: Any, index: int) -> dict[str, Any]:
    """A GPU that has fallen off the bus keeps its index."""
    gpu = answers({"handle": lambda: nvml.nvmlDeviceGetHandleByIndex(index)}).get("handle")
    questions = {
        "name": lambda: nvml.nvmlDeviceGetName(gpu),
        "uuid": lambda: nvml.nvmlDeviceGetUUID(gpu),
        "serial": lambda: nvml.nvmlDeviceGetSerial(gpu),
        "vbios": lambda: nvml.nvmlDeviceGetVbiosVersion(gpu),
        "memory_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).total,
        "power_limit_watts": lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
        "max_sm_clock_hz": lambda: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM) * 1e6,
        "ecc": lambda: bool(nvml.nvmlDeviceGetEccMode(gpu)[0]),
        "pci_address": lambda: nvml.nvmlDeviceGetPciInfo(gpu).busId,
        "pcie_generation": lambda: nvml.nvmlDeviceGetMaxPcieLinkGeneration(gpu),
        "pcie_width": lambda: nvml.nvmlDeviceGetCurrPcieLinkWidth(gpu),
    }
    return {"index": index, **(answers(questions) if gpu is not None else {})}


def sensors(uuid: str | None) -> Callable[[], dict[str, Any]]:
    """A function that reads a GPU's state, as columns of `telemetry`. NVML numbers GPUs otherwise than CUDA."""
    nvml: Any = library() if uuid else None
    gpu = answers({"handle": lambda: nvml.nvmlDeviceGetHandleByUUID(uuid)}).get("handle")
    if gpu is None:
        return dict

    def ecc(kind: int) -> Any:
        return nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC)

    questions = {
        "gpu_utilization": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
        "gpu_memory_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
        "sm_clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM) * 1e6,
        "memory_clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM) * 1e6,
        "temperature_celsius": lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        "power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
        "power_limit_watts": lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
        "energy_joules": lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
        "throttle_reasons": lambda: _reasons(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)),
        "ecc_corrected": lambda: ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "ecc_uncorrected": lambda: ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "gpu_processes": lambda: len(nvml.nvmlDeviceGetComputeRunningProcesses(gpu)),
    }
    return lambda: answers(questions)


def _reasons(bits: int) -> list[str]:
    return [name for bit, name in _REASONS.items() if bits & bit]
