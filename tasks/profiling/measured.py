"""What the timed pass has shown of a benchmark, which decides how long and how densely it is profiled."""

from collections import Counter

from benchloom._core.rows import Iteration

MOST_STEPS = 3000

_SECONDS, _LEAST_SHARE = 1.0, 0.2
_SAMPLES, _LEAST_PERIOD = 4000, 10_000


class Measured:
    def __init__(self) -> None:
        self.iterations: Counter[str] = Counter()
        self._seconds = 0.0

    def add(self, row: Iteration) -> None:
        if not row.warmup:
            self.iterations[row.series] += 1
            self._seconds += row.seconds

    @property
    def share(self) -> float:
        """How much of the pass each series gets."""
        return max(1 / max(len(self.iterations), 1), _LEAST_SHARE)

    @property
    def seconds(self) -> float:
        """How long to sample each series."""
        return _SECONDS * self.share

    def period(self, least_steps: int) -> int:
        """The nanoseconds between samples."""
        mean = self._seconds / max(self.iterations.total(), 1)
        seconds = max(mean * least_steps, min(self.seconds, mean * MOST_STEPS))
        return max(_LEAST_PERIOD, int(seconds * 1e9 / _SAMPLES))
