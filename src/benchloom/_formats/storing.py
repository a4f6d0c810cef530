"""Stores another tool's run once, and either whole or not at all."""

import hashlib
import json
import math
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._analysis.summary import write_summaries
from benchloom._campaign.cases import case_id
from benchloom._core.errors import InputError, StorageError
from benchloom._core.records import Outcome, Reporter
from benchloom._formats.foreign import ForeignRun, ForeignTrial
from benchloom._store import checksums, run_paths
from benchloom._store.columns import FORMAT_VERSION
from benchloom._store.trial import TrialWriter
from benchloom._store.writer import RunWriter


def store(run: ForeignRun, results: Path, tags: Mapping[str, str]) -> Literal["new", "known", "repaired"]:
    """Store the run, unless the results have it whole. A damaged copy is written again, with its first tags."""
    place = run_paths.run_folder(results, run.id)
    if (is_known := place.exists()) and _is_whole(place):
        return "known"
    first_tags = _stored_tags(place) if is_known else None
    try:
        # The draft is outside `runs`, where a reader would find it before it is whole.
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".importing-", dir=results) as scratch:
            _write(run, tags if first_tags is None else first_tags, draft := Path(scratch, place.name))
            if is_known:
                _replace_files(draft, place)
            else:
                draft.rename(place)
    except (OSError, StorageError) as error:
        if not is_known and place.exists():  # Another import of the same file came first.
            return "known"
        raise InputError(
            f"Cannot write results to {results}: {getattr(error.__context__ or error, 'strerror', error)}."
        ) from None
    return "repaired" if is_known else "new"


def _is_whole(place: Path) -> bool:
    try:
        known = checksums.read_checksums(str(place)).files
    except (OSError, ValueError):
        return False
    stamps = {f"{place}/{table}/{name}": stamp for table, files in known.items() for name, stamp in files.items()}
    return bool(stamps) and all(checksums.unchanged(path, stamp, thorough=True) for path, stamp in stamps.items())


def _stored_tags(place: Path) -> dict[str, str] | None:
    """Return the tags of a damaged run, if its own row can still be read."""
    try:
        [row] = pq.ParquetFile(place / run_paths.ROW).read().to_pylist()
        tags, version = dict(json.loads(row["tags"])), int(row["format_version"])
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    if version > FORMAT_VERSION:
        raise InputError(f"Run {place.name} is stored in format {version}, by a newer Benchloom. Upgrade to read it.")
    return tags


def _replace_files(draft: Path, place: Path) -> None:
    """Move the files one by one, so that the folder's others stay. The checksums vouch for the rest, so go last."""
    files = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
    for name in sorted(files, key=lambda name: name == Path(run_paths.CHECKSUMS)):
        (place / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(place / name)


def _write(run: ForeignRun, tags: Mapping[str, str], folder: Path) -> None:
    version = {"git_commit": run.git_commit, "git_dirty": run.git_dirty, "git_branch": run.git_branch}
    facts = {"campaign": run.campaign, "started_at": run.started_at, **version}
    writer = RunWriter(folder, {"imported_from": str(run.source.absolute()), **tags}, **facts)
    baselines: dict[str, str] = {}
    with writer.in_one_file("imported"):
        writer.add_nodes(run.nodes)
        for number, trial in enumerate(run.trials):
            case = case_id(trial.step, trial.params)
            rows = TrialWriter(
                writer,
                trial_id=hashlib.sha256(f"{writer.id}/{number}".encode()).hexdigest()[:16],
                case_id=case,
                # A step of a fleet has a case for each model, and those are no rivals.
                baseline_case_id=case if run.placed or not run.has_rivals else baselines.setdefault(trial.step, case),
                step=trial.step,
                kind=run.tool,
                repeat=trial.repeat,
                params=trial.params,
                config=trial.params,
                placed_node=trial.node if run.placed else None,
                placed_device=trial.device if run.placed else None,
                details={"reported": trial.reported} | ({"units": trial.units} if trial.units else {}),
                versions=run.versions,
                started_at=run.started_at,
                ended_at=run.ended_at,
            )
            _add_ranks(rows, trial, run.device_name)
            rows.finish(Outcome(trial.status, trial.error))
    passed = all(trial.status in ("ok", "unsupported") for trial in run.trials)
    writer.set_status("ok" if passed else "failed", run.ended_at)
    write_summaries(folder)


def _add_ranks(rows: TrialWriter, trial: ForeignTrial, device_name: str | None) -> None:
    for rank, times in enumerate(trial.seconds or [[]]):
        report = partial(rows.add, rank=rank, node=trial.node)
        report("ranks", {"device": trial.device, "device_name": device_name})
        for series, samples in ({"": times} | trial.samples).items():
            for iteration, seconds in enumerate(samples):  # An `Iteration` would refuse a time that is not finite.
                finite = seconds if math.isfinite(seconds) else None
                report("iterations", {"series": series, "iteration": iteration, "warmup": False, "seconds": finite})
                rows.flags.update(["non-finite"] if finite is None else [])
        for metric in trial.metrics if rank == 0 else ():  # A file may have one figure under two names.
            Reporter(report).add([metric])
        Reporter(report).add(trial.rows)
        Reporter(report).add(trial.profiles[rank] if trial.profiles else ())
