"""Starts Ray and Prefect side by side, and points this process at them."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchloom._core.errors import ServiceError
from benchloom._services import quiet
from benchloom._services.daemon import Daemon, daemon, scratch_folder
from benchloom._services.home import token, token_file
from benchloom._services.ports import LOOPBACK, is_listening, reserved_port

_log = logging.getLogger(__name__)
_EMBEDDED, _PACKAGE = "BENCHLOOM_EMBEDDED_RAY", Path(__file__).parent.parent
# A server that ends with its one run has no schedule, worker or history to look after.
_IDLE = ("CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "SCHEDULER", "TRIGGERS")
_FOR_ONE_RUN = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_API_DATABASE_MIGRATE_ON_START": "false",
    **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _IDLE},
}


@dataclass(frozen=True)
class Service:
    daemon: Daemon
    ready: Callable[[], bool]
    client_settings: Callable[[], dict[str, str]]
    directions: str
    alternative: str  # What the user can do if it does not start.


_Start = Callable[[], AbstractContextManager[Service]]


def existing_ray(address: str | None) -> str | None:
    """The cluster to join, if any. Ray takes `local` as an order to start one, which we do ourselves, quietly."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def is_embedded(address: str) -> bool:
    """Whether this Ray is an embedded one, of this process or of `benchloom serve`."""
    return os.environ.get(_EMBEDDED, "").startswith(f"{address} ")


def has_this_package(address: str) -> bool:
    """Whether this Ray's workers are known to import the very Benchloom that runs here."""
    return os.environ.get(_EMBEDDED) == f"{address} {_PACKAGE}"


@contextmanager
def embedded(
    *, ray: bool, prefect: bool, prefect_home: Path | None = None, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[list[Service]]:
    """Run the chosen services. Enter this before Prefect is imported. With no `prefect_home`, it keeps no history.

    `meanwhile` is called while they start, and may import Prefect and Ray.
    """
    with ExitStack() as stack:
        starts: list[_Start] = (
            [partial(_prefect, stack.enter_context(reserved_port(4200)), prefect_home)] if prefect else []
        )
        starts += [_ray] if ray else []
        services = [stack.enter_context(start()) for start in starts]
        if services:
            _log.info("Starting %s", " and ".join(service.daemon.name for service in services))
        for settings in (quiet.QUIET, *(service.client_settings() for service in services)):
            stack.enter_context(variables_set(settings))
        meanwhile()
        for index, start in enumerate(starts):
            services[index] = service = _once_ready(services[index], start, stack)
            stack.enter_context(variables_set(service.client_settings()))
            _log.info(service.directions)
        yield services


def _once_ready(service: Service, start_again: _Start | None, stack: ExitStack) -> Service:
    """Wait for a service. If it stops before it is ready, start it once more. Ray then takes other ports."""
    try:
        service.daemon.wait_until(service.ready)
    except ServiceError as error:
        if start_again and service.daemon.has_stopped:
            _log.warning("%s Starting it again.", error)
            return _once_ready(stack.enter_context(start_again()), None, stack)
        load = f"This machine's load is {os.getloadavg()[0]:.0f} on {os.cpu_count()} cores"
        raise ServiceError(f"{error} {load}. Try again when it is less busy, or {service.alternative}.") from None
    return service


@contextmanager
def _ray() -> Iterator[Service]:
    secret, scratch = token(), scratch_folder()
    address_file = scratch / "address"
    env = os.environ | quiet.ray_daemon_settings(secret, scratch)
    env.pop("RAY_ADDRESS", None)
    with (
        reserved_port(8265) as port,
        daemon("Ray", ["benchloom._services.ray_head", str(port), str(address_file)], env, scratch) as head,
    ):
        yield Service(
            head,
            ready=address_file.exists,
            client_settings=lambda: quiet.ray_client_settings(secret) | _addressing(address_file),
            directions=f"Ray dashboard: http://{LOOPBACK}:{port} (its token is in {token_file()})",
            alternative="name a running Ray cluster with --ray",
        )


def _addressing(address_file: Path) -> dict[str, str]:
    if not address_file.exists():
        return {}
    return {"RAY_ADDRESS": (address := address_file.read_text()), _EMBEDDED: f"{address} {_PACKAGE}"}


@contextmanager
def _prefect(port: int, home: Path | None) -> Iterator[Service]:
    password, scratch = f"benchloom:{token()}", scratch_folder()
    url = f"http://{LOOPBACK}:{port}"
    client = {**quiet.loopback_settings(), "PREFECT_API_URL": f"{url}/api", "PREFECT_API_AUTH_STRING": password}
    client["PREFECT_UI_URL"] = f"{url}/v2"  # For links. Without it they lead to the older UI's "Page not found".
    client["PREFECT_LOGGING_TO_API_BATCH_INTERVAL"] = "5"  # Seconds. Each batch costs the server about 20 ms.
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
    if home is None:
        env |= _FOR_ONE_RUN
    arguments = ["benchloom._services.prefect_server", str(port)]
    with daemon("Prefect", arguments, env, scratch) as server, variables_set(private):
        yield Service(
            server,
            ready=lambda: is_listening(port),
            client_settings=lambda: client,
            directions=f"Prefect UI: {url} (its password is 'benchloom:' and then the token in {token_file()})",
            alternative="name a running Prefect server in PREFECT_API_URL",
        )


@contextmanager
def variables_set(settings: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables for the block."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
