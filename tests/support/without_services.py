"""Runs whole campaigns on the local executor, for tests of logic. Prefect and Ray have their tests in tests/cluster.

As a script, it is the command line, with `run` and `bisect` on the nodes that TEST_NODES lists. See `commands.local`.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context

from benchloom._campaign.placement import Node
from benchloom._cli import app, bisect, run
from benchloom._cli.progress import showing_progress
from benchloom._core.errors import TrialsFailedError
from benchloom._runs.bisect.bisection import Bisection
from benchloom._runs.gate import judged
from benchloom._store.writer import check_writable
from benchloom.flows.cluster.local import LocalExecutor
from benchloom.flows.explaining import explain_culprit, explain_gate
from benchloom.flows.scheduling.opening import scheduled


class Nodes(LocalExecutor):
    """Each node is a mapping that may have `host`, `cpus`, `gpus`, `labels` and `env`."""

    def __init__(self, nodes):
        self._variables = {f"{number:03}": node.get("env", {}) for number, node in enumerate(nodes)}
        shapes = ((node.get("cpus", 2), node.get("gpus", 0), node.get("labels", {})) for node in nodes)
        hosts = (node.get("host", os.uname().nodename) for node in nodes)
        super().__init__(
            [
                Node(host, c, g, {}, name, labels=labels)
                for name, host, (c, g, labels) in zip(self._variables, hosts, shapes, strict=True)
            ]
        )

    def variables(self, node):
        return super().variables(node) | self._variables[node.id]


def run_request(request, nodes=({},)):
    """Gives the finished `Run`. A thread stands in for each step's Prefect task."""
    check_writable(request.results)
    steps = request.plan.steps
    with ThreadPoolExecutor(len(steps)) as pool, scheduled(request, nullcontext(Nodes(nodes))) as (ran, schedule):
        for step in [pool.submit(copy_context().run, schedule.run_step, step.name) for step in steps]:
            step.result()
        if schedule.screening:
            schedule.screen()
        schedule.settle(request.is_unsettled)
    return ran


def _connect(plan):
    return nullcontext(Nodes(json.loads(os.environ["TEST_NODES"])))


def _campaign(call, parameters):
    with showing_progress():
        call.run = run_request(call.request, json.loads(os.environ["TEST_NODES"]))
        explain_gate(call.request, call.run, _connect)
    if faults := judged(call.request, call.run, parameters["compare_to"]).faults:
        raise TrialsFailedError(" ".join(faults))


def _bisect(asked, parameters):
    with showing_progress():
        found = Bisection(asked, lambda request: run_request(request, json.loads(os.environ["TEST_NODES"]))).result()
        return explain_culprit(asked, found, _connect)


if __name__ == "__main__":
    run.call_flow, bisect.call_flow = _campaign, _bisect
    app.main()
