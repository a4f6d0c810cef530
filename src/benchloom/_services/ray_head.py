"""The embedded Ray's own process. Start it only through `embedded`, which gives it the quiet settings."""

import signal
import sys
from pathlib import Path

from benchloom._services.daemon import LOOPBACK


def serve(dashboard_port: int, address_file: Path) -> None:
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        raise RuntimeError("Without the quiet settings Ray would ask the cloud metadata addresses.")
    import ray

    ray.init(
        "local", include_dashboard=True, dashboard_host=LOOPBACK, dashboard_port=dashboard_port, log_to_driver=False
    )
    draft = address_file.with_suffix(".tmp")
    draft.write_text(ray.get_runtime_context().gcs_address)
    draft.replace(address_file)
    signal.pause()


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
