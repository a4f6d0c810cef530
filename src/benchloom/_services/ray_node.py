"""Lets a Ray node start on a busy machine, or from a slow disk. The Slurm script runs it in place of `ray start`."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchloom._core.ray_internals import preset_agent_ports
from benchloom._services.ports import is_listening, reserved_port
from benchloom._services.quiet import PATIENCE


@contextmanager
def slow_agents_allowed() -> Iterator[Callable[[], None]]:
    """Start one node in this block. If it is on loopback, the yielded function waits until its agents listen."""
    if not (Path.home() / "ray_bootstrap_config.yaml").exists():
        raise RuntimeError("Without the quiet settings Ray would ask the cloud metadata addresses.")
    with (
        reserved_port() as grpc,
        reserved_port() as http,
        reserved_port() as runtime_env,
        reserved_port() as export,
        preset_agent_ports(grpc=grpc, http=http, runtime_env=runtime_env, export=export) as raylets,
    ):

        def await_agents() -> None:
            [raylet] = raylets
            while not (is_listening(grpc) and is_listening(runtime_env)):
                if raylet.poll() is not None:
                    raise RuntimeError("Ray's node died while its agents were starting.")
                time.sleep(0.03)

        yield await_agents


def start(options: list[str]) -> None:
    os.environ.update(PATIENCE | dict(os.environ))
    with slow_agents_allowed():
        from ray.scripts.scripts import cli

        cli(["start", *options], prog_name="ray")


if __name__ == "__main__":
    start(sys.argv[1:])
