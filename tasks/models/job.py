"""What the ranks of a trial know only together."""

import torch

from benchloom._core.meeting import from_all_ranks
from benchloom._core.peaks import peak_flops
from benchloom.tasks.hardware.device import describe


def joint_peak_flops(device: torch.device, precision: str) -> float | None:
    """Add up the published peaks of all ranks' devices. Return None if one of them is unknown."""
    peaks = from_all_ranks(peak_flops(describe(device)["device_name"] or "", precision))
    return sum(filter(None, peaks)) if all(peaks) else None
