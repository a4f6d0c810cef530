"""When a rank's iterations run, and for how long."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

Pause = Callable[[], AbstractContextManager[object]]


@contextmanager
def paused(pauses: Iterable[Pause]) -> Iterator[None]:
    with ExitStack() as stack:
        for pause in pauses:
            stack.enter_context(pause())
        yield


class Turns:
    """Where a rank may give way to others. This one runs alone, and never does. In lockstep, a `Member` does."""

    size = 1  # The trials that take turns.

    def __init__(self) -> None:
        self.pauses: list[Pause] = []  # Each is entered while the others have their turns.
        self.unwatched: list[Pause] = []  # Each keeps telemetry from the rank's own work between its iterations.

    def set_up(self) -> None:
        """The benchmark's own code is about to run."""

    def importing(self) -> AbstractContextManager[None]:
        """Around a slow import, in which nothing is timed."""
        return nullcontext()

    def before_warmup(self) -> None:
        """An iteration that is not measured is about to run."""

    def begin_series(self) -> None:
        """A series is about to be measured."""

    def before_iteration(self, progress: float) -> None:
        """`progress` is the share of the series that is done."""

    def end_series(self) -> None:
        """A series has had its last iteration."""

    def hand_over(self, progress: float, child: int | None = None) -> None:
        """Give way now, for a rank that keeps its own count of series. It may have forked a `child` to measure."""

    def is_at_rest(self) -> bool:
        """Whether this process may give way: none of its threads or children is still at work."""
        return True

    def insist(self) -> None:
        """Look for no further reason to run alone. What is timed has been checked."""

    def leave(self) -> None:
        """The benchmark has ended well."""

    def own_clock(self, now: Callable[[], float]) -> Callable[[], float]:
        """The same clock, but it stands still while the others have their turns."""
        return now


@dataclass
class Length:
    """How far a series goes on past the step's `iterations`, where the user has set no length."""

    least_seconds: float = 0
    announce: Callable[[bool], None] = lambda _: None  # Told when further calls begin and end. One may never return.
    is_exceeded: bool = False  # Some series has had more calls than `warmup` and `iterations` give.
    iterations: list[int] = field(default_factory=list)  # Of each schedule that may go on, so far.
    calls: dict[str, int] = field(default_factory=dict)  # Of each row, by series, where calls are timed in blocks.
    _goes_on: bool = False

    def exceed(self) -> None:
        if not self._goes_on:
            self.is_exceeded = self._goes_on = True
            self.announce(True)

    def end_series(self) -> None:
        if self._goes_on:
            self._goes_on = False
            self.announce(False)
