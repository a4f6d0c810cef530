"""The keys that every kind of step has, and the types of value that kinds share."""

import re
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from benchloom._core.expect import Expect
from benchloom._core.labels import Labels
from benchloom._core.runtime_env import RuntimeEnv
from benchloom._core.summary_table import SummaryTable
from benchloom._core.unions import must_be

_TIME = r"(\d+(?:\.\d+)?) ?(ms|s|m|h)?"
_SECONDS_PER = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(_TIME, value):
        return float(match[1]) * _SECONDS_PER[match[2] or "s"]
    raise ValueError(f"{value!r} is not a time. Give seconds, or write it like 90s, 10m or 2h")


def _environment(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set as an environment variable. Write NAME: value")
    return variables


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Retries = Annotated[int, Field(ge=0, le=100)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
_TimeForms = Annotated[float, Field(gt=0)] | Annotated[str, Field(pattern=f"^{_TIME}$")]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=_TimeForms)]
Environment = Annotated[dict[str, str], AfterValidator(_environment)]


class Strict(BaseModel):
    # A rank imports its kind's config and does not check it, so validators are built on first use.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Step(Strict):
    """The settings of one case. Each kind adds its own. The cluster decides those that are None."""

    neutral_keys: ClassVar[tuple[str, ...]] = ()  # They cannot change a figure, so resumes and comparisons ignore them.
    by_products: ClassVar[tuple[str, ...]] = ()  # Metrics or series that get no verdict in this kind.
    reports: ClassVar[tuple[str, ...] | None] = None  # All metrics that it can have in `summary`, if that is known.
    summary_table: ClassVar[SummaryTable | None] = None  # Without one, the figures that have a label are shown.
    axes_key: ClassVar[str | None] = None  # A mapping that takes each axis of the matrix which is no key of the step.
    runs_program: ClassVar[bool] = False  # Its first rank starts a program for the whole trial.
    program_advice: ClassVar[str] = "Install it, or add its folder to PATH."  # For a node that lacks one.
    multi_rank: ClassVar[bool] = True
    measures_hardware: ClassVar[bool] = False  # A slower machine is then its finding, and excuses nothing.
    has_output: ClassVar[bool] = False
    # What `benchloom trial` is limited to, having one rank and no Ray.
    without_ray: ClassVar[dict[str, Any]] = {"nodes": 1, "ranks": 1, "placement": "any"}
    plain_in_rank: ClassVar[bool] = False  # Its rank reads only keys and properties. See `for_rank`.

    _load_keys: ClassVar[tuple[str, ...]] = ()  # Cases that differ only in these are not compared. See `_loads.sql`.
    _traits: ClassVar[dict[str, Any]] = {}  # Further traits of built-in kinds. `_traits.sql` explains them.

    seed: Seed = 0
    env: Environment = Field(default_factory=dict)
    nodes: Count = 1
    gpus: Annotated[Natural | Literal["all"] | None, must_be("a whole number from 0, or all")] = None
    ranks: Count | None = None
    threads: Count | None = None
    timeout: Seconds | None = None
    placement: Literal["any", "each-node", "each-gpu", "each-pair", "screened-pairs"] = "any"
    group_by: Annotated[str, Field(min_length=1)] | None = None  # A label of the nodes, for screened-pairs.
    spread: bool = False
    parallel: bool = True
    labels: Labels = Field(default_factory=dict)
    runtime_env: RuntimeEnv = Field(default_factory=dict)
    retries: Retries = 0
    revision: Annotated[str, Field(min_length=1)] | None = None
    expect: Expect = Field(default_factory=dict)

    @classmethod
    def traits(cls) -> dict[str, Any]:
        """What readers of results must know of the kind. Each trial stores it, so they need not have the kind."""
        neutral = ["timeout", "retries", "expect", "spread", *cls.neutral_keys]
        table = {"summary_table": cls.summary_table.stored()} if cls.summary_table else {}
        traits = {"percentiles": True, "neutral_keys": neutral, "by_products": list(cls.by_products)}
        return traits | table | cls._traits

    @classmethod
    def takes_gpu(cls, settings: Mapping[str, Any]) -> bool:
        """Whether a kind that needs no torch still gets a GPU, if the cluster has one and `gpus` is not set."""
        return settings.get("placement") == "each-gpu"

    def for_rank(self) -> Self:
        """The config as a rank gets it. Plain values spare a rank the import of pydantic, which may be the project."""
        if not self.plain_in_rank:
            return self
        own = (cls for cls in type(self).__mro__ if issubclass(cls, Step))
        properties = (name for cls in own for name, member in vars(cls).items() if isinstance(member, property))
        names = {*type(self).model_fields, *self.__class_vars__, *properties} - {"expect"}
        return cast(Self, SimpleNamespace(**{name: getattr(self, name) for name in names}))

    def metric_names(self) -> Collection[str] | None:
        """What `expect` may name. None if only a trial can tell."""
        return self.reports

    @property
    def required_programs(self) -> list[str]:
        """The programs that a node must have to run this step."""
        return []

    @property
    def own_variables(self) -> set[str]:
        """The environment variables that the step sets itself. Benchloom neither replaces nor removes these."""
        of_runtime_env = self.runtime_env.get("env_vars")
        return {*self.env, *(of_runtime_env if isinstance(of_runtime_env, dict) else ())}

    @property
    def is_on_pairs(self) -> bool:
        return self.placement in ("each-pair", "screened-pairs")

    @property
    def is_profiled(self) -> bool:
        return False

    @property
    def memory_advice(self) -> str:
        """Advice on using less memory, for the error of a trial whose process died."""
        return ""

    @property
    def uses_other_gpus(self) -> bool:
        """Whether a trial with one GPU must see the node's others too."""
        return False

    @model_validator(mode="after")
    def _check_ranks(self) -> Self:
        if self.gpus and self.ranks and self.gpus != self.ranks:
            raise ValueError(f"gpus is {self.gpus} and ranks is {self.ranks}, but a GPU has one rank. Set only gpus")
        for key in ("nodes", "gpus", "ranks"):
            if not self.multi_rank and getattr(self, key) not in (None, 0, 1):
                raise ValueError(f"this kind runs in one process, so {key} cannot be above 1. Remove {key}")
        return self

    @model_validator(mode="after")
    def _check_placement(self) -> Self:
        allowed: dict[str, tuple[int | None, ...]] = {"nodes": (1, 2) if self.is_on_pairs else (1,)}
        if self.placement == "each-gpu":
            allowed |= {"gpus": (None, 1), "ranks": (None, 1)}
        for key, values in allowed.items() if self.placement != "any" else ():
            if getattr(self, key) not in values:
                raise ValueError(f"placement {self.placement} decides {key}. Remove {key}")
        if (self.has_output and self.placement != "any") or (self.is_on_pairs and not self.multi_rank):
            raise ValueError(f"this kind cannot run with placement {self.placement}. Remove placement")
        if not self.parallel and self.placement != "each-gpu":
            raise ValueError("parallel is for placement each-gpu. Remove parallel")
        if self.group_by and self.placement != "screened-pairs":
            raise ValueError("group_by is for placement screened-pairs. Remove group_by")
        if self.spread and self.placement != "any":
            raise ValueError(f"placement {self.placement} decides the nodes. Remove spread")
        return self


