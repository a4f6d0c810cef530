import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from benchloom.tasks.references import referenced_step
from benchloom.tasks.step import Count, Pretrained, TimedStep, paths


def _packs(value: Any, info: ValidationInfo) -> Any:
    if referenced_step(value):
        return value
    if isinstance(value, str):
        for folder in paths(info).candidates(value):
            if os.path.isfile(folder / "stats.json"):
                return str(folder)
        value = str(paths(info).candidates(value)[0])
    raise ValueError(f"{value!r} is not a packed folder. Give one, or name a pack step like {{step: chats}}")


class Train(TimedStep):
    model: Pretrained
    data: Annotated[Any, AfterValidator(_packs)]
    limit: Count | None = None
    batching: Literal["packed", "padded"] = "packed"
    batch_size: Count = 1
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    learning_rate: Annotated[float, Field(ge=0)] = 2e-5
