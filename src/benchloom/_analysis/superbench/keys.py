"""What one of SuperBench's keys names, in today's spelling, and what its figure means. The files say neither."""

import re
from typing import Literal, NamedTuple

Better = Literal["higher", "lower"]

_PRECISIONS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_OLDER_MODEL_METRIC = r"(steptime|throughput)[-_](train|inference)[-_](\w+)"
# Patterns for BENCHMARK/METRIC in lower case, and the metric's name today.
_OLDER_METRICS = {
    r"kernel-launch/(?:overhead_(event|wall)|(event|wall)_overhead)": r"\1\2_time",
    r"gemm-flops/(int\d+(?:_tc|_xdlops)?)": r"\1_iops",
    r"gemm-flops/([a-z]+\d+(?:_tc|_xdlops)?)": r"\1_flops",
    r"mem-bw/(\w2\w)_mem_bw": r"\1_bw",
    r"pytorch-(?:sharding-)?matmul/(nosharding|allreduce|allgather)": r"\1_time",
    r"pytorch-computation-communication-overlap/(\w+)_cost": r"\1_time",
    r"ib-loopback/ib_([a-z]+)_(\d+)_(?:avg_\d+|ib\d+_bw)": r"ib_\1_bw_\2",
}
# The first pattern that is found in BENCHMARK/METRIC decides.
_UNITS = {
    r"step_times?(_[\d.]+)?$|^(kernel-launch|pytorch-.*|tensorrt-inference|ort-inference)/.*_time": "ms",
    r"_(train|inference)_throughput": "samples/s",
    r"^(gemm-flops|gpu-burn)/.*flops$|^cpu-hpl/throughput": "GFLOP/s",
    r"^gemm-flops/.*iops$": "GOP/s",
    r"^(cu|hip)blaslt-gemm/.*flops$|_tflops$": "TFLOP/s",
    r"^(cublas-function|cudnn-function|[nr]ccl-bw)/.*_time$|^nvbandwidth/.*_lat$|^ib-traffic/ib_[a-z]+_lat": "us",
    r"^cpu-stream/.*_time|^(cpu-hpl|gpu-burn)/time$": "s",
    r"^cpu-stream/.*_throughput$|^cpu-memory-bw-latency/.*_bw$": "MB/s",
    r"^cpu-memory-bw-latency/.*_lat$|_lat_ns": "ns",
    r"^(mem-bw|gpu-copy-bw|gpu-stream|nvbandwidth|[nr]ccl-bw)/.*bw$|^ib-\w+/ib_[a-z]+_bw|^gpu-sm-copy-bw/": "GB/s",
    r"^disk-benchmark/.*_iops$": "IO/s",
}
_BETTER: dict[str, Better | None] = {
    r"^monitor/|^gpu-burn/time$|/return_code$": None,
    r"^gpcnet-network-load-test/": "lower",  # Factors by which congestion slows.
    r"/.*_per_second$": "higher",
    r"/.*(time|overhead|latency|seconds$|(?<![a-z])lat(?![a-z]))": "lower",
    r"/.*(bw|bandwidth|throughput|flops|iops)": "higher",
    r"(time|overhead|latency|(?<![a-z])lat(?![a-z])).*/": "lower",
    r"(bw|bandwidth|throughput|flops|iops).*/": "higher",
}


class SuperBenchKey(NamedTuple):
    """`BENCHMARK[:ANNOTATION]/[MODEL/][RUN/]METRIC[:RANK]`, without its run."""

    benchmark: str  # With its annotation.
    model: str
    metric: str
    rank: str | None
    divisor: int = 1  # What brings its figure to today's unit.

    @property
    def unit(self) -> str | None:
        return next((unit for pattern, unit in _UNITS.items() if re.search(pattern, self._bare)), None)

    @property
    def own_unit(self) -> str | None:
        """That of the figure as the file has it."""
        return self.unit if self.divisor == 1 else "MB/s"

    @property
    def better(self) -> Better | None:
        return next((way for pattern, way in _BETTER.items() if re.search(pattern, self._bare)), None)

    @property
    def _bare(self) -> str:
        """Without annotation and host names, which may hold any word."""
        return f"{self.benchmark.partition(':')[0]}/{self.metric.partition(':')[0]}".lower()


def parse_key(text: str) -> SuperBenchKey:
    name, rank = match.groups() if (match := re.fullmatch(r"(.*):(\d+)", text)) else (text, None)
    benchmark, *middle, metric = name.split("/") if "/" in name else ("superbench", name)
    benchmark = re.sub(r"^(\w+)_models$", r"model-benchmarks:\1", benchmark)
    return _as_today(SuperBenchKey(benchmark, "/".join(part for part in middle if not part.isdigit()), metric, rank))


def _as_today(key: SuperBenchKey) -> SuperBenchKey:
    if match := re.fullmatch(_OLDER_MODEL_METRIC, key.metric):
        figure, action, precision = match.groups()
        precision, figure = _PRECISIONS.get(precision, precision), figure.replace("steptime", "step_time")
        return key._replace(metric=f"{precision}_{action}_{figure}")
    older = next(filter(None, (re.fullmatch(pattern, key._bare) for pattern in _OLDER_METRICS)), None)
    if not older:
        return key
    today = key._replace(metric=older.expand(_OLDER_METRICS[older.re.pattern]))
    if card := re.search(r"_(?:(Avg)_|ib)(\d+)", key.metric):  # The network card was in the name, and Avg in MB/s.
        return today._replace(rank=card[2], divisor=1000 if card[1] else 1)
    return today
