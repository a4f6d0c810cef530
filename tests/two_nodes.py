"""A Ray cluster of two nodes on this machine. It writes its address to the file named, and needs the quiet settings."""

import signal
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

assert (Path.home() / "ray_bootstrap_config.yaml").exists()
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
cluster.add_node(num_cpus=2)
draft = Path(f"{sys.argv[1]}.tmp")
draft.write_text(cluster.address)
draft.rename(sys.argv[1])
signal.pause()
