"""Brings a trial's inputs to its nodes before it starts."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.exports.export import Export
from benchloom._campaign.inputs import Inputs, hub_inputs, local_inputs, moved, relocated
from benchloom._campaign.placement import Node
from benchloom._core.bundle import Bundle, File, identity
from benchloom._core.data_source import Hub
from benchloom._core.errors import InputError
from benchloom._core.hub import HubModel
from benchloom._core.inputs import Input
from benchloom._core.references import with_outputs
from benchloom._core.step import Step
from benchloom._runs.progress import log
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.nodes import Cluster, StoppedError
from benchloom.flows.cluster.retrieval import retrieve
from benchloom.tasks.worker.agent import CHUNK_BYTES
from benchloom.tasks.worker.chores import fetch_all
from benchloom.tasks.worker.hub import moved_on
from benchloom.tasks.worker.input_cache import changed
from benchloom.tasks.worker.job import Job

_COPIES_AT_ONCE = 8


class Staged(NamedTuple):
    config: Step  # With the paths that the node has.
    originals: dict[str, str]  # For each copied folder, the user's own.
    export: str | None = None  # Where the node has the export of the trial's revision.


class Staging:
    """Stages a run's inputs.

    `versions` are those of the hub's models and data sets, which must not change during the run.
    """

    def __init__(self, cluster: Cluster, inputs: Inputs, versions: dict[str, str]) -> None:
        self._cluster, self._inputs, self._versions = cluster, inputs, versions
        self.on_fetch: Callable[[], None] = lambda: None  # Called after a download, which may have added versions.
        self._fetched: set[tuple[str, HubModel | Hub]] = set()
        self._busy: dict[str, threading.Lock] = defaultdict(threading.Lock)  # A node's GPUs all want the same files.
        self._copies = threading.Semaphore(_COPIES_AT_ONCE)

    def digests(self, config: Step) -> dict[str, str]:
        digests = self._inputs.digests(config)
        for key, each in hub_inputs(config):
            if version := self._versions.get(_name(each, config)):
                digests[key] = digests.get(key, "") + version  # One key may list several.
        return digests

    def commits(self, config: Step) -> dict[str, str]:
        names = (each.name for _, each in hub_inputs(config) if isinstance(each, HubModel))
        return {name: self._versions[name] for name in names if name in self._versions}

    def stage(
        self, config: Step, outputs: Mapping[str, Path], node: Node, user: str, export: Export | None = None
    ) -> Staged:
        """Bring a trial's inputs to the node.

        `outputs` are the folders of the steps that it uses. The copies stay until the agent closes the trial `user`.
        An export is brought whole, since any process of the trial may load any of its files.
        """
        used = {step: Input("output", (str(folder),), "tree") for step, folder in outputs.items()}
        own = local_inputs(config)
        whole, inside = self._inputs.with_export(own, export) if export else (None, [])
        apart = [source for source in (*own, whole) if source and source not in inside]
        with self._busy[node.id]:
            self.fetch([config], node)
            paths, originals = self.place([*apart, *used.values()], node, user)
        copy = paths.pop(whole)[0] if whole else None
        if whole and copy:
            paths |= {source: moved(source, self._inputs.bundle(whole), copy) for source in inside}
        folders = {step: paths.pop(source)[0] for step, source in used.items()}
        return Staged(with_outputs(relocated(config, paths), folders), originals, copy)

    def place(self, sources: Sequence[Input], node: Node, user: str) -> tuple[dict[Input, list[str]], dict[str, str]]:
        """Copy what the node lacks. Return each source's paths on the node, and the original of each copied folder."""
        bundles = [self._inputs.bundle(source) for source in sources]
        found = self._cluster.ask(node, "locate", bundles, user, slow=True) if bundles else []
        folders = [folder or self._copy(bundle, node, user) for bundle, folder in zip(bundles, found, strict=True)]
        places = list(zip(sources, bundles, folders, strict=True))
        originals = {folder: bundle.folder for _, bundle, folder in places if folder != bundle.folder}
        return {source: moved(source, bundle, folder) for source, bundle, folder in places}, originals

    def bring_back(self, node: Node, source: Path, output: Path) -> Path:
        """Bring the folder that a trial has left on its node to `output`, and return where it now is."""
        retrieve(self._cluster, node, str(source), output)
        return output

    def lacks(self, config: Step, node: Node) -> list[HubModel | Hub]:
        return [each for _, each in hub_inputs(config) if (_cache_of(config, node), each) not in self._fetched]

    def fetch(self, configs: Iterable[Step], node: Node) -> None:
        """Download hub inputs on the node.

        A failure is left to the trial, which may find the files in the cache, or else reports the cause.
        """
        by_cache: dict[str, list[Step]] = defaultdict(list)
        for config in configs:
            by_cache[_cache_of(config, node)].append(config)
        for config, *others in by_cache.values():  # Each task costs a fresh process.
            if not (wanted := list(dict.fromkeys(hub for each in (config, *others) for hub in self.lacks(each, node)))):
                continue
            log.info("Fetching %s on %s", ", ".join(dict.fromkeys(map(_hub_name, wanted))), node.name)
            settings = {"variables": _hub_settings(config), "runtime_env": config.runtime_env}
            results = self._cluster.chore(Job.of("fetch", partial(fetch_all, wanted), **settings), node)
            for each, (version, error) in zip(wanted, results, strict=True):
                if error:
                    log.warning("%s was not fetched on %s: %s", _hub_name(each), node.name, error)
                elif version and version != (first := self._versions.setdefault(_name(each, config), version)):
                    raise InputError(f"On {node.name}, {moved_on(_hub_name(each), version, first)}")
                self._fetched.add((_cache_of(config, node), each))
            self.on_fetch()

    def _copy(self, bundle: Bundle, node: Node, user: str) -> str:
        ask = self._cluster.ask
        with self._copies:
            log.info(
                "Copying %d file(s), %.1f MB, from %s to %s",
                len(bundle.files),
                bundle.size / 1e6,
                bundle.folder,
                node.name,
            )
            ask(node, "begin_copy", bundle, user, slow=True)
            for file in bundle.files:
                for offset, data in _chunks(bundle, file):
                    if self._cluster.stop.is_set():
                        raise StoppedError
                    ask(node, "write_copy", bundle.key, f"{bundle.name}/{file.name}", offset, data, slow=True)
        if not (folder := ask(node, "commit_copy", bundle, user, slow=True)):
            raise NodeError(f"The copy of {bundle.folder} has vanished from {node.name}. Check BENCHLOOM_CACHE there.")
        return str(folder)


def _chunks(bundle: Bundle, file: File) -> Iterator[tuple[int, bytes]]:
    path = Path(bundle.folder, file.name)
    try:
        if identity(path).size != file.identity.size:
            raise InputError(changed(bundle, file))
        with path.open("rb") as source:
            for offset in range(0, file.identity.size or 1, CHUNK_BYTES):
                yield offset, source.read(CHUNK_BYTES)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _hub_settings(config: Step) -> dict[str, str]:
    starts = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "SSL_")
    return {name: value for name, value in config.env.items() if name.startswith(starts) or "proxy" in name.lower()}


def _cache_of(config: Step, node: Node) -> str:
    return json.dumps([node.id, _hub_settings(config), config.runtime_env], sort_keys=True)


def _hub_name(wanted: HubModel | Hub) -> str:
    return wanted.hub if isinstance(wanted, Hub) else wanted.name


def _name(wanted: HubModel | Hub, config: Step) -> str:
    """The key under which a hub input's version is kept.

    A data set's key includes the `runtime_env`, because its files depend on the library that wrote them.
    """
    return json.dumps([wanted.model_dump(), config.runtime_env]) if isinstance(wanted, Hub) else wanted.name
