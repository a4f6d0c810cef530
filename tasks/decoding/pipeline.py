"""One pass over a corpus: a thread tokenizes ahead, the engine generates, and the detokenizers finish behind."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from benchloom._core.rows import Iteration
from benchloom.tasks.decoding.detokenizers import Hypothesis, Ids, Inline, Pool
from benchloom.tasks.decoding.engine import Engine, Generated, SourceBatch

_BATCHES_AHEAD = 2


def deal(sources: list[str], size: int, *, sort: bool, rank: int = 0, ranks: int = 1) -> list[list[int]]:
    """This rank's batches of sample numbers. All ranks get equally many, so a rank's last may be empty.

    Sorting counts characters, which takes no tokenizing. The longest go first, so that a lack of memory shows at once.
    """
    order = list(range(len(sources)))
    if sort:
        order.sort(key=lambda sample: -len(sources[sample]))
    return [order[first + rank : first + size * ranks : ranks] for first in range(0, len(order), size * ranks)]


@dataclass
class DecodingResult:
    texts: list[Hypothesis] = field(default_factory=list)
    tokens: int = 0
    unfinished: int = 0
    flags: set[str] = field(default_factory=set)
    seconds: float = 0
    waiting_seconds: float = 0  # All that was not generating.


@dataclass(frozen=True)
class Pipeline:
    encode: Callable[[list[int]], SourceBatch]
    engine: Engine
    pool: Inline | Pool
    references: list[str] | None
    now: Callable[[], float]

    def run(self, batches: list[list[int]], *, warmup: bool = False) -> Generator[Iteration, None, DecodingResult]:
        """Yield a row per batch.

        Each row's time starts where the last one's ended, because the other stages never pause.
        """
        totals, now = DecodingResult(), self.now
        start = now()
        for number, (samples, batch) in enumerate(zip(batches, self._encoded(batches), strict=True), 1):
            ready = now()
            generated = self.engine.generate(batch) if batch else Generated([], 0, 0)
            generating = now() - ready
            self.pool.submit(list(map(self._to_finish, samples, generated.sequences)))
            if number == len(batches):
                totals.texts = self.pool.drain()
            end = now()
            tokens = sum(map(len, generated.sequences))
            totals.tokens += tokens
            totals.unfinished += generated.unfinished
            if generated.flag:
                totals.flags.add(generated.flag)
            totals.seconds += end - start
            totals.waiting_seconds += end - start - generating
            yield Iteration(
                end - start,
                warmup=warmup,
                samples=len(samples),
                tokens=tokens,
                padded_tokens=generated.slots,
                data_seconds=ready - start,
            )
            start = end
        return totals

    def _encoded(self, batches: list[list[int]]) -> Iterator[SourceBatch | None]:
        with ThreadPoolExecutor(1) as thread:
            ahead: deque[Future[SourceBatch | None]] = deque()
            for samples in batches:
                ahead.append(thread.submit(lambda each: self.encode(each) if each else None, samples))
                if len(ahead) > _BATCHES_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _to_finish(self, sample: int, ids: list[int]) -> Ids:
        return Ids(sample, ids, self.references[sample] if self.references else None)
