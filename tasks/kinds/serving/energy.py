"""The energy that a server's GPUs have used."""

from collections.abc import Callable

from benchloom._core.trial import Trial
from benchloom.tasks.hardware import nvml
from benchloom.tasks.kinds.serving.config import Serving


def energy_counter(trial: Trial, config: Serving) -> Callable[[], float | None]:
    """Reads the joules of all GPUs of a server that the step starts, on the first rank.

    It gives None unless each is known. A MIG slice has no counter of its own.
    """
    if trial.rank or config.url or not isinstance(config.gpus, int) or not config.gpus:
        return lambda: None
    gpus = nvml.accelerators().get("gpus", [])
    uuids = [nvml.visible_gpu(index, gpus).get("uuid") for index in range(config.gpus)]
    sensors = [nvml.sensors(uuid) for uuid in uuids]

    def read() -> float | None:
        readings = [sensor().get("energy_joules") for sensor in sensors]
        return None if None in readings else sum(filter(None, readings))

    return read
