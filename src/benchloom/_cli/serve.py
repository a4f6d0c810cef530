"""`benchloom serve` and `benchloom env`."""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from benchloom._cli.options import Ray, Results
from benchloom._cli.progress import showing_progress
from benchloom._core.errors import InputError
from benchloom._runs.progress import log
from benchloom._services.daemon import Daemon, daemon, scratch_folder
from benchloom._services.embedded import embedded, existing_ray
from benchloom._services.home import home
from benchloom._services.reach import check_prefect, check_ray
from benchloom._store.files import in_place_of, results_folder
from benchloom._store.writer import check_writable


def serve_deployments(ray: Ray = None, results: Results = None) -> None:
    check_writable(folder := results_folder(results))
    try:
        alone = FileLock(home() / "serve.lock").acquire(blocking=False)
    except Timeout:
        raise InputError("benchloom serve is running already. Stop it, or set another BENCHLOOM_HOME.") from None
    with alone:
        given = {"RAY_ADDRESS": existing_ray(ray), "PREFECT_API_URL": os.environ.get("PREFECT_API_URL")}
        if given["RAY_ADDRESS"]:
            check_ray(given["RAY_ADDRESS"])
        if given["PREFECT_API_URL"]:
            check_prefect()
        start_ray, start_prefect = (not address for address in given.values())
        with (
            showing_progress(),
            embedded(ray=start_ray, prefect=start_prefect, prefect_home=home() / "prefect") as services,
        ):
            settings = {name: address for name, address in given.items() if address}
            for service in services:
                settings |= service.client_settings()
            _serve(settings, folder, [service.daemon for service in services])


def _serve(settings: dict[str, str], results: Path, daemons: list[Daemon]) -> None:
    scratch = scratch_folder()
    env = os.environ | settings | {"BENCHLOOM_RESULTS": str(results)}
    with daemon("Prefect runner", ["benchloom.flows.serve", str(scratch / "ready")], env, scratch) as runner:
        runner.wait_until((scratch / "ready").exists)
        with _published(settings):
            log.info(
                'Serving. In another shell:\n  eval "$(benchloom env)"\n'
                "  prefect deployment run campaign/default -p config=quickstart --watch"
            )
            try:
                while True:
                    time.sleep(1)
                    for each in (*daemons, runner):
                        each.check()
            finally:
                runner.ask_to_stop()  # It cancels its runs, which then store their last rows.


@contextmanager
def _published(settings: dict[str, str]) -> Iterator[None]:
    path = home() / "serve.json"
    with in_place_of(path) as draft:
        draft.touch(mode=0o600)  # It holds the token.
        draft.write_text(json.dumps({"pid": os.getpid(), "settings": settings}))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def print_settings() -> None:
    try:
        served = json.loads((home() / "serve.json").read_text())
    except FileNotFoundError:
        served = None
    if not served or not psutil.pid_exists(served["pid"]):
        raise InputError("benchloom serve is not running, or not ready yet. Start it, and wait until it says Serving.")
    for name, value in served["settings"].items():
        print(f"export {name}={shlex.quote(value)}")
