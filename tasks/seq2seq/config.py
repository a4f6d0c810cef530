from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, JsonValue, ValidationInfo

from benchloom.tasks.docstrings import DOCSTRINGS
from benchloom.tasks.step import Count, Natural, Pretrained, Step, paths


def _pair(value: str, info: ValidationInfo) -> str:
    """The path that the two files share, without their endings."""
    if value == DOCSTRINGS:
        return value
    return str(paths(info).file(value, f"{value.removesuffix('.source')}.source")).removesuffix(".source")


def _one_output(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if options.get("num_return_sequences", 1) != 1:
        raise ValueError("each input has exactly one output. Remove num_return_sequences")
    if "num_beams" in options:
        raise ValueError("num_beams is a key of the step itself. Move it there")
    return options


class Seq2seq(Step):
    multi_rank: ClassVar[bool] = False
    in_process: ClassVar[dict[str, Any]] = {**Step.in_process, "detokenizers": 0}

    model: Pretrained
    data: Annotated[str, AfterValidator(_pair)]
    limit: Count | None = None
    task: str | None = None
    num_beams: Count | None = None
    generation: Annotated[dict[str, JsonValue], AfterValidator(_one_output)] = Field(default_factory=dict)
    max_source_length: Count | None = None
    batch_size: Count = 32
    precision: Literal["float32", "tf32", "bfloat16", "float16"] = "float32"
    detokenizers: Natural = 2
    warmup: Natural = 1
