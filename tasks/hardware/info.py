"""What a node says about itself. Nothing comes from the environment, mount options or the kernel's command line."""

import json
import os
import platform
import re
import socket
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from benchloom.tasks.hardware.nvml import accelerators, answers
from benchloom.tasks.hardware.versions import version

_PACKAGES = ("benchloom", "torch", "transformers", "tokenizers", "datasets", "ray", "sacrebleu", "rouge-score")
_LIBRARIES = re.compile(r"(nvidia[-_].*|triton|flash.attn.*|ctranslate2|numpy|pyarrow)-(\d[^-]*)\.dist-info")
_LSCPU = {"Model name:": "model", "Socket(s):": "sockets", "NUMA node(s):": "numa_nodes", "L3 cache:": "l3_cache"}
_PCI_CLASSES = {"0x01": "storage", "0x02": "network", "0x03": "gpu", "0x12": "accelerator"}


def system_info() -> dict[str, Any]:
    sections = {"system": _system, "memory": _memory, "storage": _storage, "network": _network, "pcie": _pcie}
    return {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpu": _cpu(),
        "memory_bytes": psutil.virtual_memory().total,
        **answers(sections),
        "accelerators": accelerators() | answers({"topology": lambda: _output("nvidia-smi", "topo", "-m")}),
        "packages": {name: version(name) for name in _PACKAGES},
        **answers({"libraries": _libraries}),
    }


def _system() -> dict[str, Any]:
    return {
        "kernel": platform.release(),
        "architecture": platform.machine(),
        **answers({"os": lambda: platform.freedesktop_os_release()["PRETTY_NAME"]}),
        **_files("/sys/class/dmi/id", vendor="sys_vendor", product="product_name", bios="bios_version"),
    }


def _cpu() -> dict[str, Any]:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    listed = answers({"lscpu": lambda: json.loads(_output("lscpu", "--json"))["lscpu"]}).get("lscpu", [])
    return {
        "cores": psutil.cpu_count(logical=False),
        "usable_threads": usable,
        **{_LSCPU[line["field"]]: line["data"] for line in listed if line["field"] in _LSCPU},
        **_files("/sys/devices/system/cpu/cpu0/cpufreq", governor="scaling_governor", max_khz="cpuinfo_max_freq"),
    }


def _memory() -> dict[str, Any]:
    return {
        "total_bytes": psutil.virtual_memory().total,
        **answers({"swap_bytes": lambda: psutil.swap_memory().total}),
        **_files("/sys/kernel/mm/transparent_hugepage", huge_pages="enabled"),
    }


def _storage() -> list[dict[str, Any]]:
    """The local disks. Network mounts are left out, because asking one can hang, and its name can hold a password."""

    def sizes(mount: str) -> dict[str, int]:
        usage = answers({"usage": lambda: psutil.disk_usage(mount)}).get("usage")
        return {"total_bytes": usage.total, "free_bytes": usage.free} if usage else {}

    disks = {disk.device: disk for disk in reversed(psutil.disk_partitions()) if disk.device.startswith("/dev/")}
    return [
        {"device": name, "mount": disk.mountpoint, "type": disk.fstype, **sizes(disk.mountpoint)}
        for name, disk in sorted(disks.items())
    ]


def _network() -> dict[str, Any]:
    links = sorted(psutil.net_if_stats().items())
    ports = sorted(Path("/sys/class/infiniband").glob("*/ports/*"))
    return {
        "interfaces": [
            {"name": name, "up": link.isup, "mtu": link.mtu, "megabits": link.speed or None} for name, link in links
        ],
        "infiniband": [
            {"name": f"{port.parts[-3]}:{port.name}", **_files(port, state="state", rate="rate", layer="link_layer")}
            | _files(port.parent.parent, firmware="fw_ver")
            for port in ports
        ],
    }


def _pcie() -> list[dict[str, Any]]:
    """The PCIe links of disks, network cards and accelerators. A link below its maximum often causes a slow node."""
    links = {name: name for name in ("current_link_speed", "max_link_speed", "current_link_width", "max_link_width")}
    return [
        {
            "address": device.name,
            "class": kind,
            **_files(device, vendor="vendor", device="device", numa_node="numa_node", **links),
        }
        for device in sorted(Path("/sys/bus/pci/devices").iterdir())
        if (kind := _PCI_CLASSES.get(_files(device, code="class").get("code", "")[:4]))
    ]


def _libraries() -> dict[str, str]:
    """The versions of CUDA, cuDNN and NCCL, from the packages beside torch. Importing torch would be too slow here."""
    beside_torch = os.listdir(str(metadata.distribution("torch").locate_file("")))  # noqa: PTH208
    return {match[1]: match[2] for match in map(_LIBRARIES.fullmatch, sorted(beside_torch)) if match}


def _files(folder: str | Path, **names: str) -> dict[str, str]:
    texts = answers({field: Path(folder, name).read_text for field, name in names.items()})
    return {field: text.strip() for field, text in texts.items()}


def _output(*command: str) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    text = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=20).stdout
    return re.sub(r"\x1b\[[\d;]*m", "", text).rstrip()
