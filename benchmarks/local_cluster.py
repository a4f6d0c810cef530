"""A Ray cluster such as a user would bring, on this machine: a head with no CPUs, and nodes with a cache each."""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchloom._services import quiet
from benchloom._services.daemon import Daemon, daemon, scratch_folder


@dataclass
class LocalCluster:
    folder: Path
    daemon: Daemon
    env: dict[str, str]  # What a client needs.
    raylets: list[psutil.Process] = field(default_factory=list)

    def add(self, cpus: int = 2, gpus: int = 0, **more: dict[str, str]) -> None:
        """Its GPUs are pretend ones. `more` may have `labels`, and `env` for the node's processes."""
        order = self.folder / str(len(self.raylets))
        order.write_text(json.dumps({"cpus": cpus, "gpus": gpus, "labels": {}, "env": {}} | more))
        order.rename(order.with_suffix(".node"))
        self.daemon.wait_until(order.with_suffix(".up").exists)
        self.env["RAY_ADDRESS"], pid = json.loads(order.with_suffix(".up").read_text())
        self.raylets.append(psutil.Process(pid))

    def of_runs(self) -> dict[psutil.Process, str]:
        """The processes that are not Ray's own, with their command lines."""
        found = {}
        for process in psutil.Process(self.daemon.supervisor.own_pid).children(recursive=True):
            title = " ".join(process.as_dict(["cmdline"])["cmdline"] or ()).strip() if process.is_running() else ""
            is_rays = title.startswith(("ray::IDLE", "ray::Dashboard", "ray::RuntimeEnv")) or "/ray/" in title
            if title and not is_rays and "ray_nodes" not in title:
                found[process] = title
        return found


@contextmanager
def local_cluster(*nodes: dict[str, Any], hidden: Sequence[Path] = ()) -> Iterator[LocalCluster]:
    """Each of `nodes` has the arguments of `add`. To them all, the `hidden` folders are empty."""
    scratch, token = scratch_folder(), secrets.token_hex(32)
    env = os.environ | quiet.ray_daemon_settings(token, scratch)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(Path(__file__).parent)]))
    with daemon("cluster", ["ray_nodes", str(scratch), *map(str, hidden)], env, scratch) as process:
        cluster = LocalCluster(scratch, process, quiet.ray_client_settings(token))
        for node in nodes:
            cluster.add(**node)
        yield cluster
