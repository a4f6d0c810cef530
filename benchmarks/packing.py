"""Benchloom's packing beside TRL's. Needs `pip install trl`, and 60 GB in the temporary folder for `huge`.

python benchmarks/packing.py CHATS.jsonl [packs planning saving tokenizing scaling huge]
"""

import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from benchloom import plan_packs
from benchloom.tasks.packing.planning.bound import lower_bound
from benchloom.tasks.packing.planning.patterns import Lengths, PackLimits, histogram

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORES = len(os.sched_getaffinity(0))
CAPACITY = {"chat": 2048, "32K": 32768, "uniform": 2048, "hard": 2048}
REPEATS = 3


def lengths_of(name: str, count: int) -> Lengths:
    rng = np.random.default_rng(0)
    if name in ("uniform", "hard"):
        return rng.integers(*((1, 2049) if name == "uniform" else (513, 1025)), count)
    drawn = rng.lognormal(5.9, 0.9, count) if name == "chat" else rng.lognormal(np.log(1520) - 0.5, 1, count)
    return drawn.clip(16, CAPACITY[name]).astype(np.int64)


def bound_of(lengths: Lengths, capacity: int) -> int:
    return lower_bound(histogram(lengths), PackLimits(capacity, len(lengths)))


def write_tokenized(path: Path, lengths: Lengths, names: tuple[str, ...] = ("input_ids", "labels")) -> Path:
    """Random ids, in the Arrow file that `datasets` maps into memory."""
    rng = np.random.default_rng(0)
    with pa.ipc.new_stream(path, pa.schema(dict.fromkeys(names, pa.list_(pa.int32())))) as writer:
        for first in range(0, len(lengths), 1000):
            offsets = np.append(0, np.cumsum(lengths[first : first + 1000])).astype(np.int32)
            ids = pa.ListArray.from_arrays(offsets, rng.integers(0, 49_000, offsets[-1], np.int32))
            writer.write_batch(pa.record_batch(dict.fromkeys(names, ids)))
    return path


def ours(data: Path, max_length: int) -> dict[str, float]:
    """The seconds of each stage, the figures, and the peak of the heap above its level after the imports."""
    from benchloom._core.rows import Iteration, Metric
    from benchloom.tasks.packing.config import Pack
    from benchloom.tasks.packing.pipeline import pack_into

    config = Pack(data=str(data), tokenizer=TOKENIZER, max_length=max_length, cache=False, threads=CORES)
    heap, done = [heap_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            heap.append(heap_bytes())

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for row in pack_into(Path(folder, "packs"), config) if isinstance(row, Iteration | Metric)]
        done.set()
    seconds = {row.series: row.seconds for row in rows if isinstance(row, Iteration)}
    figures = {row.name: row.value for row in rows if isinstance(row, Metric)}
    return seconds | figures | {"all": sum(seconds.values()), "heap": max(heap), "grown": max(heap) - heap[0]}


