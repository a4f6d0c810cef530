"""`benchloom run`."""

import logging
import os
from typing import Any

from benchloom._campaign.plan import trial_table
from benchloom._cli.output import Format, show
from benchloom._cli.progress import showing_progress, stray_output_logged
from benchloom._cli.summary import show_summary
from benchloom._errors import TrialsFailedError
from benchloom._request import checked_request
from benchloom._services.embedded import embedded, existing_ray
from benchloom._services.reach import check_prefect, check_ray
from benchloom._store.files import results_folder
from benchloom._store.run import check_writable


def run_campaign(
    campaign: str | None,
    settings: list[str],
    tags: list[str],
    ray: str | None,
    results: str | None,
    format: Format,
    resume: str | None,
    compare_to: str | None,
    *,
    dry_run: bool,
) -> None:
    folder = results_folder(results)
    # The flow checks this too, but only after the services have started.
    request = checked_request(campaign, settings, tags, folder, resume, compare_to)
    if dry_run:
        show(trial_table(request.to_run()), format)
        return
    check_writable(folder)
    if ray := existing_ray(ray):
        check_ray(ray)
    try:
        with showing_progress(), embedded(ray=ray is None, prefect=not os.environ.get("PREFECT_API_URL")):
            runs = {"resume": request.resumed and request.resumed.folder.name, "compare_to": compare_to}
            run_id = _flow(config=campaign, set=settings, tag=tags, ray=ray, results=str(folder), **runs)
    except TrialsFailedError as error:
        show_summary(folder / "runs" / error.run_id, format)
        raise
    show_summary(folder / "runs" / run_id, format)


def _flow(**parameters: Any) -> str:
    # Prefect reads its settings when it is imported.
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler

    from benchloom.flows.campaign import campaign

    check_prefect()
    logging.getLogger("prefect").propagate = False  # Its console would repeat our lines. Its UI still gets them.
    logging.getLogger("prefect").addHandler(logging.NullHandler())
    try:
        with stray_output_logged():
            return str(campaign(**parameters))
    finally:  # Left to the exit, these would wait on a server that is gone.
        APILogHandler().flush()
        EventsWorker.drain_all(timeout=10)
