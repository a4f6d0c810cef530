"""Which figures a kind's table shows. A kind that is not listed shows those that its own rows mark as important."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from benchloom._analysis import serving

if TYPE_CHECKING:
    from benchloom._analysis.steps.reading import Line


@dataclass(frozen=True)
class Layout:
    # Each figure is a metric of `summary` or a column of `view`. One that no case has is left out.
    others: Mapping[str, str] = field(default_factory=dict)  # The figures beside the chief one, with their headings.
    most_others: int = 3
    chief: str | None = None  # A metric. The default is each series' chief speed, which verdicts judge.
    view: str | None = None  # It has a row per case and placement.
    warns: bool = False  # Whether the view's `warning` column says more than the flags do.
    relative: tuple[str, ...] = ()  # Figures that compare a case with its baseline, and so are blank for that.
    sentence: str | None = None  # The result of a step with one case. Figures stand in braces.
    conclusion: Callable[[list["Line"]], str] | None = None  # Words what follows the result, from the measured lines.


_MEMORY = {"peak_memory_bytes": "peak memory"}
_KERNEL = Layout({"median_seconds": "time"})

LAYOUTS = {
    "collective": Layout({"median_seconds": "time", "algorithm_bytes_per_second": "algorithm bandwidth"}),
    "infer": Layout({"median_seconds": "latency", "p99_seconds": "p99", **_MEMORY}),
    "overlap": Layout({"median_seconds": "time", "hidden_share": "hidden"}),
    "pack": Layout(
        {"packs": "packs", "lower_bound": "fewest possible", "samples_packed": "samples", "samples_dropped": "dropped"},
        most_others=4,
        chief="fill",
        sentence="The packs are {fill} full.",
    ),
    "seq2seq": Layout(
        {"bleu": "BLEU", "rougeL": "ROUGE-L", "identical_share": "same outputs", **_MEMORY},
        view="seq2seq_summary",
        relative=("identical_share",),
    ),
    "serving": Layout(
        {
            "tokens_per_second": "speed",
            "ttft_p99_seconds": "TTFT p99",
            "tpot_p99_seconds": "TPOT p99",
            "good_share": "in limits",
            "cost_per_million_tokens": "cost of 1M tokens",
            "joules_per_token": "energy of a token",
        },
        most_others=6,
        view="serving_summary",
        sentence="The highest rate that kept the limits for 99% of requests is {max_rate_per_second}.",
        conclusion=serving.conclusion,
    ),
    "train": Layout(
        {**_MEMORY, "epoch_seconds": "epoch time", "epoch_cost": "epoch cost", "mfu": "MFU"},
        view="train_summary",
        warns=True,
    ),
    **dict.fromkeys(("attention", "burn", "gemm", "memory-bandwidth", "sharding-matmul"), _KERNEL),
}
# For a train step with `must_fit: false`.
RANKING = Layout(
    {"batch_size": "batch size", "tokens_per_second": "speed", **_MEMORY, "epoch_cost": "epoch cost"},
    most_others=4,
    chief="epoch_seconds",
    view="train_summary",
    warns=True,
)
