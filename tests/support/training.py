"""What the tests of training share: literal packs, a fake clock, gradients, and ranks in processes of their own."""

import faulthandler
import gc
import json
import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from tiny import byte_tokenizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.packs import PackedSamples
from benchloom.tasks.worker.rank import Rank, run_rank

# DDP holds its process group. Freeing it joins gloo's threads under the GIL, which one of them may be waiting for.
_ALIVE = []


def sample(length, targets=None, first=3):
    """Token ids and labels. The last `targets` tokens are trained on, or else all but the first."""
    ids = [(first + 7 * n) % 250 for n in range(length)]
    unsupervised = length - (length - 1 if targets is None else targets)
    return ids, [-100] * unsupervised + ids[unsupervised:]


def write_packs(folder, *packs):
    """Each pack is a list of samples, and gets a row group of its own."""
    rows = [
        {
            "input_ids": [token for ids, _ in pack for token in ids],
            "labels": [label for _, labels in pack for label in labels],
            "seq_lengths": [len(ids) for ids, _ in pack],
        }
        for pack in packs
    ]
    Path(folder, "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), Path(folder, "data", "train-00000.parquet"), row_group_size=1)
    Path(folder, "stats.json").write_text(json.dumps({"format_version": 1}))
    return str(folder)


@contextmanager
def gradients():
    """A list that gets the whole gradient, as one vector, of each update made in the block."""
    seen = []

    def note(optimizer, *_):
        grads = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
        seen.append(torch.cat([getattr(grad, "full_tensor", grad.clone)().flatten().cpu() for grad in grads]))

    with register_optimizer_step_pre_hook(note):
        yield seen


def one_at_a_time(model_folder, samples):
    """The mean loss over the samples' targets and its gradient, from transformers alone."""
    from transformers import AutoModelForCausalLM

    model, total, targets = AutoModelForCausalLM.from_pretrained(model_folder), 0, 0
    for ids, labels in samples:
        logits = model(torch.tensor([ids])).logits[0, :-1]
        total = total + torch.nn.functional.cross_entropy(logits, torch.tensor(labels[1:]), reduction="sum")
        targets += sum(label != -100 for label in labels[1:])
    (total / targets).backward()
    return total.item() / targets, torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


class FakeTime:
    """Stands still, but for each update of an optimizer, which takes the next of `steps` seconds, or else one."""

    def __init__(self, monkeypatch):
        self.now, self.steps = 0.0, []
        monkeypatch.setattr(Clock, "now", lambda _: self.now)

    def __enter__(self):
        self._hook = register_optimizer_step_pre_hook(lambda *_: self.pass_(self.steps.pop(0) if self.steps else 1))
        return self

    def __exit__(self, *_):
        self._hook.remove()

    def pass_(self, seconds):
        self.now += seconds


def run_out_above(monkeypatch, slots):
    """A Llama runs out of memory with more token slots than this."""
    from transformers import LlamaModel

    def forward(model, input_ids, **inputs):
        if input_ids.numel() > slots:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(model, input_ids, **inputs)

    real = LlamaModel.forward
    monkeypatch.setattr(LlamaModel, "forward", forward)


def trainer(model, samples, *callbacks, collate=None, **arguments):
    """A real Trainer that takes the samples in order."""
    import transformers

    rows = [{"input_ids": ids, "labels": labels} for ids, labels in samples]
    if isinstance(model, str):
        model = transformers.AutoModelForCausalLM.from_pretrained(model)
    defaults = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "num_train_epochs": 1, "logging_steps": 1}
    settings = transformers.TrainingArguments("out", train_sampling_strategy="sequential", **defaults | arguments)
    collate = collate or transformers.DataCollatorForSeq2Seq(byte_tokenizer())
    return transformers.Trainer(model, settings, collate, rows, rows[:2], callbacks=list(callbacks))


def on_ranks(folder, jobs, ranks=2):
    """Run each job, a dict of `train` settings, on the same processes. Returns each job's records, rank by rank."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    processes = [subprocess.Popen([sys.executable, __file__, folder, str(rank), str(ranks)]) for rank in range(ranks)]
    try:
        assert [process.wait(600) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
    results = [pickle.loads((folder / f"rank-{rank}").read_bytes()) for rank in range(ranks)]
    return {name: [result[name] for result in results] for name in jobs}


def _plant_delays(patch, per_token=0, per_batch=0):
    """Move this rank's clock on in each forward pass and for each batch, and in FSDP's collectives."""
    from torch.distributed.fsdp._fully_shard import _fsdp_param_group
    from transformers import LlamaModel

    def delay(owner, name, seconds):
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda *a, **k: delays.append(seconds(k)) or real(*a, **k))

    delays, clock = [], time.perf_counter
    patch.setattr(time, "perf_counter", lambda: clock() + sum(delays))
    delay(LlamaModel, "forward", lambda inputs: per_token * inputs["input_ids"].numel())
    delay(PackedSamples, "batch", lambda _: per_batch)
    for collective in ("foreach_all_gather", "foreach_all_gather_copy_out", "foreach_reduce"):
        delay(_fsdp_param_group, collective, lambda _: 1000)


def _job(scratch, rank, ranks, fake_steps=None, delays=None, room=None, **settings):
    config, records = Train(**{"gpus": 0, "ranks": ranks, "threads": 1, **settings}), defaultdict(list)
    with pytest.MonkeyPatch.context() as patch, gradients() as records["gradients"], ExitStack() as stack:
        if fake_steps:
            stack.enter_context(FakeTime(patch)).steps = [fake_steps[rank]] * 100
        if room:
            run_out_above(patch, room[rank])
        if delays:
            _plant_delays(patch, **delays[rank])
        outcome = run_rank(Rank("train", config, 0, str(scratch), rank), lambda topic, row: records[topic].append(row))
    assert outcome.status == "ok", outcome.error
    return dict(records)


def _trainer_job(scratch, rank, ranks, trainer_results, model, **_):
    from benchloom import ThroughputCallback

    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "OMP_NUM_THREADS": 1}
    os.environ.update({name: str(value) for name, value in launcher.items()}, MASTER_ADDR="127.0.0.1")
    store = torch.distributed.FileStore(str(scratch / "rendezvous"), ranks)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    callback = ThroughputCallback(warmup=0, results=trainer_results)
    job = trainer(model, map(sample, range(3, 11)), callback, per_device_train_batch_size=2, ddp_backend="gloo")
    figures = job.train().metrics
    _ALIVE.append(job)
    torch.distributed.destroy_process_group()
    return {
        "figures": figures,
        "results": trainer_results,
        "losses": [log["loss"] for log in job.state.log_history[:-1]],
    }


if __name__ == "__main__":
    folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    os.chdir(folder)
    gc.freeze()
    faulthandler.dump_traceback_later(590)  # Where a rank hangs, just before `on_ranks` gives up.
    done = {}
    for name, job in pickle.loads((folder / "jobs").read_bytes()).items():
        (folder / name).mkdir(exist_ok=True)
        done[name] = (_trainer_job if "trainer_results" in job else _job)(folder / name, rank, ranks, **job)
    (folder / f"rank-{rank}").write_bytes(pickle.dumps(done))
    while len(list(folder.glob("rank-*"))) < ranks:  # Leaving would cut off a rank that is still receiving.
        time.sleep(0.05)
    os._exit(0)
