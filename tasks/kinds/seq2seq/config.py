import os
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from benchloom._core.batch_size import Batched, BatchSize
from benchloom._core.data_source import Data, data_inputs, split_dialect
from benchloom._core.errors import suggestion
from benchloom._core.inputs import PRESET, HubInput, Input, Reads, pretrained_or_preset, reads_model
from benchloom._core.kinds import Kind
from benchloom._core.metric_names import SAMPLES, TIMES
from benchloom._core.paths import paths
from benchloom._core.step import Count, Natural, ProfiledStep, Step
from benchloom._core.summary_table import SummaryTable
from benchloom.tasks.decoding.presets import PRESETS, Preset

_REFUSED_OPTIONS = {
    "num_beams": "num_beams is a key of the step itself. Move it there",
    "stop_strings": "tokens are counted up to the end token. Replace stop_strings with eos_token_id",
}


def _pair_or_table(value: Any, as_table: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """Name a pair by the path that its two files share, without their endings. Anything else is a table."""
    if isinstance(value, dict) and isinstance(value.get("files"), str):
        files = _pair_or_table(value["files"], as_table, info)
        if _is_pair(files):
            for key in value.keys() - {"files", "encoding"}:
                raise ValueError(f"a pair of files has a sample on each line, so {key} does not apply. Remove it")
            as_table(value | {"files": f"{files}.source"})
            return value | {"files": files}
    if not isinstance(value, str):
        return as_table(value)
    source = f"{value.removesuffix('.source').removesuffix('.target')}.source"
    if found := next(filter(os.path.isfile, paths(info).candidates(value, source)), None):
        return str(found).removesuffix(".source")
    try:
        return as_table(value)
    except ValidationError as error:
        raise ValueError(f"there is no file {source}, and {error.errors()[0]['ctx']['error']}") from None


def _is_pair(data: Any) -> bool:
    return isinstance(data, str) and not os.path.isfile(data) and os.path.isfile(f"{data}.source")


def _pair_or_files(key: str, data: Any, _: object) -> Iterable[Input | HubInput]:
    if _is_pair(data := split_dialect(data)[0]):
        return [Input(key, (data,), "named", tuple(filter(os.path.isfile, [f"{data}.source", f"{data}.target"])))]
    return data_inputs(key, data)


def _columns(columns: dict[str, str]) -> dict[str, str]:
    for name in columns.keys() - (roles := {"source", "reference"}):
        raise ValueError(f"'{name}' is no column of ours. {suggestion(name, roles)}")
    if columns and "source" not in columns:
        raise ValueError("this names no source. Write {source: COLUMN, reference: COLUMN}")
    return columns


def _generation(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if options.get("num_return_sequences", 1) != 1:
        raise ValueError("each input has exactly one output. Remove num_return_sequences")
    for name in options.keys() & _REFUSED_OPTIONS.keys():
        raise ValueError(_REFUSED_OPTIONS[name])
    return options


class Seq2seq(Batched, ProfiledStep):
    reports = (
        *(*TIMES, *SAMPLES, "samples", "tokens", "loading_seconds", "waiting_seconds", "runtime_seconds", "loss"),
        *("perplexity", "bleu", "rouge1", "rouge2", "rougeL", "rougeLsum", "truncated_inputs", "truncated_outputs"),
        *("redone_batches", "padding_share", "data_share"),
    )
    summary_table = SummaryTable(
        columns={
            "bleu": "BLEU",
            "rougeL": "ROUGE-L",
            "identical_share": "same outputs",
            "peak_memory_bytes": "peak memory",
        },
        most_columns=3,
        view="seq2seq_summary",
        relative=("identical_share",),
    )
    without_ray: ClassVar[dict[str, Any]] = {**Step.without_ray, "detokenizers": 0}
    by_products = ("tokens_per_second",)  # The tokens are its answer, not its task.
    sizer = "benchloom.tasks.kinds.seq2seq.sizing:find_batch_size"

    model: Annotated[str, pretrained_or_preset(PRESETS), reads_model(lambda _: True)]
    data: Annotated[Data, WrapValidator(_pair_or_table), Reads(_pair_or_files)]
    columns: Annotated[dict[str, str], AfterValidator(_columns)] = Field(default_factory=dict)
    limit: Count | None = None
    task: str | None = None
    prefix: str | None = None
    source_language: str | None = None
    target_language: str | None = None
    num_beams: Count | None = None
    generation: Annotated[dict[str, JsonValue], AfterValidator(_generation)] = Field(default_factory=dict)
    max_source_length: Count | None = None
    engine: Literal["transformers", "fast", "ctranslate2"] = "transformers"
    precision: Literal["float32", "tf32", "bfloat16", "float16", "int8"] = "float32"
    batch_size: BatchSize = 32
    sort: bool = True
    detokenizers: Natural = 2
    warmup: Natural = 1
    loss: bool = False

    @property
    def preset(self) -> Preset | None:
        return PRESETS[self.model.removeprefix(PRESET)] if self.model.startswith(PRESET) else None

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.precision == ("tf32" if self.engine == "ctranslate2" else "int8"):
            raise ValueError(f"the {self.engine} engine has no {self.precision}. Change engine or precision")
        if self.preset and self.engine == "ctranslate2":
            raise ValueError(
                "ctranslate2 cannot end a preset's outputs at their references' lengths. Give a real model"
            )
        if self.preset and self.loss:
            raise ValueError("a preset's random weights have no meaningful loss. Remove loss, or give a real model")
        return self


KIND = Kind(
    Seq2seq,
    "benchloom.tasks.kinds.seq2seq.run:seq2seq",
    packages=("transformers", "tokenizers", "pyarrow", "sacrebleu", "rouge-score"),
)
