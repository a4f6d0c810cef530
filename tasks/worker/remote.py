"""What Ray runs: a task for each job, and on each node an agent."""

import os
import subprocess
import sys

import psutil
import ray

from benchloom._core.errors import shortened
from benchloom._core.ray_internals import free_resources_by_node
from benchloom._core.records import Outcome
from benchloom._core.user_home import with_user_home
from benchloom.tasks.processes.ray_driver import invitation
from benchloom.tasks.worker.agent import Agent
from benchloom.tasks.worker.job import Ended, Job, run_job


class JobFailedError(RuntimeError):
    """Makes the dashboard show a job as failed. It still carries how the job ended to the flow."""

    def __str__(self) -> str:
        ended: Ended = self.args[0]
        error = ended.result.error if isinstance(ended.result, Outcome) else ended.result
        return shortened(str(error or f"The process {ended.exit}."))


def hosted(job: Job) -> Ended:
    """Run a job from a Ray worker, which stays as it was, and so can be used again. Its log gets the job's output."""
    ended = run_job(job, os.environ | invitation(job.name), (sys.stdout, sys.stderr), subprocess.DEVNULL)
    if ended.exit.code or (isinstance(ended.result, Outcome) and ended.result.status == "failed"):
        raise JobFailedError(ended)
    return ended


class NodeAgent(Agent):
    def __init__(self, name: str, env: dict[str, str]) -> None:
        os.environ.update(with_user_home(os.environ))
        # The embedded Ray's folder is removed even if the run is killed.
        super().__init__(name, env, os.environ.get("RAY_TMPDIR"))

    def is_alive(self) -> bool:
        """An agent outlives its node's Ray by a moment."""
        try:
            return psutil.Process(int(os.environ["RAY_RAYLET_PID"])).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except KeyError:
            return True

    def busy_nodes(self) -> set[str]:
        """A flow that is connected by ray:// could not ask Ray this itself."""
        free = free_resources_by_node()
        totals = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes()}
        return {node for node, cpus in totals.items() if free.get(node, {}).get("CPU", 0) < cpus}
