"""The process of a `local_cluster`: FOLDER [HIDDEN...]. It starts a node for each JSON file that appears in FOLDER."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

from benchloom._services.ray_node import slow_agents_allowed

# A killed node is then missed within seconds. Ray's default takes several times as long.
QUICK_TO_MISS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 5}
SMALL = {"object_store_memory": 150 * 2**20}


def serve(folder: Path, hidden: list[str]) -> None:
    for path in hidden:
        subprocess.run(["mount", "-t", "tmpfs", "none", path], check=True)
    os.chdir(folder)
    head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False, "_system_config": QUICK_TO_MISS, **SMALL}
    with slow_agents_allowed() as await_agents:
        cluster, usual = Cluster(initialize_head=True, head_node_args=head), dict(os.environ)
        await_agents()
    while True:
        for order in sorted(folder.glob("*.node")):
            spec = json.loads(order.read_text())
            os.environ.clear()
            os.environ.update(usual | {"BENCHLOOM_CACHE": str(order.with_suffix(".cache"))} | spec["env"])
            with slow_agents_allowed() as await_agents:
                node = cluster.add_node(num_cpus=spec["cpus"], num_gpus=spec["gpus"], labels=spec["labels"], **SMALL)
                await_agents()
            order.write_text(json.dumps([cluster.address, node.all_processes["raylet"][0].process.pid]))
            order.rename(order.with_suffix(".up"))
        for node in cluster.worker_nodes:  # To its workers, a killed raylet lives until it is reaped.
            node.all_processes["raylet"][0].process.poll()
        time.sleep(0.1)


if __name__ == "__main__":
    if sys.argv[2:] and not os.environ.get("OWN_MOUNTS"):
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", "--mount", *as_root, sys.executable, "-P", __file__, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"OWN_MOUNTS": "1"})
    serve(Path(sys.argv[1]), sys.argv[2:])
