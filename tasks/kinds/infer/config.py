from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, SAMPLES, TIMES
from benchloom._core.step import Count, Natural
from benchloom._core.summary_table import SummaryTable
from benchloom.tasks.models.config import CHANGED_MODEL, Attention, ModelStep


class Infer(ModelStep):
    reports = (*TIMES, *FLOPS, *SAMPLES, "peak_memory_bytes")
    summary_table = SummaryTable(
        columns={"median_seconds": "latency", "p99_seconds": "p99", "peak_memory_bytes": "peak memory"},
        caveats=CHANGED_MODEL,
    )
    sizer = "benchloom.tasks.kinds.infer.sizing:find_batch_size"

    attention: Attention = "auto"
    compile: bool = False
    warmup: Natural = 10
    iterations: Count = 100  # Fewer would say little about the tail.


KIND = Kind(Infer, "benchloom.tasks.kinds.infer.run:infer", packages=("transformers", "tokenizers"))
