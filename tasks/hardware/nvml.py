"""Asks NVIDIA's driver. What it cannot answer is left out."""

import os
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
    0x100: "display-clock",
    0x200: "board-limit",
    0x400: "reliability",
}


@cache
def library() -> Any:
    """The started NVML module, or None on a machine with no driver."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # NVML's errors are classes of a module that may itself be missing.
        return None
    return pynvml


def answers(questions: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Ask each question, and leave out those that fail. A missing tool, right or feature must not fail the caller."""
    return {name: answer for name, ask in questions.items() if (answer := _answer(ask)) is not None}


def _answer(*ways: Callable[[], Any]) -> Any:
    """The answer of the first way that does not fail, or None."""
    for ask in ways:
        with suppress(Exception):
            return ask()
    return None


def driver() -> dict[str, Any]:
    nvml = library()
    return answers(
        {
            "driver": lambda: nvml.nvmlSystemGetDriverVersion(),
            "driver_cuda": lambda: nvml.nvmlSystemGetCudaDriverVersion(),
        }
    )


def accelerators() -> dict[str, Any]:
    nvml = library()
    return driver() | answers({"gpus": lambda: [_gpu(nvml, index) for index in range(nvml.nvmlDeviceGetCount())]})


def visible_gpu(gpu: int, gpus: list[dict[str, Any]]) -> dict[str, Any]:
    """Which of NVML's `gpus` is this process's cuda:`gpu`. Empty if that is not certain."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    entry = str(gpu) if listed is None else dict(enumerate(listed.split(","))).get(gpu, "").strip()
    if entry.startswith("GPU-"):
        return next((each for each in gpus if each.get("uuid", "").startswith(entry)), {})
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return {}
    return next((each for each in gpus if str(each.get("index")) == entry and "mig_slices" not in each), {})


def is_slice(uuid: str) -> bool:
    """Whether this is the name of a MIG slice of this machine."""
    nvml = library()
    # Only a slice has a parent, whatever prefix NVML accepts.
    parent = _answer(lambda: nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvml.nvmlDeviceGetHandleByUUID(uuid)))
    return uuid.startswith("MIG-") and parent is not None


def _gpu(nvml: Any, index: int) -> dict[str, Any]:
    """Describe one GPU. A GPU that has fallen off the bus still gets an entry, with its index."""
    gpu = _answer(lambda: nvml.nvmlDeviceGetHandleByIndex(index))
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
    if gpu is None:
        return {"index": index}
    slices = _slices(nvml, gpu)
    return {"index": index, **answers(questions), **({"mig_slices": slices} if slices else {})}


def _slices(nvml: Any, gpu: Any) -> list[str]:
    """The UUIDs of the GPU's MIG slices. The slices' numbers may have gaps."""

    def uuid(number: int) -> Any:
        return _answer(lambda: nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, number)))

    return list(filter(None, map(uuid, range(_answer(lambda: nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)) or 0))))


def sensors(uuid: str | None) -> Callable[[], dict[str, Any]]:
    """A function that reads a GPU's state, as columns of `telemetry`.

    It goes by UUID, because NVML and CUDA number the GPUs differently.
    """
    nvml: Any = library() if uuid else None
    if (own := _answer(lambda: nvml.nvmlDeviceGetHandleByUUID(uuid))) is None:
        return dict
    # A MIG slice has its own memory and processes. All else is the whole card's.
    gpu = _answer(lambda: nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(own), lambda: own)

    def call(name: str, on_older_drivers: str, *arguments: Any) -> Any:
        """Call a function by its new name, or else by its old one.

        Older drivers lack the new, and CUDA 14 removes the old.
        """
        return _answer(lambda: getattr(nvml, name)(*arguments), lambda: getattr(nvml, on_older_drivers)(*arguments))

    def ecc(kind: int) -> Any:
        return nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC)

    questions = {
        "gpu_utilization": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
        "gpu_memory_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(own, nvml.nvmlMemory_v2).used,
        "sm_clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM) * 1e6,
        "memory_clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM) * 1e6,
        "temperature_celsius": lambda: call(
            "nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature", gpu, nvml.NVML_TEMPERATURE_GPU
        ),
        "power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
        "power_limit_watts": lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
        "energy_joules": lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
        "throttle_reasons": lambda: _reasons(
            call("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons", gpu)
        ),
        "ecc_corrected": lambda: ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "ecc_uncorrected": lambda: ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "gpu_processes": lambda: len(nvml.nvmlDeviceGetComputeRunningProcesses(own)),
    }
    return lambda: answers(questions)


def _reasons(bits: int) -> list[str]:
    """The names of the throttle reasons in `bits`. A bit that a newer driver has added is given as its number."""
    return [_REASONS.get(1 << place, hex(1 << place)) for place in range(bits.bit_length()) if bits >> place & 1]
