"""Turns token ids into text beside the model: in a pool of Ray actors, or inline."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_BATCHES_PER_ACTOR = 4


class Detokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def decode(self, sequences: list[list[int]]) -> list[str]:
        return [self._tokenizer.decode(ids, skip_special_tokens=True) for ids in sequences]


class Inline:
    def __init__(self, tokenizer: Any) -> None:
        self._detokenizer = Detokenizer(tokenizer)
        self._texts: list[str] = []

    def submit(self, sequences: list[list[int]]) -> None:
        self._texts += self._detokenizer.decode(sequences)

    def drain(self) -> list[str]:
        """Every text since the last drain, in the order submitted."""
        texts, self._texts = self._texts, []
        return texts


class Pool:
    """The same through actors, taken in turn. `submit` waits only when they are far behind."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors = deque(actors)
        self._pending: deque[Any] = deque()
        self._texts: list[str] = []

    def submit(self, sequences: list[list[int]]) -> None:
        self._collect(leave=_BATCHES_PER_ACTOR * len(self._actors))
        self._pending.append(self._actors[0].decode.remote(sequences))
        self._actors.rotate()

    def drain(self) -> list[str]:
        self._collect(leave=0)
        texts, self._texts = self._texts, []
        return texts

    def _collect(self, leave: int) -> None:
        while len(self._pending) > leave:
            self._texts += self._pending.popleft().future().result()


@contextmanager
def detokenizers(tokenizer: Any, count: int) -> Iterator[Inline | Pool]:
    """Yield once every actor is up, so that none starts inside a timed span."""
    if not count:
        yield Inline(tokenizer)
        return
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # The trial holds all of this node's CPUs, so an actor that asked for one would never start.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(Detokenizer)
    placed = actor.options(num_cpus=0, scheduling_strategy=here, enable_task_events=False)
    actors = [placed.remote(tokenizer) for _ in range(count)]
    try:
        ray.get([handle.decode.remote([[0]]) for handle in actors])
        yield Pool(actors)
    finally:
        for handle in actors:
            ray.kill(handle)
