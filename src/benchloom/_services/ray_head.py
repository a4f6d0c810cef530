"""The embedded Ray's own process. Start it only through `embedded`, which gives it the quiet settings."""

import signal
import sys
import time
from pathlib import Path
from typing import Any

from benchloom._core.ray_internals import lean_start, preset_agent_ports
from benchloom._services.ports import LOOPBACK, is_listening, reserved_port


def serve(dashboard_port: int, address_file: Path) -> None:
    """Write Ray's address to the file once its agents are up, so that their start does not disturb the first trial."""
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        raise RuntimeError("Without the quiet settings Ray would ask the cloud metadata addresses.")
    import ray

    with reserved_port() as grpc, reserved_port() as http, reserved_port() as runtime_env, reserved_port() as export:
        preset_agent_ports(grpc=grpc, http=http, runtime_env=runtime_env, export=export)
        with lean_start():
            dashboard: dict[str, Any] = {
                "include_dashboard": True,
                "dashboard_host": LOOPBACK,
                "dashboard_port": dashboard_port,
            }
            ray.init("local", log_to_driver=False, **dashboard)
        while not (is_listening(grpc) and is_listening(runtime_env)):
            if not any(node["Alive"] for node in ray.nodes()):
                raise RuntimeError("Ray's node died while its agents were starting.")
            time.sleep(0.03)
        draft = address_file.with_suffix(".tmp")
        draft.write_text(ray.get_runtime_context().gcs_address)
        draft.replace(address_file)
        signal.pause()


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
