"""What a benchmark is handed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from benchloom.tasks.rows import Iteration
from benchloom.tasks.step import Step, TimedStep

if TYPE_CHECKING:
    import torch

    from benchloom.tasks.clock import Clock


@dataclass(frozen=True)
class Trial:
    """One rank's view of a trial. `rank` and `repeat` count from 0."""

    device: torch.device
    rank: int
    world_size: int
    repeat: int
    _config: Step
    _clock: Clock
    _output: Path

    def measure(self, function: Callable[[], object], **work: Any) -> Iterator[Iteration]:
        """Time `function` for the step's `warmup` and `iterations`, with the device synchronised around each call.

        `work` is what one call does, in the keywords of `Iteration`: `series`, `samples`, `tokens`, `flops` and so on.
        """
        assert isinstance(self._config, TimedStep)
        warmup, now = self._config.warmup, self._clock.now
        if "warmup" in work:
            raise TypeError("measure takes no warmup. Set the step's warmup key.")
        template = Iteration(0, **work)
        for index in range(warmup + self._config.iterations):
            start = now()
            result = function()
            seconds = now() - start
            if isinstance(result, GeneratorType | CoroutineType | AsyncGeneratorType):
                raise TypeError(f"measure would time only the making of a {type(result).__name__}. Run it to its end.")
            del result  # Or it would hold its memory during the next call.
            yield replace(template, seconds=seconds, warmup=index < warmup)