def heap_bytes() -> int:
    """Resident memory that no file backs."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def medians(contenders: Callable[[], dict[str, float]]) -> dict[str, float]:
    rounds = [contenders() for _ in range(REPEATS)]
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def packs(_: Path, __: Path) -> None:
    from datasets import Dataset
    from trl import pack_dataset

    for name, capacity in CAPACITY.items():
        lengths = lengths_of(name, 200_000)
        ids = pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), np.zeros(lengths.sum(), np.int8))
        counts = {
            each: plan_packs(lengths, capacity, strategy=each).max() + 1 for each in ("optimal", "best-fit", "greedy")
        }
        counts["TRL"] = len(pack_dataset(Dataset(pa.table({"input_ids": ids}), fingerprint=name), capacity))
        bound = bound_of(lengths, capacity)
        print(
            f"{name}: bound {bound:,}", *(f"{who} {n:,} (+{n / bound - 1:.3%})" for who, n in counts.items()), sep="; "
        )


def plan_millions() -> str:
    lengths = lengths_of("32K", 6_200_000)
    seconds, plan = timed(plan_packs, lengths, 32768)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    bound = bound_of(lengths, 32768)
    return f"{plan.max() + 1:,} packs, bound {bound:,}, {seconds:.2f} s, process peak {peak / 1e6:.0f} MB"


def planning(_: Path, __: Path) -> None:
    print("6.2M samples at 32K:", in_fresh_process(plan_millions))


def saving(_: Path, scratch: Path) -> None:
    from datasets import Dataset
    from trl import pack_dataset

    data = write_tokenized(scratch / "chat.arrow", lengths_of("chat", 200_000))

    def contenders() -> dict[str, float]:
        mine = ours(data, 2048)
        packing, packed = timed(pack_dataset, Dataset.from_file(str(data)), 2048, map_kwargs={"keep_in_memory": True})
        theirs = {
            "TRL, to_parquet": packing + timed(packed.to_parquet, scratch / "trl.parquet")[0],
            "TRL, save_to_disk": packing + timed(packed.save_to_disk, scratch / "trl")[0],
        }
        (scratch / "trl.parquet").unlink()
        shutil.rmtree(scratch / "trl")
        return {"ours": mine["all"] - mine["tokenize"], "ours with checking and copying the ids": mine["all"], **theirs}

    seconds = medians(contenders)
    for name, each in seconds.items():
        print(f"pack and save 200,000 rows, {name}: {each:.2f} s, {each / seconds['ours']:.2f} times ours")


def tokenizing(chats: Path, scratch: Path) -> None:
    from datasets import Dataset
    from transformers import AutoTokenizer

    data = scratch / "chats.jsonl"
    lines = chats.read_bytes().splitlines()
    data.write_bytes(b"\n".join((lines * (1 + 10_000 // len(lines)))[:10_000]))
    rows, tokenizer = Dataset.from_json(str(data), cache_dir=str(scratch)), AutoTokenizer.from_pretrained(TOKENIZER)

    def per_row(row: dict[str, Any]) -> dict[str, Any]:
        return {"input_ids": tokenizer.apply_chat_template(row["messages"], return_dict=False)}

    def contenders() -> dict[str, float]:
        mine = ours(data, 2**20)
        seconds, mapped = timed(rows.map, per_row, keep_in_memory=True)
        assert sum(map(len, mapped["input_ids"])) == mine["tokens_in"]
        parallel, _ = timed(rows.map, per_row, keep_in_memory=True, num_proc=CORES)
        return {"ours": mine["tokenize"], "datasets.map": seconds, f"datasets.map, num_proc={CORES}": parallel}

    seconds = medians(contenders)
    for name, each in seconds.items():
        print(f"tokenize, {name}: {len(rows) / each:,.0f} rows/s, {each / seconds['ours']:.2f} times our time")


def report_size(name: str, count: int, scratch: Path) -> None:
    data = write_tokenized(scratch / "sized.arrow", lengths_of(name, count), ("input_ids",))
    run = in_fresh_process(ours, data, CAPACITY[name])
    print(
        f"{count:,} rows of {name}: {run['tokens']:,.0f} tokens, {run['packs']:,.0f} packs, {run['all']:.1f} s, "
        f"heap {run['heap'] / 1e6:.0f} MB, of which {run['grown'] / 1e6:.0f} MB came after the imports"
    )


def scaling(_: Path, scratch: Path) -> None:
    for count in (100_000, 1_000_000):
        report_size("chat", count, scratch)


def huge(_: Path, scratch: Path) -> None:
    report_size("32K", 1_450_000, scratch)


if __name__ == "__main__":
    os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sections = {each.__name__: each for each in (packs, planning, saving, tokenizing, scaling, huge)}
    for section in sys.argv[2:] or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[section](Path(sys.argv[1]), Path(folder))
