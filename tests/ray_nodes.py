"""A Ray cluster on this machine: FILE NODES GPUS. It writes its address to the file, and needs the quiet settings."""

import signal
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

assert (Path.home() / "ray_bootstrap_config.yaml").exists()
resources = {"num_cpus": 2, "num_gpus": int(sys.argv[3])}
cluster = Cluster(initialize_head=True, head_node_args={**resources, "include_dashboard": False})
for _ in range(int(sys.argv[2]) - 1):
    cluster.add_node(**resources)
draft = Path(f"{sys.argv[1]}.tmp")
draft.write_text(cluster.address)
draft.rename(sys.argv[1])
signal.pause()
