"""What a node says about itself."""

import os
import platform
import socket
from importlib import metadata
from typing import Any

import psutil

USER_HOME = "BENCHLOOM_USER_HOME"
_PACKAGES = ("benchloom", "torch", "transformers", "tokenizers", "datasets", "ray", "sacrebleu", "rouge-score")


def system_info() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpu": {"cores": psutil.cpu_count(logical=False), "usable_threads": _usable_threads()},
        "memory_bytes": psutil.virtual_memory().total,
        "packages": {name: _version(name) for name in _PACKAGES},
    }


def restore_home() -> None:
    """Leave the stand-in home of the embedded Ray's daemons, so that the user's caches and logins are found."""
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home


def _usable_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
