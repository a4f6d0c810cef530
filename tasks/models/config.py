from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from benchloom._core.batch_size import Batched
from benchloom._core.inputs import PRESET, pretrained_or_preset, reads_model
from benchloom._core.step import Count, TimedStep
from benchloom.tasks.models.presets import PRESETS

Attention = Literal["auto", "eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3"]
Length = Annotated[int, Field(ge=2, lt=2**31)]
CHANGED_MODEL = {"architecture": "The key architecture changed the model, so these are not the figures of {model}."}


class ModelStep(Batched, TimedStep):
    """The keys that `train` and `infer` share."""

    times_by_trial = True

    model: Annotated[str, pretrained_or_preset(PRESETS), reads_model(lambda config: config.pretrained)]
    weights: Literal["pretrained", "random"] | None = None
    architecture: dict[str, JsonValue] = Field(default_factory=dict)
    sequence_length: Length | None = None
    image_size: Count | None = None
    precision: Literal["float32", "tf32", "bfloat16", "float16"] = "float32"
    attention: str = "auto"

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.weights == "pretrained" and self.model.startswith(PRESET):
            raise ValueError(f"{self.model} has only random weights. Remove weights, or name a model on the hub")
        if self.attention.startswith("flash") and self.precision in ("float32", "tf32"):
            raise ValueError(f"{self.attention} has no {self.precision}. Set precision to bfloat16 or float16")
        return self

    @property
    def pretrained(self) -> bool:
        return self.weights != "random" and not self.model.startswith(PRESET)
