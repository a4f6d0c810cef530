"""Checks that a service which the user named answers, before anything waits on it."""

import socket

from benchloom._errors import InputError


def check_ray(address: str) -> None:
    """Ray itself would try a dead address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not port.isdecimal():
        return  # Such as `auto`, which Ray resolves or refuses at once.
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}. Check --ray and RAY_ADDRESS.") from None


def check_prefect() -> None:
    import httpx
    from prefect import get_client

    with get_client(sync_client=True) as client:
        try:
            client.read_flows(limit=1)  # Unlike the health check, this needs the password.
        except httpx.HTTPError as error:
            raise InputError(
                f"Cannot use the Prefect server at {client.api_url}: {str(error).splitlines()[0]}. "
                "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset both."
            ) from None
