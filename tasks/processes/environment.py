"""What a step's programs start in: a folder, an environment and a port."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from benchloom._core.trial import Trial
from benchloom.tasks.processes.folder import fill

if TYPE_CHECKING:
    from benchloom.tasks.processes.step import ProgramStep

# With a job step's variables, a program built with MPI believes that srun launched it, and aborts.
_OF_A_LAUNCHER = ("SLURM_", "SLURMD_", "PMI_", "PMIX_")


def working_folder(trial: Trial, config: ProgramStep) -> Path:
    (folder := trial.output.with_name("program")).mkdir()
    fill(folder, config.named_files, linked=trial._watched)
    return folder


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def program_environment(config: ProgramStep) -> dict[str, str]:
    """The environment shows only the trial's GPUs, because programs such as gpu_burn use every GPU that they see."""
    env = {name: value for name, value in os.environ.items() if _is_passed_on(name, config)}
    if isinstance(config.gpus, int) and config.gpus:
        listed = env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(config.gpus))))
        env["CUDA_VISIBLE_DEVICES"] = ",".join(listed.split(",")[: config.gpus])
    return env


def _is_passed_on(name: str, config: ProgramStep) -> bool:
    """Slurm's variables are kept only if the step sets them, or if it calls srun, which needs them."""
    if not name.startswith(_OF_A_LAUNCHER) or name in config.own_variables:
        return True
    return any(re.search(r"\bsrun\b", word) for words in config.commands for word in words)
