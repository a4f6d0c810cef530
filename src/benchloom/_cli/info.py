"""`benchloom info`."""

import json
from pathlib import Path

from benchloom._campaign.repository import version_at
from benchloom.tasks.hardware.info import system_info


def print_info() -> None:
    print(json.dumps(system_info() | {"git_commit": version_at(Path.cwd()).git_commit}, indent=2))
