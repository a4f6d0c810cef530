"""Before the first trial: names the nodes that could not run theirs, and fetches the models."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib import metadata
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from benchloom._campaign.cases import Case
from benchloom._campaign.inputs import Inputs, local_inputs, relocated
from benchloom._campaign.placement import Allocation, Node, shape
from benchloom._core.errors import InputError
from benchloom._core.inputs import Input
from benchloom._core.kinds import KINDS
from benchloom._core.masking import masked
from benchloom._core.step import Step
from benchloom._runs.progress import log
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.gpu_probes import GpuProbe, unusable
from benchloom.flows.cluster.nodes import Cluster
from benchloom.flows.cluster.staging import Staging
from benchloom.tasks.worker.chores import probe
from benchloom.tasks.worker.job import Job

_SCRATCH_BYTES = 100 * 2**20
_PROBE_SECONDS = 300
_STEERING = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "PYTHONPATH")
_USER = "preflight"


class _Seen(NamedTuple):
    """What a case's ranks would find on a node."""

    versions: dict[str, str]
    gpus: int = 0
    gpu_fault: str | None = None


class Preflight:
    """Checks the nodes. `versions` are those that the run has used so far, and the check adds those that it finds."""

    def __init__(self, cluster: Cluster, inputs: Inputs, staging: Staging, versions: dict[str, str]) -> None:
        self._cluster, self._inputs, self._staging, self._versions = cluster, inputs, staging, versions
        self._probed: dict[tuple[str, str], _Seen] = {}
        self._found: dict[str, dict[str, str]] = defaultdict(dict)  # By what has a version, and then by node.
        self._packages: tuple[str, ...] = ()  # Of all the kinds that are to run.
        self._gpu_probes: list[GpuProbe] = []
        self._required = {each.name: each.specifier for each in map(Requirement, metadata.requires("benchloom") or ())}

    def check(self, allocations: Sequence[Allocation]) -> None:
        cases = _cases_by_node(allocations, every_eligible=True)
        self._packages = tuple(
            {name for there in cases.values() for case in there for name in KINDS.packages(case.kind)}
        )
        unique = {case.id: case for there in cases.values() for case in there}
        for source in dict.fromkeys(source for case in unique.values() for source in self._staged(case)):
            self._inputs.bundle(source)
        nodes = list(
            {node.id: node for allocation in allocations for node in allocation.eligible if cases[node.id]}.values()
        )
        found = self._cluster.on_each(nodes, lambda node: self._problems(node, cases[node.id]))
        found += [list(unusable(self._gpu_probes)), list(self._disagreements())]
        if problems := list(dict.fromkeys(line for lines in found for line in lines)):
            raise InputError(
                "Nothing was run, as not every node is fit for its trials:\n"
                + "".join(f"  {line}\n" for line in problems)
                + "Mend those nodes, or leave them out with a step's labels."
            )

    def fetch(self, allocations: Sequence[Allocation]) -> None:
        """Download hub inputs on the nodes that are free and will probably be used.

        Any other node downloads them before its first trial.
        """
        cases = _cases_by_node(allocations, every_eligible=False)

        def fetch(node: Node) -> None:
            if configs := [case.config for case in cases[node.id] if self._staging.lacks(case.config, node)]:
                with self._if_idle(node) as held:
                    if held:
                        self._staging.fetch(configs, node)

        try:
            self._cluster.on_each(self._cluster.nodes, fetch)
        except NodeError as error:
            raise InputError(f"Nothing was run, as fetching the models failed. {error}") from None

    def _if_idle(self, node: Node) -> AbstractContextManager[bool]:
        """Reserve the node, unless other work has it.

        Ray may take seconds to hand out a node that was just given back, so a short wait does not prove it busy.
        """
        return self._cluster.executor.holding(
            [node], lambda waited: waited > 20 or (waited > 1 and node.id in self._cluster.ask(node, "busy_nodes"))
        )

    def _problems(self, node: Node, cases: list[Case]) -> list[str]:
        """Why the node cannot run these cases.

        A node that is busy with other work gets only the checks that start no process and read no files.
        """
        try:
            with self._if_idle(node) as held:
                if not held:
                    self._cluster.check([node])
                    log.info("Other work has %s, so only the versions of its own environment are checked", node.name)
                elif problems := list(self._of_disk(node, cases)):
                    return problems
                lines = (line for case in cases for line in self._of_software(node, case, held=held))
                return [*lines, *self._of_programs(node, cases)]
        except NodeError as error:
            return [str(error)]
        finally:
            self._cluster.tell(node, "close_trial", _USER)

    def _of_disk(self, node: Node, cases: list[Case]) -> Iterator[str]:
        room = self._cluster.ask(node, "room")
        if room.scratch_bytes < _SCRATCH_BYTES:
            yield f"{node.name} has too little disk: {room.scratch_bytes / 1e6:.0f} MB are free in {room.scratch}."
        needs = {self._staged(case): case.step for case in cases}
        sources = list({source for each in needs for source in each})
        bundles = {source: self._inputs.bundle(source) for source in sources}
        shared = dict(zip(sources, self._cluster.ask(node, "shared", list(bundles.values()), slow=True), strict=True))
        for each, step in needs.items():
            size = sum({bundles[source].key: bundles[source].size for source in each if not shared[source]}.values())
            if size > room.cache_bytes:
                yield (
                    f"{node.name} has too little disk for the inputs of {step}: they take {size / 1e9:.3g} GB, and "
                    f"{room.cache} can hold {room.cache_bytes / 1e9:.3g}. See BENCHLOOM_CACHE and BENCHLOOM_CACHE_GB."
                )

    def _staged(self, case: Case) -> tuple[Input, ...]:
        """The inputs that a node needs for the case. A revision's export comes whole."""
        own = local_inputs(case.config)
        if not case.revision:
            return tuple(own)
        whole, inside = self._inputs.with_export(own, case.revision.export)
        return whole, *(source for source in own if source not in inside)

    def _of_programs(self, node: Node, cases: list[Case]) -> Iterator[str]:
        """A message for each program that the node lacks.

        A step with a `runtime_env` is skipped, because that may bring the program.
        """
        wanted = {
            (name, case.config.env.get("PATH")): case
            for case in cases
            for name in case.config.required_programs
            if not case.config.runtime_env
        }
        for (name, path), case in wanted.items():
            if not self._cluster.ask(node, "has_program", name, path):
                yield f"{node.name} lacks the program {name}, which {case.step} runs. {case.config.program_advice}"

    def _of_software(self, node: Node, case: Case, *, held: bool) -> Iterator[str]:
        config, gpus = case.config, shape(case.config, self._cluster.nodes)[0]
        if not held and (config.runtime_env or _steering(config)):
            return
        packages, tries_gpus = KINDS.packages(case.kind), bool(held and gpus and KINDS[case.kind].needs_torch)
        seen = self._probe(node, config, tries_gpus)
        where = f"{node.name}{f', in the runtime_env of {case.step},' if config.runtime_env else ''}"
        for package in packages:
            if not (version := seen.versions.get(package)):
                yield f"{where} lacks {package}."
                continue
            wanted = self._required.get(package)
            if wanted and not config.runtime_env and Version(version).base_version not in wanted:
                yield f"{where} has {package} {version}, and Benchloom needs {wanted}."
            # Without GPUs, a CPU build and a CUDA build do the same.
            setting = [package, case.step, config.labels, config.runtime_env, _steering(config), bool(gpus)]
            subject = json.dumps(masked(setting), sort_keys=True)  # The run stores it.
            self._found[subject][node.name] = version if gpus else version.partition("+")[0]
        if tries_gpus:
            checks_nodes = config.placement != "any"
            self._gpu_probes.append(GpuProbe(node, where, seen.versions.get("torch"), seen.gpu_fault, checks_nodes))
        if tries_gpus and seen.gpus < gpus and config.placement == "any":
            yield f"{where} has no such GPU: {case.step} needs {gpus}, and torch sees {seen.gpus} of Ray's {node.gpus}."

    def _probe(self, node: Node, config: Step, gpus: bool) -> _Seen:
        settings = _steering(config)
        key = node.id, json.dumps([settings, config.runtime_env, gpus], sort_keys=True)
        if key not in self._probed and not (settings or config.runtime_env or gpus):
            self._probed[key] = _Seen(self._cluster.ask(node, "versions", self._packages))
        elif key not in self._probed:
            code = [source for source in local_inputs(config) if source.key == "runtime_env"]
            env = relocated(config, self._staging.place(code, node, _USER)[0]).runtime_env
            job = Job.of("probe", partial(probe, self._packages, gpus), variables=settings, runtime_env=env)
            patience = None if config.runtime_env else _PROBE_SECONDS  # Ray has its own limit for building one.
            seen = self._probed[key] = _Seen(*self._cluster.chore(job, node, patience))
            if gpus and seen.gpus < node.gpus:  # A check of each GPU goes on, and records which are missing.
                log.warning("%s: Ray counts %d GPU(s), but torch sees %d.", node.name, node.gpus, seen.gpus)
        return self._probed[key]

    def _disagreements(self) -> Iterator[str]:
        """A message for each version that differs between nodes, or from before a resume.

        The repeats of a case must not mix versions.
        """
        for subject, by_node in self._found.items():
            package, step, *_ = json.loads(subject)
            source = "the run began with" if subject in self._versions else "its other nodes have"
            usual = self._versions.setdefault(subject, Counter(sorted(by_node.values())).most_common(1)[0][0])
            for node, version in sorted(by_node.items()):
                if version != usual:
                    yield f"{node} has {package} {version} for {step}, but {source} {usual}."


def _steering(config: Step) -> dict[str, str]:
    return {name: config.env[name] for name in _STEERING if name in config.env}


def _cases_by_node(allocations: Sequence[Allocation], *, every_eligible: bool) -> dict[str, list[Case]]:
    """The cases that each node may run.

    Unless `every_eligible`, a step gets only as many nodes as its allocations can use at once.
    """
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    used: Counter[str] = Counter()
    done = set()
    for allocation in allocations:
        used[allocation.step.name] += allocation.count
        nodes = sorted(allocation.eligible, key=lambda node: node.gpus)[
            : None if every_eligible else used[allocation.step.name]
        ]
        runnable = {
            trial.case.id: trial.case for trial in allocation.trials if not (trial.location and trial.location.problem)
        }
        if (key := (frozenset(runnable), *(node.id for node in nodes))) not in done:
            done.add(key)
            for node in nodes:
                cases[node.id] |= runnable
    return defaultdict(list, {node: list(there.values()) for node, there in cases.items()})
