"""Sets torch up for a rank: its device, threads and seeds, and a process group over NCCL on GPUs or gloo on CPUs."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import torch
import torch.distributed as dist

from benchloom._core.meeting import listen
from benchloom._core.records import JOIN_ADVICE, JOIN_SECONDS

if TYPE_CHECKING:
    from benchloom._core.step import Step
    from benchloom.tasks.worker.order import Rank

VERSIONS = {"torch": str(torch.__version__), "torch_commit": torch.version.git_version}
CPU = torch.device("cpu")
_LOOPBACK = "127.0.0.1"


def set_up(config: Step, gpu: int) -> tuple[Any, dict[str, str | None], Callable[[], float]]:
    """Gives the device, its names, and its clock."""
    # Not at the top: one of these may be the very module whose import of torch has led here.
    from benchloom.tasks.hardware import device as devices
    from benchloom.tasks.hardware.clock import Clock

    chosen = devices.select_device(gpu if config.gpus else None)
    seed_and_limit(config)
    return chosen, devices.describe(chosen), Clock(chosen).now


def seed_and_limit(config: Step) -> None:
    torch.set_num_threads(config.threads or 1)
    torch.manual_seed(config.seed)


@contextmanager
def process_group(order: Rank, device: torch.device, listener: socket.socket | None) -> Iterator[None]:
    """A single rank gets a group too, so that one function serves a whole scaling study."""
    address = order.address if order.config.nodes > 1 else _LOOPBACK
    if interface := _interface(address):  # Else gloo looks up the host's name, which other nodes may not reach.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if address == _LOOPBACK:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    try:
        _join(order, device, listener, address)
    except RuntimeError as error:
        if order.config.nodes == 1:
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ConnectionError(f"The ranks could not connect across nodes: {cause}. {JOIN_ADVICE}") from error
    try:
        yield
    finally:
        if dist.is_initialized():  # A user's function may have destroyed it.
            dist.destroy_process_group()


def _join(order: Rank, device: torch.device, listener: socket.socket | None, address: str) -> None:
    # A shorter `timeout` of the step ends the trial anyway, and does not count the wait for other ranks' imports.
    timeout = timedelta(seconds=max(JOIN_SECONDS, order.config.timeout or 0))
    store = _store(order, listener, timeout)
    _share_master(order, store, address)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=store,
        rank=order.rank,
        world_size=order.world_size,
        timeout=timeout,
        device_id=device if device.type == "cuda" and order.world_size > 1 else None,
    )
    if order.world_size > 1:
        dist.barrier()  # No rank starts to measure while another is still loading torch.


def _store(order: Rank, listener: socket.socket | None, timeout: timedelta) -> dist.Store:
    if listener:  # Given a socket, the store listens on the node's address alone, and its port is never raced for.
        host, port = listener.getsockname()[:2]
        return dist.TCPStore(
            host, port, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    if order.rendezvous:
        host, _, port = order.rendezvous.rpartition(":")
        return dist.TCPStore(host, int(port), timeout=timeout)
    store = dist.FileStore(str(Path(order.scratch, "rendezvous")), order.world_size)
    store.set_timeout(timeout)
    return store


def _share_master(order: Rank, store: dist.Store, address: str) -> None:
    """Name a free port of rank 0, for code that makes a group of its own from the environment, as under torchrun."""
    if order.rank == 0:
        with listen(address) as free:
            store.set("benchloom/master", f"{address} {free.getsockname()[1]}")
    host, port = store.get("benchloom/master").decode().split()
    os.environ.update(order.unless_set({"MASTER_ADDR": host, "MASTER_PORT": port}))


def _interface(address: str) -> str | None:
    """The system adds a zone, as in %eth0, to some IPv6 addresses."""
    for name, addresses in psutil.net_if_addrs().items():
        if address.partition("%")[0] in [each.address.partition("%")[0] for each in addresses]:
            return name
    return None
