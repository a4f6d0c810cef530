"""The campaign file's own keys, and the wording of what is wrong with any key."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from benchloom._campaign.source import KeyPath, Source
from benchloom._core.errors import InputError, suggestion
from benchloom._core.paths import Paths, Revised
from benchloom._core.step import Count, Environment, Retries, Seconds, Seed, Strict
from benchloom._core.unions import must_be

Model = TypeVar("Model", bound=BaseModel)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _words(value: object) -> object:
    words = shlex.split(value) if isinstance(value, str) else value
    if isinstance(value, str) and isinstance(words, list) and (operators := {"&&", "||", "|", ">", ";"} & set(words)):
        raise ValueError(
            f"no shell reads this command, so {min(operators)} would be an argument. Write [sh, -c, '...']"
        )
    return words


Command = Annotated[list[str], BeforeValidator(_words, json_schema_input_type=list[str] | str)]
Repeats = Annotated[Count | Literal["auto"], must_be("a whole number from 1, or auto")]
MaxRepeats = Annotated[int, Field(ge=2)]


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z]+(_[a-z]{1,16})+", name):
        raise ValueError("give the name of a variable, such as HF_TOKEN, and not its value")
    return name


Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
Variables = list[Annotated[str, AfterValidator(_variable)]]


class StepEntry(Strict):
    """The keys that shape a step's cases and edges. All its other keys are its kind's settings."""

    model_config = ConfigDict(extra="allow")

    kind: str
    matrix: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = Field(default_factory=dict)
    exclude: list[Annotated[dict[str, JsonValue], Field(min_length=1)]] = Field(default_factory=list)
    baseline: dict[str, JsonValue] = Field(default_factory=dict)
    needs: Names = Field(default_factory=list)
    secrets: Variables = Field(default_factory=list)
    repeats: Repeats | None = None
    max_repeats: MaxRepeats | None = None
    without_gpus: dict[str, JsonValue] = Field(default_factory=dict)


class Campaign(Strict):
    name: Annotated[str, Field(min_length=1)]
    repeats: Repeats = 1
    max_repeats: MaxRepeats = 60
    build: Command = Field(default_factory=list)
    seed: Seed = 0
    retries: Retries = 0
    explain: Annotated[bool | Seconds, must_be("true, false or a time like 5m")] = True
    wait_for_nodes: Seconds | None = None
    env: Environment = Field(default_factory=dict)
    secrets: Variables = Field(default_factory=list)
    tags: dict[str, str] = Field(default_factory=dict)
    steps: Annotated[dict[str, StepEntry], Field(min_length=1)]


def validated(
    model: type[Model],
    data: dict[str, Any],
    source: Source,
    *,
    locate: Callable[[KeyPath], KeyPath] = lambda key: key,
    other_keys: Iterable[str] = (),
    export: Revised | None = None,
) -> Model:
    """Check `data`, and raise one error that lists all its faults. `locate` finds a key of `data` in the file."""
    context = Paths(source.folder, source.typed, export)
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        known = [*model.model_fields, *other_keys]
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines = (str(source.error(locate(fault["loc"]), _message(fault, known))) for fault in faults)
        raise InputError("\n".join(lines)) from None


def _message(fault: ErrorDetails, known_keys: list[str]) -> str:
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key. {suggestion(str(fault['loc'][-1]), known_keys)}"
        case "missing":
            return "this key is required. Add it."
        case "value_error":
            message = str(fault["ctx"]["error"])
            return message if message.endswith((".", "?")) else f"{message}."
        case "too_short" | "string_too_short":
            return "this is empty. Give it at least one value."
        case "model_type" | "dict_type":
            return f"must be a mapping of keys to values, not {fault['input']!r}."
        case _:
            return f"{fault['msg'].replace('Input should', 'must')}, not {fault['input']!r}."
