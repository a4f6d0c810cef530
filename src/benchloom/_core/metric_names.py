"""The metrics that `summary` derives from a kind's iterations, by what those count."""

TIMES = ("iteration_seconds", "median_seconds", "p90_seconds", "p99_seconds", "max_seconds")
FLOPS = ("flops_per_second", "peak_flops_per_second", "mfu")
BYTES = ("bytes_per_second", "peak_bytes_per_second")
SAMPLES = ("samples_per_second", "tokens_per_second")
