"""Benchmark campaigns for GPU clusters and training code. The names in `__all__` are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchloom._callback.collator import PackCollator
    from benchloom._callback.throughput import ThroughputCallback
    from benchloom._core.data_source import Data
    from benchloom._core.inputs import File, Model
    from benchloom._core.kinds import Kind
    from benchloom._core.rows import Iteration, Metric
    from benchloom._core.step import Step, TimedStep
    from benchloom._core.summary_table import SummaryTable
    from benchloom._core.trial import Trial
    from benchloom._store.views import connect
    from benchloom.tasks.packing.planning.plan import plan_packs

__all__ = [
    "Data",
    "File",
    "Iteration",
    "Kind",
    "Metric",
    "Model",
    "PackCollator",
    "Step",
    "SummaryTable",
    "ThroughputCallback",
    "TimedStep",
    "Trial",
    "connect",
    "plan_packs",
]

# Imported on first use, so that a worker never loads DuckDB and a query never loads torch.
_MODULES = {
    **dict.fromkeys(("File", "Model"), "_core.inputs"),
    **dict.fromkeys(("Iteration", "Metric"), "_core.rows"),
    **dict.fromkeys(("Step", "TimedStep"), "_core.step"),
    "Data": "_core.data_source",
    "Kind": "_core.kinds",
    "PackCollator": "_callback.collator",
    "SummaryTable": "_core.summary_table",
    "ThroughputCallback": "_callback.throughput",
    "Trial": "_core.trial",
    "connect": "_store.views",
    "plan_packs": "tasks.packing.planning.plan",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
