"""What a rank is told to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from benchloom._core.code import Code
from benchloom.tasks.worker.job_files import JobFiles
from benchloom.tasks.worker.lockstep.protocol import Seat
from benchloom.tasks.worker.start_barrier import StartBarrier

if TYPE_CHECKING:
    from benchloom._core.guard.guard import Guard
    from benchloom._core.step import Step


@dataclass(frozen=True)
class Rank:
    """An order to run one rank. In its `config`, `gpus`, `ranks` and `threads` are already decided."""

    kind: str
    config: Step
    repeat: int
    scratch: str  # A folder for this trial on this node.
    rank: int = 0
    address: str = "127.0.0.1"  # This node's address.
    rendezvous: str | None = None  # HOST:PORT of rank 0, for the other ranks of a trial on several nodes.
    gpu: int = 0  # The GPU of this node's first rank.
    barrier: StartBarrier | None = None
    seat: Seat | None = None  # If it runs in lockstep.
    least_seconds: float = 0  # For each series, if that is longer than its `iterations` take.
    series: frozenset[str] | None = None  # The only ones that are still needed.
    commits: dict[str, str] = field(default_factory=dict)  # The commit of each hub model that it loads.
    code: Code | None = None  # Without this, its kind is looked up among those that are installed.
    probing: bool = False  # It only finds the batch size, for fresh processes to measure with.
    guard: Guard | None = None  # If the trial measures a revision.
    nodes: tuple[tuple[str, str], ...] = (("localhost", "127.0.0.1"),)  # The name and address of each node.
    has_agent: bool = False  # Its node has one, which samples its telemetry.
    name: str | None = None  # Given a name, it prints its progress, for a log that someone may be watching.

    @property
    def world_size(self) -> int:
        return self.config.nodes * (self.config.ranks or 1)

    @property
    def local_rank(self) -> int:
        return self.rank % (self.config.ranks or 1)

    @property
    def files(self) -> JobFiles:
        return JobFiles(self.scratch, self.rank)

    @property
    def output(self) -> Path:
        return Path(self.scratch, "output")

    def environment(self) -> dict[str, str]:
        """Return the variables to set before torch is imported. The step's own `env` overrides them."""
        threads = str(self.config.threads)
        variables = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), threads)
        if not self.config.gpus:
            variables |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
        if self.config.runs_program:  # It is no rank, and its GPUs have the numbers that nvidia-smi and dcgmi use.
            return self.unless_set(variables | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}) | self.config.env
        return self.unless_set(variables | self._torchrun_variables()) | self.config.env

    def unless_set(self, variables: dict[str, str]) -> dict[str, str]:
        """Return the variables that the step does not set itself."""
        return {name: value for name, value in variables.items() if name not in self.config.own_variables}

    def _torchrun_variables(self) -> dict[str, str]:
        """Return torchrun's variables, except MASTER_ADDR and MASTER_PORT, which `process_group` sets."""
        ranks = self.config.ranks or 1
        values = {
            **dict.fromkeys(("RANK", "ROLE_RANK"), self.rank),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), self.world_size),
            **dict.fromkeys(("GROUP_RANK", "NODE_RANK"), self.rank // ranks),
            **dict.fromkeys(("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), 0),
            "LOCAL_RANK": self.local_rank,
            "LOCAL_WORLD_SIZE": ranks,
            "GROUP_WORLD_SIZE": self.config.nodes,
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_USE_AGENT_STORE": False,
        }
        return {name: str(value) for name, value in values.items()}
