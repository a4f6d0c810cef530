"""The makers' published peaks of devices, for dense arithmetic: half of the figures that assume sparsity."""

from typing import Literal, NamedTuple

Precision = Literal["float64", "float32", "tf32", "bfloat16", "float16", "float8", "int8"]
USUAL_BEST_SHARE = 0.8


class _Peaks(NamedTuple):
    """TFLOP/s of matrix products by precision, and the memory's GB/s. None is for what is absent or unconfirmed."""

    float64: float | None
    float32: float | None
    tf32: float | None
    bfloat16: float | None
    float16: float
    float8: float | None
    int8: float | None
    gigabytes_per_second: float | None
    best_share: float = USUAL_BEST_SHARE  # The share of the peak that a tuned product reaches.


_V100_PCIE = _Peaks(7, 14, None, None, 112, None, None, 900)
_V100_SXM = _Peaks(7.8, 15.7, None, None, 125, None, None, 900)
_A100 = _Peaks(19.5, 19.5, 156, 312, 312, None, 624, 1555)
_GH200 = _Peaks(None, 67, 494.5, 989, 989, 1979, 1979, 4000)
_MI300X = _Peaks(163.4, 163.4, 653.7, 1307.4, 1307.4, 2610, 2600, 5300, best_share=0.51)

# By the whole name that the driver gives. Boards of one chip differ by a third, and a MIG slice has another name.
_PEAKS = {
    "Tesla T4": _Peaks(None, 8.1, None, None, 65, None, 130, 320),
    "Tesla V100-PCIE-16GB": _V100_PCIE,
    "Tesla V100-PCIE-32GB": _V100_PCIE,
    "Tesla V100-SXM2-16GB": _V100_SXM,
    "Tesla V100-SXM2-32GB": _V100_SXM,
    "NVIDIA A10": _Peaks(None, 31.2, 62.5, 125, 125, None, 250, 600),
    "NVIDIA A40": _Peaks(None, 37.4, 74.8, 149.7, 149.7, None, 299.3, 696),
    "NVIDIA RTX A6000": _Peaks(None, 38.7, 77.4, 154.85, 154.85, None, 309.7, None),
    "NVIDIA A100-PCIE-40GB": _A100,
    "NVIDIA A100-SXM4-40GB": _A100,
    "NVIDIA A100 80GB PCIe": _A100._replace(gigabytes_per_second=1935),
    "NVIDIA A100-SXM4-80GB": _A100._replace(gigabytes_per_second=2039),
    "NVIDIA L4": _Peaks(None, 30.3, 60, 121, 121, None, 242, 300),
    "NVIDIA L40": _Peaks(None, 90.5, 90.5, 181, 181, None, 362, None),
    "NVIDIA L40S": _Peaks(None, 91.6, 183, 362, 362, 733, 733, 864),
    "NVIDIA H20": _Peaks(None, None, None, 148, 148, None, None, None),
    "NVIDIA H100 PCIe": _Peaks(51, 51, 378, 756, 756, 1513, 1513, 2000),
    "NVIDIA H100 NVL": _Peaks(60, 60, 417.5, 835, 835, None, None, 3900),
    "NVIDIA H100 80GB HBM3": _Peaks(67, 67, 494.5, 989, 989, 1979, 1979, 3350),  # SXM
    "NVIDIA H200 NVL": _Peaks(60, 60, 417.5, 835, 835, None, None, 4800),
    "NVIDIA H200": _Peaks(67, 67, 494.5, 989, 989, 1979, 1979, 4800),  # SXM
    "NVIDIA GH200 120GB": _GH200,
    "NVIDIA GH200 480GB": _GH200,
    "NVIDIA GH200 144G HBM3e": _GH200._replace(gigabytes_per_second=4800),
    "NVIDIA B200": _Peaks(37, 75, 1125, 2250, 2250, 4500, 4500, 7700),
    "NVIDIA GB200": _Peaks(None, 80, 1250, 2500, 2500, 5000, 5000, 8000, best_share=0.73),
    "NVIDIA B300 SXM6 AC": _Peaks(None, 80, 1125, 2250, 2250, 4500, None, 8000),
    "NVIDIA GB300": _Peaks(None, 80, 1250, 2500, 2500, 5000, None, None),
    "AMD Instinct MI250X": _Peaks(None, None, None, 191.5, 191.5, None, None, 1640),  # One die is torch's device.
    "AMD Instinct MI300X": _MI300X,
    "AMD Instinct MI300X VF": _MI300X,
    "AMD Instinct MI325X": _MI300X._replace(float64=None, bfloat16=1300, float16=1300, gigabytes_per_second=6000),
    "AMD Instinct MI355X": _Peaks(None, 157.3, None, 2500, 2500, 5000, 5000, 8000),
}


def peak_flops(device_name: str, precision: str) -> float | None:
    """FLOP/s, or None if the device is unknown or has no published figure at this precision."""
    teraflops: float | None = getattr(_PEAKS.get(device_name), precision, None)
    return teraflops and teraflops * 1e12


def peak_bytes_per_second(device_name: str) -> float | None:
    """The bandwidth of the device's own memory, or None if it is unknown."""
    gigabytes: float | None = getattr(_PEAKS.get(device_name), "gigabytes_per_second", None)
    return gigabytes and gigabytes * 1e9


def best_share(device_name: str) -> float:
    """The share of its peak that a tuned matrix product reaches on this device."""
    return peaks.best_share if (peaks := _PEAKS.get(device_name)) else USUAL_BEST_SHARE
