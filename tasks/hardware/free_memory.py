"""How much memory a process may still take, and holding it to a share of that."""

from __future__ import annotations

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

# By the controller's name in /proc/self/cgroup: its folder, its limit, its use, and the cache that it can give up.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes(root: Path = Path("/")) -> int:
    """The machine's available memory, or what a container or a Slurm job has left, if that is less."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_cgroups(root)]))


@contextmanager
def limited(device: torch.device, share: float) -> Iterator[None]:
    """In the block, an allocation fails if it would take the process past this share of what is free now."""
    if device.type == "cuda":
        import torch

        free, total = torch.cuda.mem_get_info(device)
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(device) + share * free) / total, device)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0, device)
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + int(share * free_bytes())
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _left_in_cgroups(root: Path) -> Iterator[int]:
    """The memory left under each cgroup limit, which may be on the process's own group or on any above it."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, used, cache = _CGROUPS[controller]
        for group in (Path(own), *Path(own).parents):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # A container sees only some of the groups, and `max` is no limit.
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit).read_text()) - int((folder / used).read_text()) + int(stats.get(cache, 0))
