"""The GPU benchmarks beside their baselines, in one process. Prints a JSON row for each. Run it on an idle machine.

    python benchmarks/gpu.py

It needs no network. With no GPU it runs the same on the CPU, scaled down, which shows only that it works.
"""

import gc
import json
import math
import random
import string
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gpu_table import Figure, or_failure
from torch.utils.benchmark import Timer

from benchloom._core.kinds import KINDS
from benchloom.tasks.worker.rank import Rank, run_rank

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"


class Decoding(NamedTuple):
    """Lengths are log-normal, given as the median in tokens and the deviation of the logs."""

    task: str
    samples: int
    sources: tuple[int, float]
    references: tuple[int, float]
    is_translation: bool
    aim: float


# The lengths are those of NTREX's English and German news, and of CNN/DailyMail, with each model's own tokenizer.
DECODINGS = {
    "t5-base": Decoding("translation_en_to_de", 384, (28, 0.54), (37, 0.55), is_translation=True, aim=6),
    "bart-large-cnn": Decoding("summarization", 128, (690, 0.37), (61, 0.32), is_translation=False, aim=4),
}

TUNED = {"precision": "bfloat16", "weight_precision": "bfloat16", "compile": "blocks", "loss": "chunked"}
FINE_TUNINGS = {
    "llama-1b": {"model": "preset:llama-1b", "sequence_length": 2048, "batch_size": 8},
    "llama-7b": {"model": "preset:llama-7b", "sequence_length": 2048},
    "llama-7b with LoRA": {"model": "preset:llama-7b", "sequence_length": 2048, "batch_size": 4, "lora": {"rank": 16}},
}
SHRUNK = {"sequence_length": 16, "compile": False, "warmup": 1, "iterations": 1}
SHRUNK["architecture"] = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "vocab_size": 256}


def trial(kind: str, **settings: Any) -> dict[str, list[dict[str, Any]]]:
    """The records of one rank, by topic."""
    shape = {"gpus": int(HAS_GPU), "ranks": 1, "threads": torch.get_num_threads()}
    records = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        order = Rank(kind, KINDS[kind].config(**shape, **settings), 0, scratch)
        outcome = run_rank(order, lambda topic, values: records[topic].append(values))
    if outcome.status != "ok":
        raise RuntimeError(outcome.error)
    return records


def rate(records: dict[str, list[dict[str, Any]]], work: str) -> float:
    steady = [row for row in records["iterations"] if not row["warmup"]]
    return sum(row[work] for row in steady) / sum(row["seconds"] for row in steady)


def seconds_by_torch(statement: str, **tensors: torch.Tensor) -> float:
    timer = Timer(statement, globals={"torch": torch, **tensors}, num_threads=torch.get_num_threads())
    return timer.timeit(10).mean


def gemm() -> Iterator[Figure]:
    size = 8192 if HAS_GPU else 128
    ours = rate(trial("gemm", precision="bfloat16", sizes=[size]), "flops")
    a, b, out = torch.randn(3, size, size, dtype=torch.bfloat16, device=DEVICE)
    theirs = 2 * size**3 / seconds_by_torch("torch.mm(a, b, out=out)", a=a, b=b, out=out)
    yield Figure.beside(f"gemm, bfloat16, {size}", ours / 1e12, "TFLOP/s", "torch.utils.benchmark", theirs / 1e12)


