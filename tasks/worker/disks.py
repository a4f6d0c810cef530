"""Tells whether a disk is full."""

import os
import tempfile
from pathlib import Path

from benchloom._core.errors import FULL_DISK

_PROBE_BYTES = 2**20


def is_full(folder: Path) -> bool:
    """Try to write there. The count of free bytes would miss a quota, and a lack of inodes."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    try:
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
    except OSError as error:
        return error.errno in FULL_DISK
    return False
