"""The embedded Ray's own process. Start it only through `embedded`, which gives it the quiet settings."""

import signal
import sys
from pathlib import Path
from typing import Any

from benchloom._core.ray_internals import lean_start
from benchloom._services.ports import LOOPBACK
from benchloom._services.ray_node import slow_agents_allowed


def serve(dashboard_port: int, address_file: Path) -> None:
    """Write Ray's address to the file once its agents are up, so that their start does not disturb the first trial."""
    with slow_agents_allowed() as await_agents:
        import ray

        with lean_start():
            dashboard: dict[str, Any] = {
                "include_dashboard": True,
                "dashboard_host": LOOPBACK,
                "dashboard_port": dashboard_port,
            }
            ray.init("local", log_to_driver=False, **dashboard)
        await_agents()
        draft = address_file.with_suffix(".tmp")
        draft.write_text(ray.get_runtime_context().gcs_address)
        draft.replace(address_file)
        signal.pause()


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
