"""What the `train` kind costs and gains. Run it on an idle machine: python benchmarks/train.py CHAT_FILE...

Rivals take turns in one process, so that the machine's drift hits all alike. Their times are wall times, with all
that happens between steps, such as writing rows and live lines to the file that a campaign's ranks report to.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from train_bfloat16 import learning, update_costs

from benchloom._core.records import Reporter
from benchloom._core.rows import Iteration, Row
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.feed import Feed, StepData
from benchloom.tasks.kinds.train.order import step_rows
from benchloom.tasks.kinds.train.run import train
from benchloom.tasks.kinds.train.tokens import TokenFiles, unpack
from benchloom.tasks.models.batch import TokenRow
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.synthetic import random_data
from benchloom.tasks.packing.config import Pack
from benchloom.tasks.packing.pipeline import pack_into
from benchloom.tasks.worker.rank import Rank, run_rank
from benchloom.tasks.worker.spool import spool_writer

CPU = torch.device("cpu")
QUIET = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "logging_strategy": "no"}
TUNED = {"compile": "blocks", "loss": "chunked", "max_grad_norm": 1.0}
TRIVIAL = {
    "dense_features": 1,
    "tables": 1,
    "table_rows": 2,
    "embedding_size": 1,
    "bottom_layers": [],
    "top_layers": [],
}


class Job:
    """The `train` kind, stopped after each step."""

    def __init__(self, scratch: Path, **settings: Any) -> None:
        self.config, self.folder = Train(**settings), Path(tempfile.mkdtemp(dir=scratch))
        self.steps: list[Iteration] = []
        self._rows = train(Trial(CPU, 0, 1, 0, self.config, Clock(CPU).now, self.folder / "output"), self.config)

    def advance(self, steps: int = 1) -> None:
        with spool_writer(self.folder / "spool") as report:
            Reporter(report).add(self._until(len(self.steps) + steps))

    def _until(self, steps: int) -> Iterator[Row]:
        for row in self._rows:
            yield row
            if isinstance(row, Iteration):
                self.steps.append(row)
                if len(self.steps) == steps:
                    return


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def bare_loops(scratch: Path, config: Train) -> dict[str, Callable[[int], None]]:
    """Plain PyTorch on the same model: with the same stream of batches, and with one batch over and over."""
    blueprint = Blueprint(config)
    model = blueprint.build(CPU, torch.float32, None).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=config.learning_rate, fused=True)
    stream = Feed(
        Trial(CPU, 0, 1, 0, config, Clock(CPU).now, scratch), config, random_data(blueprint, config, 65_536)
    ).stream()

    def loop(batches: Iterator[StepData], steps: int) -> None:
        for [batch], _ in islice(batches, steps):
            model(**batch.inputs).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return {"the same batches": partial(loop, stream), "one reused batch": partial(loop, repeat(next(stream)))}


def overhead(scratch: Path, turns: int = 200, steps: int = 100) -> None:
    """A whole rank, which reports as in a campaign: each row to its spool, and each live line to a log as well."""
    shape = {"gpus": 0, "ranks": 1, "threads": torch.get_num_threads()}
    config = Train(model="preset:dlrm", architecture=TRIVIAL, warmup=0, iterations=(1 + turns) * steps, **shape)
    loops, times, start = bare_loops(scratch, config), defaultdict(list), time.perf_counter()

    def report(topic: str, values: dict[str, Any]) -> None:
        nonlocal start
        append(topic, values)
        if topic == "note":
            print(f"train #0: {values['line']}", file=log, flush=True)
        elif topic == "iterations" and (values["iteration"] + 1) % steps == 0:
            times["Benchloom"].append(time.perf_counter() - start)
            for name, loop in loops.items():
                times[name].append(seconds(loop, steps))
            start = time.perf_counter()

    with spool_writer(scratch / "spool") as append, (scratch / "log").open("w") as log:
        if error := run_rank(Rank("train", config, 0, str(scratch)), report).error:
            raise RuntimeError(error)
    micros = {name: np.array(each[1:]) / steps * 1e6 for name, each in times.items()}
    for name in loops:
        extra = micros["Benchloom"] - micros[name]
        low, middle, high = np.quantile(extra, 0.5 + np.array([-0.98, 0, 0.98]) / turns**0.5)
        print(
            f"A bare step with {name} takes {np.median(micros[name]):.0f} µs. Benchloom's takes more by a median of "
            f"{middle:.0f} µs (95% interval {low:.0f} to {high:.0f}), and a mean of {extra.mean():.0f} µs."
        )


def draw_chats(scratch: Path, options: argparse.Namespace) -> tuple[str, list[TokenRow]]:
    """A small folder of packs with the lengths of the whole, and its samples in the order that `padded` takes."""
    settings = Pack(data=options.files, tokenizer=options.tokenizer, max_length=options.max_length, cache=False)
    list(pack_into(scratch / "all", settings))
    unpack(scratch / "all", None, scratch)
    tokens = TokenFiles(scratch)
    by_length = np.array_split(np.argsort(tokens.lengths, kind="stable"), options.samples)
    drawn = [alike[len(alike) // 2] for alike in by_length]  # A few at random would have too many long ones, or none.
    with (scratch / "drawn.jsonl").open("w") as file:
        for sample in (tokens.samples(index, index + 1) for index in drawn):
            print(json.dumps({"input_ids": sample.input_ids.tolist(), "labels": sample.labels.tolist()}), file=file)
    list(pack_into(scratch / "drawn", settings.model_copy(update={"data": str(scratch / "drawn.jsonl")})))
    unpack(scratch / "drawn", None, flat := Path(tempfile.mkdtemp(dir=scratch)))
    batches = np.random.default_rng(0).choice(tokens.lengths, (100_000, 4))
    print(
        f"{len(drawn)} of {len(tokens.lengths)} chats, with {tokens.lengths[drawn].sum():,} tokens. "
        f"Over all of them, padded batches would be {1 - batches.mean() / batches.max(axis=1).mean():.0%} padding."
    )
    order, tokens = np.concatenate(list(step_rows(len(drawn), 4, None, 0, len(drawn)))), TokenFiles(flat)
    return str(scratch / "drawn"), [tokens.samples(index, index + 1) for index in order]


def as_rows(samples: list[TokenRow]) -> list[dict[str, list[int]]]:
    return [{"input_ids": sample.input_ids.tolist(), "labels": sample.labels.tolist()} for sample in samples]


class Turns(transformers.TrainerCallback):
    """Keeps the wall time of each step of a Trainer, and gives its rival a turn after it."""

    def __init__(self, rival: Callable[[], None]) -> None:
        self.times: list[float] = []
        self._rival, self._start = rival, 0.0

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter() - self._start)
        self._rival()
        self._start = time.perf_counter()


def with_trainer(job: Job, tokenizer_name: str, samples: list[TokenRow], turns: Turns) -> list[float]:
    """The Trainer does the same work: no clipping, schedule, logging or saving."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name, padding_side="right")
    tokenizer.pad_token = tokenizer.eos_token
    same = {"max_grad_norm": 0, "lr_scheduler_type": "constant", "learning_rate": 2e-5, "weight_decay": 0.01}
    order = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "train_sampling_strategy": "sequential"}
    trainer = transformers.Trainer(
        Blueprint(job.config).build(CPU, torch.float32, None),
        transformers.TrainingArguments(str(job.folder), optim="adamw_torch_fused", **QUIET, **same, **order),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        as_rows(samples),
        callbacks=[turns],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return turns.times


def rivals(scratch: Path, options: argparse.Namespace) -> None:
    """One epoch of the same chats each. The first step of each is warm-up."""
    data, samples = draw_chats(scratch, options)
    common = {"model": options.model, "data": data, "epochs": 1, "warmup": 1}
    jobs = {"padded": Job(scratch, batching="padded", batch_size=4, **common), "packed": Job(scratch, **common)}
    times: dict[str, list[float]] = defaultdict(list)

    def catch_up() -> None:
        times["padded"].append(seconds(jobs["padded"].advance))
        while not (done := jobs["packed"].steps) or done[-1].epoch < jobs["padded"].steps[-1].epoch:
            times["packed"].append(seconds(jobs["packed"].advance))

    times["Trainer"] = with_trainer(jobs["padded"], options.tokenizer, samples, Turns(catch_up))
    rates = {}
    for name, job in {"Trainer": jobs["padded"], **jobs}.items():
        tokens, slots = (sum(getattr(row, count) for row in job.steps[1:]) for count in ("tokens", "padded_tokens"))
        rates[name] = tokens / sum(times[name][1:])
        print(
            f"{name}: {rates[name]:.1f} real tokens/s over {len(job.steps) - 1} steps, {1 - tokens / slots:.0%} padding"
        )
    turns = [theirs / ours for theirs, ours in zip(times["Trainer"][1:], times["padded"][1:], strict=True)]
    print(
        f"padded over Trainer: {rates['padded'] / rates['Trainer']:.3f} (by step, {min(turns):.2f} to {max(turns):.2f})"
    )
    print(f"packed over padded: {rates['packed'] / rates['padded']:.3f}")


def beside_trl(scratch: Path, options: argparse.Namespace) -> None:
    """Two epochs of the same chats each, a pack a step, with clipping. The first epoch is warm-up."""
    import datasets
    import trl

    data, samples = draw_chats(scratch, options)
    job = Job(scratch, model=options.model, data=data, warmup=0, iterations=10**6, **TUNED)
    ours: list[float] = []
    turns = Turns(lambda: ours.append(seconds(job.advance)))
    same = {"max_grad_norm": 1.0, "lr_scheduler_type": "constant", "weight_decay": 0.01, "optim": "adamw_torch_fused"}
    fastest = {"bf16": False, "gradient_checkpointing": False, "torch_compile": options.compile_trl}
    packs = {"packing": True, "max_length": options.max_length, "per_device_train_batch_size": 1, "num_train_epochs": 2}
    trainer = trl.SFTTrainer(
        Blueprint(job.config).build(CPU, torch.float32, None),
        trl.SFTConfig(str(job.folder), **QUIET, **same, **fastest, **packs),
        train_dataset=datasets.Dataset.from_list(as_rows(samples)),
        processing_class=transformers.AutoTokenizer.from_pretrained(options.tokenizer),
        callbacks=[turns],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    while job.steps[-1].epoch < 2:
        ours.append(seconds(job.advance))
    tokens = sum(len(sample.input_ids) for sample in samples)
    if (packed := sum(map(len, trainer.train_dataset["input_ids"]))) != tokens:
        raise RuntimeError(f"TRL packed {packed} of the {tokens} tokens.")
    epochs = {
        "SFTTrainer": turns.times[len(turns.times) // 2 :],
        "tuned": [each for each, step in zip(ours, job.steps, strict=True) if 1 < step.epoch <= 2],
    }
    for name, times in epochs.items():
        print(f"{name}: {tokens / sum(times):.1f} real tokens/s over {len(times)} steps")
    print(f"tuned over SFTTrainer of TRL {trl.__version__}: {sum(epochs['SFTTrainer']) / sum(epochs['tuned']):.3f}")


def peak_bytes(scratch: Path, loss: str) -> float:
    shape = {"gpus": 0, "ranks": 1, "threads": torch.get_num_threads(), "architecture": {"vocab_size": 128_256}}
    config = Train(model="preset:llama-small", sequence_length=2048, loss=loss, warmup=1, iterations=1, **shape)
    records: list[dict[str, Any]] = []
    if error := run_rank(Rank("train", config, 0, str(scratch)), lambda _, values: records.append(values)).error:
        raise RuntimeError(error)
    return next(each["value"] for each in records if each.get("metric") == "peak_memory_bytes")


def memory(scratch: Path) -> None:
    """Each loss gets a fresh process, whose whole resident memory counts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        standard, chunked = pool.map(partial(peak_bytes, scratch), ["standard", "chunked"])
    print(
        f"With 128,256 tokens in the vocabulary, a step peaks at {standard / 1e9:.2f} GB, and with the chunked loss "
        f"at {chunked / 1e9:.2f} GB: {1 - chunked / standard:.0%} less."
    )


if __name__ == "__main__":
    parts = {"overhead": overhead, "memory": memory, "trainer": rivals, "trl": beside_trl}
    parts |= {"bfloat16-loss": learning, "bfloat16-cost": update_costs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="The parts trainer and trl need them.")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--model", default="preset:llama-small")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-length", type=int, default=2048)
    parser.add_argument("--samples", type=int, default=96)
    parser.add_argument("--compile-trl", action="store_true", help="Let TRL compile its model too.")
    parser.add_argument("--real-model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="For the bfloat16 parts.")
    parser.add_argument("--optimizer", default="adamw", help="For the bfloat16 parts.")
    parser.add_argument("--steps", type=int, default=24, help="For bfloat16-loss.")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            if name in ("overhead", "memory"):
                parts[name](Path(folder))
            elif options.files or name.startswith("bfloat16"):
                parts[name](Path(folder), options)
