"""What a benchmark yields."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

_AMOUNTS = ("flops", "epoch", "data_seconds", "busy_seconds")
_COUNTS = ("samples", "tokens", "padded_tokens", "target_tokens", "bytes")
_CHOICES = {
    "better": ("higher", "lower", None),
    "reduce_op": ("avg", "max", "min", "sum", "last", None),
    "role": ("speed", "score", "by-product", None),
}


@dataclass
class Iteration:
    """One timed unit, with the work that this rank did in it. Leave out what is unknown."""

    seconds: float
    _: KW_ONLY
    series: str = ""
    warmup: bool = False
    samples: int | None = None
    tokens: int | None = None
    padded_tokens: int | None = None
    target_tokens: int | None = None
    flops: float | None = None
    bytes: int | None = None
    loss: float | None = None
    epoch: float | None = None
    data_seconds: float | None = None  # The part of `seconds` spent waiting for data.
    busy_seconds: float | None = None  # The part of `seconds` not spent waiting for other ranks.

    def __post_init__(self) -> None:
        # Plain numbers from here on: NumPy's and torch's scalars are welcome, but are not stored.
        self.seconds = _amount("seconds", self.seconds)
        self.series, self.warmup = str(self.series), bool(self.warmup)
        self.loss = None if self.loss is None else _number("loss", self.loss)
        values = vars(self)  # This runs between timed spans, so a value that is right already costs no call.
        for name in _AMOUNTS:
            if (value := values[name]) is not None and not (type(value) is float and 0 <= value < math.inf):
                values[name] = _amount(name, value)
        for name in _COUNTS:
            if (value := values[name]) is not None and not (type(value) is int and 0 <= value < 2**63):
                values[name] = _count(name, value)


@dataclass
class Metric:
    """One figure of this rank. `reduce_op` combines the ranks' figures; without it, `summary` averages them."""

    name: str
    value: float
    _: KW_ONLY
    unit: str | None = None
    better: Literal["higher", "lower"] | None = None
    series: str = ""
    reduce_op: Literal["avg", "max", "min", "sum", "last"] | None = None
    role: Literal["speed", "score", "by-product"] | None = None
    label: str | None = None  # Its name in a report.

    def __post_init__(self) -> None:
        self.name, self.series = str(self.name), str(self.series)
        self.value = _number(self.name, self.value)
        self.unit, self.label = (None if text is None else str(text) for text in (self.unit, self.label))
        if self.role == "speed" and not self.better:
            raise ValueError(f"the speed '{self.name}' needs better, as higher or lower")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")


@dataclass
class Benchmark:
    """How one benchmark of an existing suite went. `version` changes with the benchmark's own code."""

    series: str
    status: Literal["ok", "failed", "skipped", "removed"]
    error: str | None = None
    version: str | None = None


@dataclass
class Output:
    """One generated text."""

    sample: int
    source: str
    text: str
    reference: str | None


@dataclass
class Request:
    """One request to a server. Its times are seconds on one clock, which all ranks of the trial start together."""

    stage: int  # 0 is warm-up. A search has a stage for each rate that it tries.
    rate: float | None  # That of its stage, in an open loop.
    due_seconds: float
    sent_seconds: float | None = None
    chunk_seconds: list[float] = field(default_factory=list)  # Of each chunk that held a token.
    answer_seconds: float | None = None  # Of the first chunk that was no reasoning.
    ended_seconds: float = 0  # When the server said that it had finished, or when the request failed.
    input_tokens: int | None = None
    output_tokens: int | None = None
    first_tokens: int | None = None  # Those of `output_tokens` that had been made when the first chunk came.
    cached_tokens: int | None = None
    server_prefill_seconds: float | None = None
    server_decode_seconds: float | None = None
    finish_reason: str | None = None
    status: str = "ok"
    http_status: int | None = None
    error: str | None = None
    mismatches: list[str] = field(default_factory=list)  # How a whole reply differed from the one that was asked for.
    concurrency: int | None = None  # That of its stage, in a closed loop.
    speed: float | None = None  # That of its stage, in a replay.
    session: int | None = None  # Its conversation, within its stage.
    turn: int | None = None  # From 1.
    asked_input_tokens: int | None = None  # In a replay.
    asked_output_tokens: int | None = None
    ideal_cached_tokens: int | None = None  # What a prefix cache with no limit would have held.


@dataclass
class ServerMetric:
    """One reading of a server's gauge or counter, on the clock of the trial's requests."""

    stage: int
    seconds: float
    metric: str
    name: str  # The server's own.
    value: float


Category = Literal["function", "operator", "kernel", "copy", "module", "range"]


@dataclass
class CallPath:
    """One place in a profile's tree of calls, with what one iteration spends there and in nothing that it calls."""

    category: Category
    name: str
    _: KW_ONLY
    stack: list[str] = field(default_factory=list)  # Its callers' names, outermost first.
    stack_files: list[str | None] = field(default_factory=list)
    file: str | None = None
    line: int | None = None
    in_project: bool = False
    calls: float | None = None
    host_seconds: float = 0
    slowed_seconds: float = 0  # The part of those in which the sampler slowed the code.
    device_seconds: float = 0
    series: str = ""
    iterations: int = 1  # Of the whole profiled pass, as is the next.
    iteration_seconds: float | None = None


@dataclass
class Rerun:
    """How to take further iterations for a profile, where starting the benchmark over would be wasteful or wrong."""

    run: Callable[[Any], Iterable["Row"]]  # It is given a `Trial`.
    _: KW_ONLY
    is_warm: bool = False  # It goes on with what the timed iterations used.
    group: int = 1  # It takes a whole multiple of so many iterations.


@dataclass
class Flag:
    """Something that a reader of the trial's figures should know, such as that samples were dropped."""

    name: str


@dataclass
class Details:
    """Facts that the trial found out as it ran, such as a score's signature."""

    facts: dict[str, Any]


@dataclass
class Stage:
    """How far a long stage has come, for its progress bar. It is not stored."""

    name: str
    done: int
    total: int | None


@dataclass
class Note:
    """Text for whoever watches, about all ranks. A benchmark that writes notes gets no other live line."""

    text: str


_Stored = Iteration | Metric | Benchmark | Output | Request | ServerMetric | CallPath
Row = _Stored | Rerun | Flag | Details | Stage | Note


def _number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def _amount(name: str, value: Any) -> float:
    if not 0 <= (number := _number(name, value)) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return number


def _count(name: str, value: Any) -> int:
    if not (number := _amount(name, value)).is_integer() or number >= 2**63:
        raise ValueError(f"{name} must be a whole number below 2**63, not {value!r}")
    return int(value)
