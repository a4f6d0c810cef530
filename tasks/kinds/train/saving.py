"""`save`: what a checkpoint costs. It is measured after every other figure, and its files are then removed."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_saver import async_save, save

from benchloom._core.errors import InputError
from benchloom._core.meeting import from_all_ranks, has_process_group
from benchloom._core.paths import disk_of
from benchloom._core.rows import Details, Metric, Note, Row
from benchloom._core.trial import Trial
from benchloom._core.units import quantity
from benchloom.tasks.hardware.free_memory import free_bytes
from benchloom.tasks.kinds.train.checkpoint import checkpoint_of, temporary_folder
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.feed import Feed
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.pauses import Pauses

_TO_SPARE = 1.2
_FEWEST_USUAL_STEPS, _MOST_USUAL_STEPS = 3, 20


class _Cost(NamedTuple):
    pause_seconds: float  # Training stands still.
    complete_seconds: float  # From the start of the pause until the files are on the disk.
    slowdown_seconds: float = 0  # What the steps in between take more than usual.


class _NotSavedError(Exception):
    """All ranks raise it together. It has the cause and the remedy."""


def check_save_folder(config: Train) -> None:
    """A missing folder is not made, as it may be a disk that this node has not mounted."""
    folder = config.save_folder
    if folder and not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"save_folder: this node has no folder {folder} that it can write to. Make it on every node.")


def measure_saving(pauses: Pauses, config: Train, learner: Learner, feed: Feed) -> Iterator[Row]:
    """Save once. If that cannot be done, the trial's details say why, and its other figures stand."""
    trial = pauses.trial
    try:
        with trial._after_the_others(), pauses.untimed():
            cost, size = _save(trial, config, learner, feed)
    except _NotSavedError as error:
        yield Details({"not_saved": str(error)})
        yield Note(f"No checkpoint was saved. {error}")
        return
    costs, sizes = zip(*from_all_ranks((cost, size)), strict=True)
    if trial.rank == 0:
        cost = _Cost(*map(max, zip(*costs, strict=True)))
        yield Note(f"A checkpoint of {quantity(sum(sizes), 'B')} paused training for {quantity(cost[0], 's')}")
        yield Metric("save_bytes", sum(sizes), unit="B")
        yield from (Metric(f"save_{name}", value, unit="s", better="lower") for name, value in cost._asdict().items())
        yield Metric("epoch_saves", -(-feed.epoch_steps // config.save_steps))


def _save(trial: Trial, config: Train, learner: Learner, feed: Feed) -> tuple[_Cost, int]:
    """Return what a save costs this rank, and the bytes that this rank wrote."""
    parent = Path(config.save_folder or trial.output.parent)
    place = config.save_folder or disk_of(parent)
    state = checkpoint_of(learner, config)
    obstacles = from_all_ranks(_lack_of_room(sum(each.nbytes for each in state.values()), parent, place, config))
    if obstacle := next(filter(None, obstacles), None):
        raise _NotSavedError(obstacle)
    with temporary_folder(parent) as folder, _own_group() as group, _naming(place):
        target = {"storage_writer": FileSystemWriter(folder, sync_files=True), "process_group": group}
        if config.save == "async":
            cost = _in_background(trial, state, target, _timed_step(trial, learner, feed))
        else:
            cost = _blocking(trial, state, target)
        return cost, sum(file.stat().st_size for file in folder.iterdir())


def _lack_of_room(size: int, parent: Path, place: str, config: Train) -> str | None:
    """Each node writes its share. A folder that the user names may be one disk for all nodes."""
    share = _TO_SPARE * size / config.nodes
    wanted, free = _TO_SPARE * size if config.save_folder else share, shutil.disk_usage(parent).free
    if free < wanted:
        lack = f"It needs {quantity(wanted, 'B')} in {place}, which has {quantity(free, 'B')} free"
        return f"{lack}. Free some space, or set save_folder to a larger disk."
    # torch copies what a rank saves into the host's memory. With ddp, an asynchronous save copies all on each rank.
    if config.save == "async" and config.strategy == "ddp":
        share = _TO_SPARE * size * (config.ranks or 1)
    if (config.save == "async" or config.gpus) and (free := free_bytes()) < share:
        return f"It needs {quantity(share, 'B')} of a node's memory, and {quantity(free, 'B')} is free."
    return None


@contextmanager
def _own_group() -> Iterator[Any]:
    """In the steps' own group, the messages of a save in the background would mix with the gradients."""
    group = dist.new_group(backend="gloo") if has_process_group() else None
    try:
        yield group
    finally:
        if group:
            dist.destroy_process_group(group)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """torch hands each rank the failures of all ranks."""
    try:
        yield
    except CheckpointException as error:
        cause: BaseException = next(iter(error.failures.values()))[0]
        while cause.__context__:  # After a failed write, torch's own file format fails to close.
            cause = cause.__context__
        words = getattr(cause, "strerror", None) or str(cause).partition("\n")[0] or type(cause).__name__
        raise _NotSavedError(f"Writing to {place} failed: {words}. Set save_folder to another disk.") from None


def _blocking(trial: Trial, state: dict[str, Tensor], target: dict[str, Any]) -> _Cost:
    trial.barrier()
    start = trial.now()
    save(state, **target)
    seconds = trial.now() - start
    return _Cost(seconds, seconds)


def _in_background(trial: Trial, state: dict[str, Tensor], target: dict[str, Any], step: Callable[[], float]) -> _Cost:
    """Train on until the files are complete, and then a little longer, to learn what a step usually takes."""
    step()
    trial.barrier()
    start, ends, meanwhile = time.perf_counter(), [], []
    writing: Any = async_save(state, **target)
    pause = time.perf_counter() - start
    writing.add_done_callback(lambda _: ends.append(time.perf_counter()))
    while not all(trial.gather(bool(ends))):
        meanwhile.append(step())
    writing.result()
    usual = mean(step() for _ in range(min(max(len(meanwhile), _FEWEST_USUAL_STEPS), _MOST_USUAL_STEPS)))
    return _Cost(pause, ends[0] - start, max(0, sum(meanwhile) - len(meanwhile) * usual))


def _timed_step(trial: Trial, learner: Learner, feed: Feed) -> Callable[[], float]:
    """A function that times a step. It always has the same batches, so that only the save can change its time."""
    with closing(feed.stream()) as stream:
        batches = next(stream).batches

    def step() -> float:
        start = trial.now()
        learner.step(batches)
        return trial.now() - start

    return step
