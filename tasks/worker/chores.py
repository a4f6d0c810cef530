"""The jobs that prepare a node. Each runs in the environment of the step that it serves."""

from benchloom._core.data_source import Hub
from benchloom._core.hub import HubModel
from benchloom.tasks.hardware.versions import versions
from benchloom.tasks.worker.hub import fetch


def probe(packages: tuple[str, ...], wants_gpus: bool) -> tuple[dict[str, str], int, str | None]:
    """The versions and the number of GPUs that a rank would see, and why none of those computes, if none does."""
    found = versions(packages)
    if not wants_gpus or "torch" not in found:
        return found, 0, None
    from benchloom.tasks.hardware.device import try_gpus

    return found, *try_gpus()


def fetch_all(wanted: list[HubModel | Hub]) -> list[tuple[str | None, str | None]]:
    """For each, its version or else what went wrong."""
    fetched: list[tuple[str | None, str | None]] = []
    for each in wanted:
        try:
            fetched.append((fetch(each), None))
        except Exception as error:  # Each of the hub's many layers has errors of its own.
            fetched.append((None, f"{type(error).__name__}: {error}".partition("\n")[0]))
    return fetched
