"""The one clock of all kinds and devices."""

import time

import torch


class Clock:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def now(self) -> float:
        """Seconds from an arbitrary start, read once the device has finished all that it was given."""
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()