class ProfiledStep(Step):
    """A step whose iterations can be profiled."""

    profile: bool = False

    @classmethod
    def traits(cls) -> dict[str, Any]:
        traits = super().traits()
        is_own = cls.model_fields["profile"].annotation is not bool  # A plug-in may mean something else by the name.
        return traits if is_own else traits | {"neutral_keys": [*traits["neutral_keys"], "profile"]}

    @property
    def is_profiled(self) -> bool:
        return self.profile is True


class TimedStep(ProfiledStep):
    """A step that repeats one unit of work."""

    times_by_trial: ClassVar[bool] = False  # Its code reads no clock but the trial's, so its metrics hold in lockstep.

    warmup: Natural = 3
    iterations: Count = 10
    duration: Seconds | None = None  # Takes the place of `iterations`.
    lockstep: Annotated[Literal["auto"] | bool, must_be("auto, true or false")] = "auto"

    @classmethod
    def traits(cls) -> dict[str, Any]:
        traits = super().traits()
        return traits | {"neutral_keys": [*traits["neutral_keys"], "lockstep"]}

    @property
    def has_open_length(self) -> bool:
        """Whether a compared case may go on past `iterations`, which the user has not set."""
        is_unset = self.duration is None and "iterations" not in self.model_fields_set
        return is_unset and self.lockstep is not False and not self._has_several_ranks

    @property
    def lockstep_obstacle(self) -> str | None:
        """Why this case cannot take turns with others."""
        obstacles = {
            "lockstep is false": self.lockstep is False,
            "it has several ranks": self._has_several_ranks,
            "batch_size: auto fills the device": getattr(self, "batch_size", None) == "auto",
            "it runs on all of a node's GPUs at once": self.placement == "each-gpu" and self.parallel,
            "spread gives it a node of its own": self.spread,
            "it runs in a container or under Nsight": self.runtime_env.keys() & {"container", "image_uri", "nsight"},
        }
        return next((reason for reason, holds in obstacles.items() if holds), None)

    @property
    def _has_several_ranks(self) -> bool:
        return self.is_on_pairs or any(count not in (None, 0, 1) for count in (self.nodes, self.ranks, self.gpus))

    @model_validator(mode="after")
    def _check_lockstep(self) -> Self:
        if self.lockstep is True and self.lockstep_obstacle:
            raise ValueError(f"this case cannot run in lockstep, as {self.lockstep_obstacle}. Remove lockstep")
        return self
