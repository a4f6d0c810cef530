"""Lets a rank use the Ray cluster that started it. A rank is no Ray worker, so it joins as a driver."""

import logging
import os
import tempfile
from contextlib import chdir
from typing import Any

from benchloom._core.guard.startup.sitecustomize import SETTINGS
from benchloom._core.ray_internals import job_settings

_NODE = "BENCHLOOM_RAY_NODE"
_PASSED_ON = ("HOME", "PYTHONPATH", SETTINGS, "OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


def invitation(name: str) -> dict[str, str]:
    """In a Ray task: the variables with which any `ray.init` joins this cluster, in this task's runtime environment."""
    import ray

    context = ray.get_runtime_context()
    built = {key: value for key, value in context.runtime_env.items() if key != "env_vars"}
    return {"RAY_ADDRESS": context.gcs_address, _NODE: context.get_node_id()} | job_settings(name, built)


def is_invited() -> bool:
    return _NODE in os.environ


def options_for_this_node(**variables: str) -> dict[str, Any]:
    """Join the cluster, and return the options that put a task or an actor beside this rank.

    Other nodes may be timing trials. This one's CPUs are all held, so whatever asked for one would never start.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not ray.is_initialized():
        with tempfile.TemporaryDirectory() as empty, chdir(empty):  # Ray puts the current folder on its workers' path.
            ray.init(log_to_driver=False, logging_level=logging.ERROR)
    here = NodeAffinitySchedulingStrategy(os.environ.get(_NODE) or ray.get_runtime_context().get_node_id(), soft=False)
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | variables
    return {"num_cpus": 0, "scheduling_strategy": here, "runtime_env": {"env_vars": env}}
