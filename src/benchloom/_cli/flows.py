"""Calls a flow in this process, with the services that it needs."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path

from benchloom._cli.progress import showing_progress, stray_output_logged
from benchloom._core.machine_lock import this_machine_alone
from benchloom._runs.ending import prepare_ending
from benchloom._services.embedded import embedded
from benchloom._services.reach import check_prefect, check_ray
from benchloom._store.writer import check_writable


@contextmanager
def services(ray: str | None, results: Path) -> Iterator[str]:
    """Start Ray and Prefect unless they are given, and yield Ray's address. Import a flow only inside the block."""
    check_writable(results)
    if ray:
        check_ray(ray)
    if has_prefect := bool(os.environ.get("PREFECT_API_URL")):
        check_prefect()
    started = embedded(ray=ray is None, prefect=not has_prefect, meanwhile=_get_ready)
    with showing_progress(), nullcontext() if ray else this_machine_alone(), started, _quiet_prefect():
        yield ray or os.environ["RAY_ADDRESS"]


def _get_ready() -> None:
    for name in ("benchloom.flows.campaign", "benchloom.flows.cluster.on_ray"):
        import_module(name)
    prepare_ending()
    gc.freeze()  # A full collection of these modules would hold up a trial for a tenth of a second.


@contextmanager
def _quiet_prefect() -> Iterator[None]:
    # Prefect reads its settings when it is imported.
    from prefect.events.worker import EventsWorker
    from prefect.exceptions import CancelledRun
    from prefect.logging.handlers import APILogHandler
    from prefect.main import flow  # noqa: F401  Importing this sets its logging up.

    logging.getLogger("prefect").propagate = False  # Its console would repeat our lines. Its UI still gets them.
    logging.getLogger("prefect").addHandler(logging.NullHandler())
    try:
        with stray_output_logged():
            yield
    except CancelledRun:
        raise KeyboardInterrupt from None
    finally:  # Left to the exit, these would wait on a server that is gone.
        APILogHandler().flush()
        EventsWorker.drain_all(timeout=10)
