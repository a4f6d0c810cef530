"""Names the full disk behind a failure. A rank with no room left cannot even write down why it failed."""

import os
from collections.abc import Sequence
from contextlib import suppress

from benchloom._campaign.placement import Node
from benchloom._core.errors import FULL_DISK
from benchloom._core.records import Outcome
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.nodes import Cluster, StoppedError

_REMEDIES = {
    "scratch": "Free some space, or set TMPDIR there to a larger disk (on your own Ray, RAY_TMPDIR).",
    "cache": "Free some space, or set BENCHLOOM_CACHE to a larger disk.",
}


def with_full_disk(outcome: Outcome, cluster: Cluster, nodes: Sequence[Node]) -> Outcome:
    """The outcome, led by a line that names a full disk. Call this before the trial's files are removed."""
    error = outcome.error or ""
    if outcome.status not in ("failed", "timeout") or "Free some space" in error:
        return outcome
    lacked_room = any(os.strerror(number) in error for number in FULL_DISK)
    for node in nodes:
        for use, folder in _full_disks(cluster, node).items():
            if lacked_room or use == "scratch":  # Only the scratch disk can take the error's own words with it.
                headline = f"The {use} disk of {node.name} is full, at {folder}. {_REMEDIES[use]}"
                return outcome._replace(error=f"{headline}\n\n{error}")
    if lacked_room:
        headline = f"A disk had no room for what the trial wrote: {error.splitlines()[0].rstrip('.')}. Free some space."
        return outcome._replace(error="\n".join([headline, *error.splitlines()[1:]]))
    return outcome


def _full_disks(cluster: Cluster, node: Node) -> dict[str, str]:
    with suppress(NodeError, StoppedError):
        cluster.check([node])
        return dict(cluster.ask(node, "full_disks"))
    return {}
