"""Real training trials in a process that has imported torch already, stored as a run for the views to judge."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source
from benchloom._runs.run import Run
from benchloom._store.columns import COLUMNS
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.packing.config import Pack
from benchloom.tasks.packing.pipeline import pack_into
from benchloom.tasks.worker.rank import Rank, run_rank

Records = dict[str, list[dict[str, Any]]]

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VOCABULARY = 4096
_SHAPE = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL_LLAMA = {
    "model": "preset:llama-small",
    "architecture": _SHAPE | {"num_key_value_heads": 4, "head_dim": 32, "vocab_size": _VOCABULARY},
    "gpus": 0,
    "threads": 1,
}


def skewed_packs(folder: Path, samples: int, max_length: int) -> str:
    """Pack random tokens. The lengths are log-normal, as those of chats are, and half of each sample is its answer."""
    generator = np.random.default_rng(0)
    with (folder / "samples.jsonl").open("w") as file:
        for length in generator.lognormal(np.log(max_length / 10), 0.9, samples).clip(4, max_length).astype(int):
            tokens = generator.integers(_VOCABULARY, size=length).tolist()
            print(
                json.dumps({"input_ids": tokens, "labels": [-100] * (length // 2) + tokens[length // 2 :]}), file=file
            )
    settings = Pack(data=str(folder / "samples.jsonl"), tokenizer=TOKENIZER, max_length=max_length, cache=False)
    list(pack_into(folder / "packs", settings))
    return str(folder / "packs")


def train_rank(config: Train, scratch: Path, rank: int = 0) -> Records:
    """Run a rank as a campaign does, and return its rows by table."""
    transformers.logging.set_verbosity_error()
    records: Records = defaultdict(list)
    scratch.mkdir(exist_ok=True)
    outcome = run_rank(Rank("train", config, 0, str(scratch), rank), lambda topic, row: records[topic].append(row))
    if outcome.error:
        raise RuntimeError(outcome.error)
    return {table: [row | {"rank": rank} for row in rows] for table, rows in records.items() if table in COLUMNS}


def store(results: Path, cases: dict[str, list[list[Records]]]) -> None:
    """Store one run. It has a step for each case, which is a list of repeats, and each of those a list of ranks."""
    run = Run(results, make_plan(Source("benchmark", Path(), {"name": "train", "steps": {"g": {"kind": "gemm"}}}), []))
    tables: Records = defaultdict(list)
    for name, repeats in cases.items():
        for repeat, ranks in enumerate(repeats):
            key = {"trial_id": f"{name}-{repeat}"}
            case = {"case_id": name, "step": name, "kind": "train", "params": "{}", "traits": Train.traits()}
            tables["trials"].append(key | case | {"repeat": repeat, "attempt": 0, "status": "ok"})
            for records in ranks:
                for table, rows in records.items():
                    tables[table] += [row | key for row in rows]
    for table, rows in tables.items():
        run.write(table, "part", rows)
    run.set_status("ok")
