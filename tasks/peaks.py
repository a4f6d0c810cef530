"""The makers' published peaks of devices, for dense arithmetic: half of the figures that assume sparsity."""

from typing import NamedTuple


class _Peaks(NamedTuple):
    """TFLOP/s of matrix products by precision, and the memory's GB/s."""

    float64: float | None
    float32: float
    tf32: float | None
    bfloat16: float | None
    float16: float
    gigabytes_per_second: float


# By the whole name that the driver gives. Boards of one chip differ by a third, and a MIG slice has another name.
_PEAKS = {
    "Tesla T4": _Peaks(None, 8.1, None, None, 65, 320),
    "Tesla V100-PCIE-16GB": _Peaks(7, 14, None, None, 112, 900),
    "Tesla V100-PCIE-32GB": _Peaks(7, 14, None, None, 112, 900),
    "Tesla V100-SXM2-16GB": _Peaks(7.8, 15.7, None, None, 125, 900),
    "Tesla V100-SXM2-32GB": _Peaks(7.8, 15.7, None, None, 125, 900),
    "NVIDIA A10": _Peaks(None, 31.2, 62.5, 125, 125, 600),
    "NVIDIA A40": _Peaks(None, 37.4, 74.8, 149.7, 149.7, 696),
    "NVIDIA A100-PCIE-40GB": _Peaks(19.5, 19.5, 156, 312, 312, 1555),
    "NVIDIA A100 80GB PCIe": _Peaks(19.5, 19.5, 156, 312, 312, 1935),
    "NVIDIA A100-SXM4-40GB": _Peaks(19.5, 19.5, 156, 312, 312, 1555),
    "NVIDIA A100-SXM4-80GB": _Peaks(19.5, 19.5, 156, 312, 312, 2039),
    "NVIDIA L4": _Peaks(None, 30.3, 60, 121, 121, 300),
    "NVIDIA L40S": _Peaks(None, 91.6, 183, 362, 362, 864),
    "NVIDIA H100 PCIe": _Peaks(51, 51, 378, 756, 756, 2000),
    "NVIDIA H100 NVL": _Peaks(60, 60, 417.5, 835, 835, 3900),
    "NVIDIA H100 80GB HBM3": _Peaks(67, 67, 494.5, 989, 989, 3350),  # SXM
    "NVIDIA H200 NVL": _Peaks(60, 60, 417.5, 835, 835, 4800),
    "NVIDIA H200": _Peaks(67, 67, 494.5, 989, 989, 4800),  # SXM
    "NVIDIA B200": _Peaks(37, 75, 1125, 2250, 2250, 7700),
    "AMD Instinct MI300X": _Peaks(163.4, 163.4, 653.7, 1307.4, 1307.4, 5300),
}


def peak_flops(device_name: str, precision: str) -> float | None:
    """FLOP/s, or None if the device is unknown or has no published figure at this precision."""
    teraflops: float | None = getattr(_PEAKS.get(device_name), precision, None)
    return teraflops and teraflops * 1e12


def peak_bytes_per_second(device_name: str) -> float | None:
    """The bandwidth of the device's own memory, or None if the device is unknown."""
    return peaks.gigabytes_per_second * 1e9 if (peaks := _PEAKS.get(device_name)) else None
