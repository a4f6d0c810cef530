"""What a benchmark is handed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from benchloom._core.rows import Iteration

if TYPE_CHECKING:
    import socket

    import torch

    from benchloom._core.step import Step, TimedStep


class Site(NamedTuple):
    """Where a trial runs, for a kind whose ranks form no process group."""

    scratch: Path = Path()  # The trial's folder on this node.
    names: tuple[str, ...] = ("localhost",)  # The trial's nodes, in the order of their ranks.
    addresses: tuple[str, ...] = ("127.0.0.1",)
    listener: socket.socket | None = None  # Rank 0's socket, in a trial on several nodes.
    rendezvous: str | None = None  # That socket's HOST:PORT, for the other ranks.
    watched: frozenset[str] = frozenset()  # The files that a revision's guard watches. A copy would count as a use.


@dataclass(frozen=True)
class Trial:
    """One rank's view of a trial. `rank` and `repeat` count from 0."""

    _device: str | torch.device
    rank: int
    world_size: int
    repeat: int
    _config: Step
    now: Callable[[], float]  # Seconds from an arbitrary start, read once the device has finished its work.
    output: Path  # A folder that it may make, in the trial's scratch space on this node.
    _site: Site = field(default_factory=Site)

    @cached_property
    def device(self) -> torch.device:
        import torch

        return torch.device(self._device)

    def measure(self, function: Callable[[], object], **work: Any) -> Iterator[Iteration]:
        """Time `function` for the step's `warmup`, then its `iterations` or `duration`, on a synchronised device.

        `work` is what one call does, in the keywords of `Iteration`: `series`, `samples`, `tokens`, `flops` and so on.
        """
        now = self.now
        if "warmup" in work:
            raise TypeError("measure takes no warmup. Set the step's warmup key.")
        template = Iteration(0, **work)
        for warmup in self.schedule():
            start = now()
            result = function()
            seconds = now() - start
            if isinstance(result, GeneratorType | CoroutineType | AsyncGeneratorType):
                raise TypeError(f"measure would time only the making of a {type(result).__name__}. Run it to its end.")
            del result  # Or it would hold its memory during the next call.
            yield replace(template, seconds=seconds, warmup=warmup)

    def schedule(self, iterations: int | None = None) -> Iterator[bool]:
        """For each iteration to run, whether it is warm-up. `iterations` replaces the step's own number."""
        config = cast("TimedStep", self._config)
        if not all(hasattr(config, key) for key in ("warmup", "iterations", "duration")):
            raise TypeError(
                f"{type(config).__name__} has no warmup and iterations. Derive it from benchloom.TimedStep."
            )
        yield from repeat(True, config.warmup)
        if config.duration is None:
            yield from repeat(False, iterations or config.iterations)
            return
        deadline = self.now() + config.duration
        yield False
        while not self._on_any_rank(self.now() >= deadline):
            yield False

    def _on_any_rank(self, fact: bool) -> bool:
        """Whether `fact` is true on any rank.

        If each rank stopped by its own clock, the last one would wait for the others for ever.
        """
        torch = sys.modules.get("torch")
        if self.world_size == 1 or not (torch and torch.distributed.is_initialized()):
            return fact
        votes = torch.tensor(int(fact))
        torch.distributed.all_reduce(votes)
        return bool(votes)
