"""The keys of `command`."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, model_validator

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import TIMES
from benchloom._core.step import Count, Natural, Seconds, TimedStep
from benchloom.tasks.kinds.command.figures import Figure
from benchloom.tasks.processes.placeholders import names_in
from benchloom.tasks.processes.step import Arguments, ProgramStep, on_the_node
from benchloom.tasks.programs.parsers import find_parser, metrics_of

_OF_TRIAL = (
    *("gpus", "devices", "threads", "seed", "repeat", "trial"),
    *("node", "nodes", "address", "addresses", "hosts", "processes", "server", "port"),
)


class Command(ProgramStep, TimedStep):
    neutral_keys = ("optional", "requires", "server_wait")
    plain_in_rank = True
    program_advice = "Install it, or set optional: true."

    run: Annotated[Arguments, Field(min_length=1)]
    server: Arguments = Field(default_factory=list)
    server_wait: Seconds = 30
    parser: str | None = None
    metrics: dict[str, Figure] = Field(default_factory=dict)
    result_file: str | None = None  # Read in place of the standard output.
    requires: list[str] = Field(default_factory=list)  # Programs that `run` starts in its turn.
    optional: bool = False
    warmup: Natural = 0
    iterations: Count = 1

    _parser: str | None = None

    @property
    def parser_function(self) -> str | None:
        return self._parser

    @property
    def measures_hardware(self) -> bool:  # type: ignore[override]
        """The programs that Benchloom itself can parse all test hardware."""
        return (self._parser or "").startswith("benchloom.")

    @property
    def is_timed(self) -> bool:
        return not (self.parser or self.metrics)

    @property
    def has_open_length(self) -> bool:
        return self.is_timed and not self.server and super().has_open_length

    @property
    def lockstep_obstacle(self) -> str | None:
        if not self.is_timed:
            return "its program times itself"
        return "its server goes on working between iterations" if self.server else super().lockstep_obstacle

    @property
    def commands(self) -> list[list[str]]:
        return [words for words in (self.run, self.server) if words]

    @property
    def placeholders(self) -> Collection[str]:
        return _OF_TRIAL

    @property
    def programs(self) -> list[str]:
        return on_the_node(super().programs + self.requires)

    @property
    def required_programs(self) -> list[str]:
        return [] if self.optional else self.programs

    def metric_names(self) -> Collection[str] | None:
        parsed = metrics_of(self._parser) if self._parser else ()
        return TIMES if self.is_timed else None if parsed is None else [*parsed, *self.metrics]

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        self._parser = find_parser(self.parser) if self.parser else None
        self._check_starting()
        self._check_reading()
        return self

    def _check_starting(self) -> None:
        if not self.server and (lonely := names_in(self.run) & {"server", "port"}):
            raise ValueError(f"{{{min(lonely)}}} needs a server. Add the key server")
        if self.ranks not in (None, 1, self.gpus):
            raise ValueError("a program is started once, and starts its own processes. Remove ranks")

    def _check_reading(self) -> None:
        if not self.is_timed and (self.warmup or self.iterations > 1 or self.duration):
            raise ValueError("a program whose output is read runs once a trial. Use repeats to run it again")
        if self.is_timed and self.result_file:
            raise ValueError("result_file needs parser or metrics, to read it with")


KIND = Kind(Command, "benchloom.tasks.kinds.command.run:command", needs_torch=False)
