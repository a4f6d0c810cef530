"""The `kernel-launch` kind: what the smallest operation costs."""

from collections.abc import Iterator

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import TIMES
from benchloom._core.rows import Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.trial import Trial


class KernelLaunch(TimedStep):
    reports = TIMES
    measures_hardware = True

    iterations: Count = 100


def kernel_launch(trial: Trial, config: KernelLaunch) -> Iterator[Row]:
    """Time launches back to back as `event`, and with a wait after each as `wall`. On a CPU the two are the same."""
    import torch

    from benchloom.tasks.hardware.timing import time_kernel

    launch = torch.ones(1, device=trial.device).neg_

    def launch_and_wait() -> None:
        launch()
        torch.cuda.synchronize()

    yield from time_kernel(trial, launch, series="event")
    yield from time_kernel(trial, launch_and_wait if trial.device.type == "cuda" else launch, series="wall")


KIND = Kind(KernelLaunch, kernel_launch)
