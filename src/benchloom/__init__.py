"""Benchmark campaigns for GPU clusters and training code. The names in `__all__` are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchloom._callback.throughput import ThroughputCallback
    from benchloom._store.views import connect
    from benchloom.tasks.pack.planning.plan import plan_packs
    from benchloom.tasks.rows import Iteration, Metric
    from benchloom.tasks.trial import Trial

__all__ = ["Iteration", "Metric", "ThroughputCallback", "Trial", "connect", "plan_packs"]

# Imported on first use, so that a worker never loads DuckDB and a query never loads torch.
_MODULES = {
    "Iteration": "tasks.rows",
    "Metric": "tasks.rows",
    "ThroughputCallback": "_callback.throughput",
    "Trial": "tasks.trial",
    "connect": "_store.views",
    "plan_packs": "tasks.pack.planning.plan",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
