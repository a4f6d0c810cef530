from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from benchloom._core.data_source import Data
from benchloom._core.documents import read_text
from benchloom._core.errors import suggestion
from benchloom._core.inputs import Tokenizer
from benchloom._core.metric_names import SAMPLES, TIMES
from benchloom._core.paths import paths
from benchloom._core.step import Count, Natural, Step
from benchloom._core.summary_table import SummaryTable

Strategy = Literal["optimal", "greedy", "best-fit"]
PLAIN = "plain"
# SHAPES has the columns that make a row of each shape, in the order in which they are tried. EXTRAS may come with them.
SHAPES = (
    ("input_ids",),
    ("messages",),
    ("conversations",),
    ("instruction", "output"),
    ("prompt", "completion"),
    ("question", "answer"),
    ("text",),
)
EXTRAS = (
    *("system", "input", "history", "tools", "chosen", "rejected", "label"),
    *("labels", "attention_mask", "completion_mask", "assistant_masks"),
)
COLUMNS = (*(name for shape in SHAPES for name in shape), *EXTRAS)


def _columns(columns: dict[str, str]) -> dict[str, str]:
    for name in columns:
        if name not in COLUMNS:
            raise ValueError(f"'{name}' is not a role for a column, as in prompt: COLUMN. {suggestion(name, COLUMNS)}")
    return columns


def _template(value: str, info: ValidationInfo) -> str:
    """Replace a file's name by its text, so that the stored config says what was used."""
    if value == PLAIN or "{{" in value:
        return value
    path = paths(info).file(value)
    text = read_text(path, "a chat template")
    if "{{" not in text:
        raise ValueError(f"{path} is not a Jinja template")
    return text


Columns = Annotated[dict[str, str], AfterValidator(_columns)]


class Pack(Step):
    reports = (
        *(*TIMES, *SAMPLES, "packs", "fill", "lower_bound", "greedy_packs", "samples_reworded", "samples_broken"),
        *("samples_in", "samples_packed", "samples_dropped", "samples_cut", "samples_reasoning_hidden"),
        *("tokens_in", "tokens", "tokens_dropped", "tokens_cut"),
    )
    summary_table = SummaryTable(
        columns={
            "packs": "packs",
            "lower_bound": "fewest possible",
            "samples_packed": "samples",
            "samples_dropped": "dropped",
        },
        primary="fill",
        sentence="The packs are {fill} full.",
        caveats={"left_out_share": "The packs leave out {left_out_share} of the data's tokens."},
        view="pack_summary",
    )
    multi_rank: ClassVar[bool] = False
    has_output: ClassVar[bool] = True
    by_products = ("cache",)
    _traits: ClassVar[dict[str, Any]] = {"optional_series": ["tokenize"], "output_neutral_keys": ["workers", "cache"]}

    gpus: Natural | None = 0
    data: Data
    tokenizer: Tokenizer
    max_length: Annotated[int, Field(ge=2, lt=2**31)]
    limit: Count | None = None
    columns: Columns = Field(default_factory=dict)
    chat_template: Annotated[str, AfterValidator(_template)] | None = None
    strategy: Strategy = "optimal"
    window: Count | None = None
    max_samples_per_pack: Count | None = None
    overlength: Literal["drop", "truncate", "error"] = "drop"
    skip_broken_rows: bool = False
    workers: Count | None = None
    cache: bool = True
