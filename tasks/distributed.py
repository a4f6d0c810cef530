"""Sets up `torch.distributed` for a rank: NCCL on GPUs, gloo on CPUs."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import torch
import torch.distributed as dist

if TYPE_CHECKING:
    from benchloom.tasks.rank import Rank

_LOOPBACK = "127.0.0.1"


@contextmanager
def process_group(order: Rank, device: torch.device, listener: socket.socket | None) -> Iterator[None]:
    """A single rank gets a group too, so that one function serves a whole scaling study."""
    address = order.address if order.config.nodes > 1 else _LOOPBACK
    if interface := _interface(address):  # Else gloo looks up the host's name, which other nodes may not reach.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if address == _LOOPBACK:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=_store(order, listener),
        rank=order.rank,
        world_size=order.world_size,
        device_id=device if device.type == "cuda" and order.world_size > 1 else None,
    )
    if order.world_size > 1:
        dist.barrier()  # No rank starts to measure while another is still loading torch.
    try:
        yield
    finally:
        if dist.is_initialized():  # A user's function may have destroyed it.
            dist.destroy_process_group()


def _store(order: Rank, listener: socket.socket | None) -> dist.Store:
    if listener:  # Given a socket, the store listens on the node's address alone, and its port is never raced for.
        host, port = listener.getsockname()[:2]
        return dist.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    if order.rendezvous:
        host, _, port = order.rendezvous.rpartition(":")
        return dist.TCPStore(host, int(port))
    return dist.FileStore(str(Path(order.scratch, "rendezvous")), order.world_size)


def _interface(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, addresses in interfaces if any(a.address == address for a in addresses)), None)
