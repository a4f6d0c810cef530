"""The flow's connection to Ray, over which Benchloom's own code reaches the nodes."""

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.job_config import JobConfig

import benchloom
from benchloom._core.errors import InputError
from benchloom._services.embedded import has_this_package, variables_set
from benchloom._services.reach import check_ray

_METRICS = "RAY_enable_metrics_collection"


@contextmanager
def connected(address: str, name: str, *, with_runtime_envs: bool = True) -> Iterator[None]:
    """Connect to Ray for the block, and ship Benchloom to the nodes.

    An embedded Ray has it already, except inside a step's `runtime_env`. Shipping would make its workers slow to start.
    If the process is connected already, that connection is used, and its nodes must have Benchloom installed.
    """
    if ray.is_initialized():
        yield
        return
    check_ray(address)
    handler = signal.getsignal(signal.SIGTERM)
    code = {"py_modules": [str(Path(benchloom.__file__).parent)], "excludes": ["__pycache__"]}
    if has_this_package(address) and not with_runtime_envs:
        code = {}
    # Ray's client cannot send a job's name.
    named: dict[str, Any] = (
        {} if address.startswith("ray://") else {"job_config": JobConfig(metadata={"job_name": name})}
    )
    # A driver that gathers metrics keeps series for each task's name for ever, and each trial's task has its own name.
    without_metrics = variables_set({_METRICS: os.environ.get(_METRICS, "0")})
    try:
        # Ray puts the current folder on every worker's path, where a benchmark would import the wrong code from it.
        with tempfile.TemporaryDirectory() as empty, chdir(empty), without_metrics:
            ray.init(address, runtime_env=code, log_to_driver=False, logging_level=logging.ERROR, **named)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error} Check --ray and RAY_ADDRESS.") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray has replaced the one through which Prefect cancels a run.
    try:
        yield
    finally:
        ray.shutdown()
