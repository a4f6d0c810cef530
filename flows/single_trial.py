"""Runs a plan of one trial on this machine, with neither Prefect nor Ray, and stores it as a run."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.cases import Case
from benchloom._campaign.exports.export import Export
from benchloom._campaign.inputs import Inputs
from benchloom._campaign.locations import with_locations
from benchloom._campaign.placement import Node, plan_allocations
from benchloom._campaign.plan import Plan
from benchloom._core.errors import InputError
from benchloom._core.kinds import KINDS
from benchloom._core.paths import DRAFT_PREFIX
from benchloom._core.step import Step
from benchloom._runs.run import Run, recording
from benchloom._runs.screening import Screening
from benchloom._store.files import results_folder
from benchloom.flows.cluster.local import LocalExecutor, this_machine
from benchloom.flows.cluster.nodes import Cluster, joined
from benchloom.flows.cluster.staging import Staged, Staging
from benchloom.flows.scheduling.schedule import Schedule
from benchloom.tasks.worker.chores import probe
from benchloom.tasks.worker.job import Job

_OTHER_GPUS = ("/dev/kfd", "/dev/nvidiactl", "/dev/dxg")  # AMD's, or NVIDIA's where NVML does not answer.


class Destination(NamedTuple):
    """Where a trial drafts files that belong outside its run, and the function that moves them into place."""

    drafts: Path
    deliver: Callable[[Path], Path]


def run_here(plan: Plan, results: str | None, destination: Destination | None = None) -> Run:
    with ExitStack() as stack:
        drafts = destination.drafts if destination else None
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=drafts))
        executor, case = LocalExecutor([this_machine()], scratch=scratch, shows_output=True), plan.trials[0].case
        cluster = stack.enter_context(joined(executor, executor.nodes(), plan.campaign.env))
        [node] = cluster.nodes = [replace(node, gpus=_gpus(cluster, node, case)) for node in cluster.nodes]
        allocations = plan_allocations(plan := with_locations(plan, [node]), [node])
        for name in case.config.required_programs:
            if not shutil.which(name, path=case.config.env.get("PATH")):
                raise InputError(f"{node.name} lacks the program {name}. Install it, or add its folder to PATH.")
        run = stack.enter_context(recording(results_folder(results), plan, [node]))
        schedule = Schedule(run, plan, allocations, cluster, _InPlace(cluster, destination), Screening(plan, [node]))
        stack.callback(schedule.stop)
        schedule.run_step(case.step)
    return run


def _gpus(cluster: Cluster, node: Node, case: Case) -> int:
    """How many GPUs the case would see. Only torch can tell for itself, and it is asked only if there may be any."""
    listed = len(node.info["accelerators"].get("gpus", []))
    if not (KINDS[case.kind].needs_torch and case.config.gpus != 0):
        return listed
    if not (listed or any(Path(device).exists() for device in _OTHER_GPUS)):
        return 0
    return int(cluster.chore(Job.of("probe", partial(probe, (), True), variables=case.config.env), node)[1])


class _InPlace(Staging):
    """Leaves the inputs where they are. The rank downloads a model itself, as a script would."""

    def __init__(self, cluster: Cluster, destination: Destination | None) -> None:
        super().__init__(cluster, Inputs(), {})
        self._destination = destination

    def digests(self, config: Step) -> dict[str, str]:
        """`pack` makes data, which nobody compares, and would read it all once more for this."""
        return {} if self._destination else super().digests(config)

    def stage(
        self, config: Step, outputs: Mapping[str, Path], node: Node, user: str, export: Export | None = None
    ) -> Staged:
        return Staged(config, {})

    def bring_back(self, node: Node, source: Path, output: Path) -> Path:
        return self._destination.deliver(source) if self._destination else super().bring_back(node, source, output)
