"""Turns token ids into scored texts beside the model: in a pool of Ray actors, or inline."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchloom.tasks.decoding.scores import SampleScores, Scorer
from benchloom.tasks.processes.ray_driver import options_for_this_node

_BATCHES_PER_ACTOR = 4
_ATTEMPTS = 3


class Ids(NamedTuple):
    sample: int
    ids: list[int]
    reference: str | None  # To score against.


class Hypothesis(NamedTuple):
    sample: int
    text: str
    scores: SampleScores | None


class Detokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._scorer = tokenizer, Scorer()

    def finish(self, batch: list[Ids]) -> list[Hypothesis]:
        texts = []
        for sample, ids, reference in batch:
            text = self._tokenizer.decode(ids, skip_special_tokens=True)
            texts.append(Hypothesis(sample, text, None if reference is None else self._scorer.score(text, reference)))
        return texts


class Inline:
    redone = 0

    def __init__(self, tokenizer: Any) -> None:
        self._detokenizer = Detokenizer(tokenizer)
        self._texts: list[Hypothesis] = []

    def submit(self, batch: list[Ids]) -> None:
        self._texts += self._detokenizer.finish(batch)

    def drain(self) -> list[Hypothesis]:
        """Every text since the last drain, in the order submitted."""
        texts, self._texts = self._texts, []
        return texts


@dataclass(frozen=True)
class _Job:
    batch: list[Ids]
    seat: int
    actor: Any
    result: Any


class Pool:
    """Detokenizes in Ray actors, which take the batches in turn. `submit` waits only when they are far behind."""

    def __init__(self, start_actor: Callable[[], Any], count: int) -> None:
        self.actors = [start_actor() for _ in range(count)]
        self.redone = 0  # Batches whose actor died.
        self._start_actor, self._seat = start_actor, 0
        self._pending: deque[_Job] = deque()
        self._texts: list[Hypothesis] = []

    def submit(self, batch: list[Ids]) -> None:
        self._collect(leave=_BATCHES_PER_ACTOR * len(self.actors) - 1)
        self._pending.append(self._send(batch, self._seat))
        self._seat = (self._seat + 1) % len(self.actors)

    def drain(self) -> list[Hypothesis]:
        self._collect(leave=0)
        texts, self._texts = self._texts, []
        return texts

    def _send(self, batch: list[Ids], seat: int) -> _Job:
        return _Job(batch, seat, self.actors[seat], self.actors[seat].finish.remote(batch))

    def _collect(self, leave: int) -> None:
        while len(self._pending) > leave:
            self._texts += self._await(self._pending.popleft())

    def _await(self, job: _Job, attempt: int = 1) -> Any:
        """Wait for a job, and run it again if its actor died.

        Ray could restart the actor by itself, but would not report it.
        """
        from ray.exceptions import OutOfMemoryError, RayActorError

        try:
            return job.result.future().result()
        except (RayActorError, OutOfMemoryError) as error:
            if attempt == _ATTEMPTS:
                raise RuntimeError(f"{attempt} detokenizers died on one batch. Try detokenizers: 0.") from error
        if self.actors[job.seat] is job.actor:
            self.actors[job.seat] = self._start_actor()
        self.redone += 1
        return self._await(self._send(job.batch, job.seat), attempt + 1)


@contextmanager
def detokenizers(tokenizer: Any, count: int) -> Iterator[Inline | Pool]:
    """Yield `count` actors, or with 0 an inline detokenizer.

    The actors start in the background, and the first `drain` waits for them and returns nothing.
    """
    if not count:
        yield Inline(tokenizer)
        return
    import ray

    actor: Any = ray.remote(Detokenizer)
    placed = actor.options(**options_for_this_node(), enable_task_events=False)
    pool = Pool(lambda: placed.remote(tokenizer), count)
    try:
        for _ in range(count):
            pool.submit([])
        yield pool
    finally:
        for handle in pool.actors:
            ray.kill(handle)
