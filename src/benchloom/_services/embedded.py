"""Starts Ray and Prefect side by side, and points this process at them."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchloom._services import blank_database, quiet
from benchloom._services.daemon import LOOPBACK, Daemon, daemon, free_port, scratch_folder
from benchloom._services.home import token, token_file, try_lock

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    daemon: Daemon
    ready: Callable[[], bool]
    client_settings: Callable[[], dict[str, str]]
    directions: str


def existing_ray(address: str | None) -> str | None:
    """The cluster to join, if any. Ray takes `local` as an order to start one, which we do ourselves, quietly."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


@contextmanager
def embedded(*, ray: bool, prefect: bool, prefect_home: Path | None = None) -> Iterator[list[Service]]:
    """Run the chosen services. Enter this before Prefect is imported. With no `prefect_home`, it keeps no history."""
    with ExitStack() as stack:
        services = []
        # A probed port may be gone before it is bound, so only one process at a time tries the usual ones.
        usual_ports = (ray or prefect) and stack.enter_context(try_lock("ports"))
        if prefect:
            services.append(stack.enter_context(_prefect(free_port(4200 if usual_ports else 0), prefect_home)))
        if ray:
            services.append(stack.enter_context(_ray(free_port(8265 if usual_ports else 0))))
        if services:
            _log.info("Starting %s", " and ".join(service.daemon.name for service in services))
        stack.enter_context(_environment(quiet.QUIET))
        for service in services:
            service.daemon.wait_until(service.ready)
            stack.enter_context(_environment(service.client_settings()))
            _log.info(service.directions)
        yield services


@contextmanager
def _ray(dashboard_port: int) -> Iterator[Service]:
    secret, scratch = token(), scratch_folder()
    address_file = scratch / "address"
    env = os.environ | quiet.ray_daemon_settings(secret, scratch)
    env.pop("RAY_ADDRESS", None)
    with daemon("Ray", ["benchloom._services.ray_head", str(dashboard_port), str(address_file)], env, scratch) as head:
        yield Service(
            head,
            ready=address_file.exists,
            client_settings=lambda: {**quiet.ray_client_settings(secret), "RAY_ADDRESS": address_file.read_text()},
            directions=f"Ray dashboard: http://{LOOPBACK}:{dashboard_port} (its token is in {token_file()})",
        )


@contextmanager
def _prefect(port: int, home: Path | None) -> Iterator[Service]:
    password, scratch = f"benchloom:{token()}", scratch_folder()
    url = f"http://{LOOPBACK}:{port}"
    client = {**quiet.loopback_settings(), "PREFECT_API_URL": f"{url}/api", "PREFECT_API_AUTH_STRING": password}
    private = {"PREFECT_HOME": str(home or scratch)}
    env = {
        # The user's settings may name another server's database.
        **{name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")},
        **client,
        **private,
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "true",  # These two let `--watch` show the run's log.
        "PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED": "true",
        "PREFECT_SERVER_UI_API_URL": "/api",  # Relative, so the UI works through a tunnel on any port.
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_UI_STATIC_DIRECTORY": str((home or scratch) / "ui"),
    }
    arguments = ["prefect", "server", "start", "--host", LOOPBACK, "--port", str(port)]
    if home is None:
        env["PREFECT_API_BLOCKS_REGISTER_ON_START"] = "false"
        blank_database.restore(scratch)

    def ready() -> bool:
        if (up := _answers(f"{url}/api/health")) and home is None:
            blank_database.remember(scratch)
        return up

    with daemon("Prefect", arguments, env, scratch) as server, _environment(private):
        yield Service(
            server,
            ready=ready,
            client_settings=lambda: client,
            directions=f"Prefect UI: {url} (its password is 'benchloom:' and then the token in {token_file()})",
        )


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False, verify=False).is_success  # Plain HTTP: loading certificates is waste.
    except httpx.TransportError:
        return False


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
