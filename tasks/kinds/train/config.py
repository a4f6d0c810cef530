import os
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from benchloom._core.data_source import Data, DataForms
from benchloom._core.inputs import PRESET, Folder, Tokenizer
from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, SAMPLES, TIMES
from benchloom._core.references import TakesOutputs, referenced_step
from benchloom._core.step import Count, Strict
from benchloom._core.summary_table import SummaryTable
from benchloom._core.unions import must_be
from benchloom.tasks.models.config import CHANGED_MODEL, Attention, Length, ModelStep
from benchloom.tasks.packing.config import Columns

RANDOM = "random"
_SAVE_STEPS = 500  # As in transformers' Trainer.


class _Output(Strict):
    step: str


def _data(value: Any, check_files: ValidatorFunctionWrapHandler) -> Any:
    return value if value == RANDOM or referenced_step(value) else check_files(value)


class Lora(Strict):
    rank: Count = 16
    alpha: Count | None = None
    targets: Annotated[list[str], Field(min_length=1)] | None = None


class Tokens(Strict):
    tokens: Count


class Train(ModelStep):
    reports = (
        *(*TIMES, *FLOPS, *SAMPLES, "peak_memory_bytes", "loss", "padding_share", "data_share", "rank_lag_seconds"),
        *("skipped_updates", "epoch", "epoch_seconds", "epoch_samples", "epoch_flops", "epoch_padded_tokens"),
        *("epoch_left_out_share", "train_*", "init_*"),
        *("held_out_loss", "initial_held_out_loss"),
        *("epoch_steps", "epoch_saves", "epoch_save_seconds", "save_bytes"),
        *("save_pause_seconds", "save_complete_seconds", "save_slowdown_seconds"),
    )
    summary_table = SummaryTable(
        columns={
            "peak_memory_bytes": "peak memory",
            "epoch_seconds": "epoch time",
            "epoch_cost": "epoch cost",
            "mfu": "MFU",
        },
        most_columns=3,
        caveats=CHANGED_MODEL,
        view="train_summary",
        warns=True,
    )
    neutral_keys = ("price_per_gpu_hour", "must_fit", "target_loss", "evaluations")
    _traits: ClassVar[dict[str, Any]] = {"trains": True}
    sizer = "benchloom.tasks.kinds.train.sizing:find_batch_size"

    data: Annotated[Data, WrapValidator(_data, json_schema_input_type=DataForms | _Output), TakesOutputs()] = RANDOM
    columns: Columns = Field(default_factory=dict)
    tokenizer: Tokenizer | None = None
    max_length: Length | None = None
    limit: Count | None = None
    epochs: Annotated[float, Field(gt=0)] | None = None
    held_out: Annotated[Count | Tokens | None, must_be("a number of samples, or like {tokens: 8192}")] = None
    held_out_length: Length = 2048
    evaluations: Count = 8
    target_loss: Annotated[float, Field(gt=0)] | None = None
    batching: Literal["packed", "padded"] = "packed"
    gradient_accumulation: Count = 1
    gradient_checkpointing: bool = False
    attention: Literal[Attention, "varlen"] = "auto"
    strategy: Literal["ddp", "fsdp"] = "ddp"
    weight_precision: Literal["float32", "bfloat16"] = "float32"
    compile: Annotated[bool | Literal["blocks"], must_be("false, true or blocks")] = False
    loss: Literal["standard", "chunked"] = "standard"
    lora: Lora | None = None
    optimizer: Literal["adamw", "adafactor", "sgd", "muon"] = "adamw"
    max_grad_norm: Annotated[float, Field(gt=0)] | None = None
    learning_rate: Annotated[float, Field(ge=0)] = 2e-5
    price_per_gpu_hour: Annotated[float, Field(ge=0)] | None = None
    must_fit: bool = True
    save: Annotated[Literal["auto", "blocking", "async", False], must_be("auto, blocking, async or false")] = "auto"
    save_steps: Count = _SAVE_STEPS
    save_folder: Folder | None = None
    log_every: Count = 1

    @property
    def has_open_length(self) -> bool:
        """Losses can be compared only after the same steps."""
        return False

    @property
    def raw(self) -> bool:
        """Whether the data has yet to be tokenized."""
        if self.data == RANDOM or referenced_step(self.data):
            return False
        return not (isinstance(self.data, str) and os.path.isfile(f"{self.data}/stats.json"))

    @property
    def packed(self) -> bool:
        """Whether a row may hold several samples. Random ones each fill a row."""
        return self.batching == "packed" and self.data != RANDOM

    def saves_in(self, repeat: int) -> bool:
        """Whether this repeat measures a checkpoint. That can take minutes, so with `auto` only the first does."""
        if self.save != "auto":
            return bool(self.save)
        is_set_up = self.save_folder is not None or self.save_steps != _SAVE_STEPS
        return repeat == 0 and (is_set_up or self.price_per_gpu_hour is not None or not self.must_fit)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        """Refuse keys that contradict each other or would have no effect.

        A matrix over such a key would compare identical cases.
        """
        if self.epochs and self.duration:
            raise ValueError("epochs and duration both say when to stop. Remove one")
        if self.weight_precision == "bfloat16" and self.precision != "bfloat16":
            raise ValueError(f"bfloat16 weights cannot compute in {self.precision}. Set precision: bfloat16")
        if self.optimizer == "adafactor" and self.strategy == "fsdp":
            raise ValueError("torch's Adafactor cannot update sharded weights. Change optimizer or strategy")
        if self.attention == "varlen" and not self.packed:
            raise ValueError("attention: varlen is for packs. Give data with batching: packed, or remove attention")
        if self.batching == "padded" and self.data == RANDOM:
            raise ValueError("batching makes no difference to random data, whose samples each fill a row. Set data")
        if self.held_out and self.data == RANDOM:
            raise ValueError("random data has nothing to learn, so held_out would say nothing. Set data")
        if self.target_loss and not self.held_out:
            raise ValueError("target_loss is a loss of held-out samples. Set held_out, or remove target_loss")
        for key in ("sequence_length", "image_size"):
            if getattr(self, key) and self.data != RANDOM:
                raise ValueError(f"{key} shapes random data, but data is set. Remove one")
        for key in ("tokenizer", "max_length", "columns"):
            if getattr(self, key) and not self.raw:
                raise ValueError(f"{key} is for packing a raw file, which data is not. Remove {key}")
        if self.raw and self.model.startswith(PRESET) and not self.tokenizer:
            raise ValueError(f"{self.model} has no tokenizer to pack the data with. Set tokenizer")
        return self


KIND = Kind(Train, "benchloom.tasks.kinds.train.run:train", packages=("transformers", "tokenizers", "pyarrow"))
