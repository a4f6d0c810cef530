"""What the timed pass has shown of a benchmark, which decides how long and how densely it is profiled."""

from collections import Counter, defaultdict

from benchloom._core.rows import Iteration

MOST_STEPS = 3000

_SECONDS, _LEAST_SHARE = 1.0, 0.2
_SAMPLES, _LEAST_PERIOD = 4000, 10_000
_SHORT_SECONDS, _BLOCK_SECONDS, _LARGEST_BLOCK = 100e-6, 500e-6, 1000


class Measured:
    def __init__(self) -> None:
        self.iterations: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)

    def add(self, row: Iteration) -> None:
        if not row.warmup:
            self.iterations[row.series] += 1
            self._seconds[row.series] += row.seconds

    @property
    def share(self) -> float:
        """How much of the pass each series gets."""
        return max(1 / max(len(self.iterations), 1), _LEAST_SHARE)

    @property
    def seconds(self) -> float:
        """How long to sample each series."""
        return _SECONDS * self.share

    def block(self, series: str) -> int:
        """How many calls to watch as one, so that the profiler's own work around them does not drown them."""
        mean = self._seconds[series] / max(self.iterations[series], 1)
        return min(int(_BLOCK_SECONDS / mean), _LARGEST_BLOCK) if 0 < mean < _SHORT_SECONDS else 1

    def period(self, least_steps: int, block: int = 1) -> int:
        """The nanoseconds between samples."""
        mean = sum(self._seconds.values()) / max(self.iterations.total(), 1)
        seconds = max(mean * least_steps, min(self.seconds, mean * block * MOST_STEPS))
        return max(_LEAST_PERIOD, int(seconds * 1e9 / _SAMPLES))