def copy() -> Iterator[Figure]:
    size = 2**30 if HAS_GPU else 2**24
    ours = rate(trial("memory-bandwidth", operations=["copy"], size_bytes=size), "bytes")
    a, out = torch.randn(2, size // 4, device=DEVICE)
    theirs = 2 * size / seconds_by_torch("out.copy_(a)", a=a, out=out)
    yield Figure.beside(f"copy of {size >> 20} MiB", ours / 1e9, "GB/s", "torch.utils.benchmark", theirs / 1e9)


def write_corpus(prefix: Path, decoding: Decoding) -> None:
    """A preset's tokenizer makes one token of each of these words, and ends each output at its reference's length."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=5)) for _ in range(2000)]
    sides: dict[str, list[str]] = {"source": [], "target": []}
    for _ in range(decoding.samples):
        first = generator.gauss()
        deviates = first, 0.94 * first + 0.34 * generator.gauss() if decoding.is_translation else generator.gauss()
        for lines, (median, deviation), deviate in zip(
            sides.values(), (decoding.sources, decoding.references), deviates, strict=True
        ):
            lines.append(
                " ".join(generator.choices(words, k=max(1, round(median * math.exp(deviation * deviate)) - 1)))
            )
    for ending, lines in sides.items():
        prefix.with_suffix(f".{ending}").write_text("\n".join(lines))


def decode(preset: str) -> Iterator[Figure]:
    """Both get the same sorted batches."""
    decoding = DECODINGS[preset]
    keys = {"model": f"preset:{preset}", "task": decoding.task, "detokenizers": 0, "batch_size": 64}
    small = {"limit": 2, "max_source_length": 16, "generation": {"min_length": 0, "max_new_tokens": 4}, "warmup": 0}
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder, "corpus"), decoding)
        keys |= {"data": f"{folder}/corpus"} | ({"precision": "bfloat16"} if HAS_GPU else small)
        fast, plain = trial("seq2seq", **keys, engine="fast"), trial("seq2seq", **keys)
    details = {key: value for facts in fast["details"] for key, value in facts.items()}
    figure = Figure.beside(
        f"fast, {preset}, {details['decoding']}",
        rate(fast, "samples"),
        "samples/s",
        "generate",
        rate(plain, "samples"),
        at_least=decoding.aim if HAS_GPU else None,
    )
    tokens = [sum(row["tokens"] for row in each["iterations"]) for each in (fast, plain)]
    if tokens[0] != tokens[1]:
        figure = figure._replace(outcome="failed", note="They made {} and {} tokens.".format(*tokens))
    elif HAS_GPU and details["decoding"] != "cuda-graphs":
        figure = figure._replace(outcome="failed", note=details["decoding_reason"])
    yield figure


def fine_tune(name: str) -> Iterator[Figure]:
    """The tuned step, on random tokens. A CPU gets a model of one small layer, and no aim."""
    if HAS_GPU and torch.cuda.mem_get_info()[1] < 79e9:
        yield Figure(f"train, {name}", outcome="skipped", note="It is sized for a card of 80 GB.")
        return
    keys = TUNED | FINE_TUNINGS[name] | ({} if HAS_GPU else SHRUNK)
    try:
        records = trial("train", **keys)
    finally:
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
    metrics = {row["metric"]: row["value"] for row in records["metrics"]}
    teraflops, peak = rate(records, "flops") / 1e12, metrics.get("peak_flops_per_second", 0) / 1e12
    has_aim = HAS_GPU and any(card in torch.cuda.get_device_name() for card in ("H100", "H200"))
    if name == "llama-7b":
        gigabytes = metrics["peak_memory_bytes"] / 1e9
        figure = Figure.beside(f"train, {name}, peak memory", gigabytes, "GB", "card", 80, 0, 1 if has_aim else None)
    elif name == "llama-1b" and peak:
        figure = Figure.beside(f"train, {name}", teraflops, "TFLOP/s", "peak", peak, 0.45 if has_aim else None)
    else:
        figure = Figure.beside(f"train, {name}", teraflops, "TFLOP/s", "aim", 400, 1 if has_aim else None)
    yield figure._replace(note=f"{rate(records, 'tokens'):,.0f} tokens/s")


if __name__ == "__main__":
    if HAS_GPU:
        torch.cuda.init()
    checks = {"gemm": gemm(), "copy": copy(), **{name: fine_tune(name) for name in FINE_TUNINGS}}
    for name, figures in (checks | {name: decode(name) for name in DECODINGS}).items():
        for figure in or_failure(name, figures):
            print(json.dumps(figure), flush=True)
