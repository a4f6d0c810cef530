"""Runs all that needs a GPU on this machine, with no network, and leaves one table for docs/benchmarks/gpu.md.

With no GPU it runs the same on the CPU, scaled down. It exits with 1 if a check failed or missed its aim.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpu_table import Figure, as_markdown, or_failure

import benchloom
from benchloom.tasks.hardware import nvml

ROOT = Path(__file__).parent.parent
AIM_SECONDS = 480
STAGE_SECONDS = {"gpu": 420, "cpu": 900}  # A stage that takes longer has hung.

# By card, what plain torch reaches: a bfloat16 product of size 8192 in TFLOP/s, and a copy in GB/s.
REFERENCES = {"NVIDIA H100 80GB HBM3": (796.0, 3000.0), "NVIDIA H200": (788.0, 4300.0)}
AS_THE_REFERENCE = {"gemm.precision": "bfloat16", "gemm.iterations": 10}  # A longer load would lower the clocks.
UNFAIR = ("allocator-retries", "attention-loop")  # With these flags, a step's time is not that of its work.

SHORT_NODE_CHECK = {
    "gpu": {
        **AS_THE_REFERENCE,
        "burn.duration": 5,
        "resnet.precision": "float16",
        "resnet.warmup": 3,
        "resnet.iterations": 10,
    },
    "cpu": {
        **AS_THE_REFERENCE,
        "burn.duration": 0.2,
        "resnet.precision": "float32",
        "memory-bandwidth.size_bytes": 2**20,
        "attention.heads": 1,
    },
}


@dataclass(frozen=True)
class Machine:
    name: str
    kind: str  # gpu or cpu
    folder: Path  # For the logs and the results.

    def run(self, log: str, *arguments: Any) -> tuple[int, str]:
        """Run Python. Gives its exit code and its standard output. Both of its streams go into the log."""
        path = self.folder / f"{log}.log"
        with path.open("a") as file, tempfile.TemporaryFile("w+") as output:
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=output, stderr=file, cwd=ROOT, start_new_session=True)
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STAGE_SECONDS[self.kind])
            finally:
                _end(process)
            output.seek(0)
            file.write(printed := output.read())
        return process.returncode, printed

    def campaign(self, name: str, *arguments: Any) -> Figure:
        """Run it through Prefect and Ray, into a results folder of this name."""
        code, _ = self.run(name, "-m", "benchloom", "run", *arguments, "--results", self.folder / name)
        counts = self.query(name, "select count(*) || ' ' || status from trials group by status order by status")
        figure = Figure(f"{name}, through Prefect and Ray", "trials: " + ", ".join(text for (text,) in counts))
        return failed(figure, code, name) if code else figure

    def query(self, name: str, sql: str) -> list[tuple[Any, ...]]:
        if not (self.folder / name).exists():
            return []
        with benchloom.connect(self.folder / name) as connection:
            return connection.execute(sql).fetchall()


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGINT, signal.SIGKILL):  # On the first, pytest still writes its report.
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)


def failed(figure: Figure, code: int, log: str) -> Figure:
    return figure._replace(outcome="failed", note=f"It exited with {code}. See {log}.log.")


def tests(machine: Machine) -> Iterator[Figure]:
    report = machine.folder / "tests.xml"
    code, _ = machine.run("tests", "-u", "-m", "pytest", "-m", "gpu", "--durations=10", f"--junitxml={report}")
    figure = Figure("pytest -m gpu")
    if report.exists():
        counts = ElementTree.parse(report).getroot()[0].attrib
        skipped, bad = int(counts["skipped"]), int(counts["failures"]) + int(counts["errors"])
        passed = int(counts["tests"]) - skipped - bad
        outcome = "ok" if passed else "skipped" if machine.kind == "cpu" else "failed"
        figure = figure._replace(measured=f"{passed} passed, {bad} failed, {skipped} skipped", outcome=outcome)
    yield failed(figure, code, "tests") if code else figure


def node_check(machine: Machine) -> Iterator[Figure]:
    settings = [f"--set=steps.{key}={value}" for key, value in SHORT_NODE_CHECK[machine.kind].items()]
    yield machine.campaign("node-check", "node-check", *settings)
    results = f"--results={machine.folder / 'node-check'}"
    code, printed = machine.run("node-check", "-m", "benchloom", "diagnose", "latest", results, "--format=jsonl")
    verdicts = [json.loads(line)["verdict"] for line in printed.splitlines()]
    figure = Figure("diagnose", f"{verdicts.count('defective')} defect(s), {verdicts.count('warning')} warning(s)")
    yield failed(figure, code, "node-check") if code else figure
    yield from _beside_references(machine)


def _beside_references(machine: Machine) -> Iterator[Figure]:
    """Of several GPUs, the slowest counts."""
    figures = {
        "gemm, bfloat16": ("TFLOP/s", "flops_per_second / 1e12", "step = 'gemm'"),
        "copy": ("GB/s", "bytes_per_second / 1e9", "step = 'memory-bandwidth' and series = 'copy'"),
    }
    references = REFERENCES.get(machine.name, (None, None))
    for (name, (unit, column, where)), reference in zip(figures.items(), references, strict=True):
        [(value,)] = machine.query("node-check", f"select min({column}) from micro_summary where {where}")
        check = f"node-check's {name}"
        if value is None:
            yield Figure(check, outcome="failed" if reference else "skipped", note="It was not measured.")
        elif reference:
            yield Figure.beside(check, value, unit, "reference", reference, at_least=0.97, at_most=1.03)
        else:
            yield Figure(check, f"{value:.4g} {unit}", outcome="skipped", note="This device has no reference figure.")


def campaign(machine: Machine) -> Iterator[Figure]:
    path = machine.folder / "campaign.yaml"
    path.write_text(json.dumps({"name": "gpu-check", "steps": _steps(machine)}, indent=1))
    yield machine.campaign("campaign", path)
    rates = dict(machine.query("campaign", "select params ->> 'batching', tokens_per_second from train_summary"))
    if rates.keys() == {"packed", "padded"}:
        figure = Figure.beside("train, llama-small, packed", rates["packed"], "tokens/s", "padded", rates["padded"])
        flags = machine.query("campaign", "select distinct unnest(flags) from train_summary order by all")
        unfair = ", ".join(flag for (flag,) in flags if flag in UNFAIR)
        yield figure._replace(outcome="failed", note=f"It is flagged {unfair}.") if unfair else figure
    paths = "select details ->> 'decoding', details ->> 'decoding_reason' from trials where kind = 'seq2seq'"
    for decoding, reason in machine.query("campaign", paths):
        is_right = decoding == {"gpu": "cuda-graphs", "cpu": "eager"}[machine.kind]
        yield Figure(
            "the campaign's decoding", decoding or "", outcome="ok" if is_right else "failed", note=reason or ""
        )
    yield from _profiles(machine)


def _profiles(machine: Machine) -> Iterator[Figure]:
    """CUDA events time a product, and the profiler times its kernels, so each checks the other."""
    clock = {"gpu": "device", "cpu": "host"}[machine.kind]
    product = f"""
        select
            (select sum({clock}_seconds) from call_paths inner join trials using (trial_id)
                where step = 'product' and 'aten::mm' in list_append(stack, name)),
            (select value from summary where step = 'product' and metric = 'median_seconds')
    """
    for profiled, timed in machine.query("campaign", product):
        if not (profiled and timed):
            yield Figure("profile of gemm", outcome="failed", note="It has none. See its trial's details.")
            continue
        figure = Figure.beside("profile of gemm", profiled * 1e3, "ms", "timed", timed * 1e3)
        is_near = abs(profiled / timed - 1) <= 0.15
        yield figure if clock == "host" else figure._replace(aim="within 15%", outcome="ok" if is_near else "missed")
    options = "--all", "--format", "json", "--results", machine.folder / "campaign"
    code, printed = machine.run("campaign", "-m", "benchloom", "explain", *options)
    step = "train" if machine.kind == "gpu" else "product"  # A CPU would take long over the further training steps.
    rows = [row for row in json.loads("[]" if code else printed) if (row["step"], row["clock"]) == (step, clock)]
    operators = {row["name"] for row in rows if row["category"] == "operator"}
    figure = Figure(f"explain, for {step}", f"{len(operators)} operators with {clock} time")
    yield figure if "aten::mm" in operators else failed(figure, code, "campaign")


def _steps(machine: Machine) -> dict[str, Any]:
    """On the docstrings of Python's own library, with a tokenizer made from them."""
    from benchloom._core.data_source import DOCSTRINGS
    from benchloom.tasks.data.docstrings import docstrings
    from benchloom.tasks.decoding.presets import Preset
    from benchloom.tasks.decoding.standins import standin_tokenizer

    texts = list(chain.from_iterable(docstrings()))
    standin_tokenizer(Preset("t5", {"vocab_size": 8000}, 512), texts).save_pretrained(machine.folder / "tokenizer")
    on_gpu = machine.kind == "gpu"
    packs, samples = (32, 160) if on_gpu else (1, 5)  # A pack holds about five samples.
    train = {
        "kind": "train",
        "model": "preset:llama-small",
        "data": {"step": "pack"},
        "matrix": {"batching": ["packed", "padded"], "batch_size": [packs, samples]},
        "exclude": [{"batching": "packed", "batch_size": samples}, {"batching": "padded", "batch_size": packs}],
    }
    decode = {"kind": "seq2seq", "model": "preset:t5-base", "task": "summarization", "data": DOCSTRINGS}
    decode |= {"engine": "fast", "detokenizers": 1}
    if on_gpu:
        train |= {"precision": "bfloat16", "iterations": 20, "profile": True}
        decode |= {"precision": "bfloat16", "batch_size": 64, "limit": 256}
    else:
        train |= {"warmup": 1, "iterations": 1, "architecture": {"num_hidden_layers": 1}}
        decode |= {"limit": 2, "generation": {"min_length": 0, "max_new_tokens": 4}}
    pack = {"kind": "pack", "data": DOCSTRINGS, "tokenizer": "./tokenizer", "max_length": 512, "gpus": 0}
    product = {"kind": "gemm", "profile": True, "sizes": [8192 if on_gpu else 256]}
    return {"pack": pack, "train": train, "decode": decode, "product": product}


def benchmarks(machine: Machine) -> Iterator[Figure]:
    code, printed = machine.run("benchmarks", Path(__file__).with_name("gpu.py"))
    yield from (Figure(*json.loads(line)) for line in printed.splitlines() if line.startswith('["'))
    if code:
        yield failed(Figure("benchmarks/gpu.py"), code, "benchmarks")


STAGES = {"tests": tests, "node-check": node_check, "campaign": campaign, "benchmarks": benchmarks}


def this_machine(folder: Path) -> Machine:
    """Asked in a process of its own, as one that stayed on the GPU would flag every trial as sharing it."""
    code = """
from benchloom.tasks.hardware import device
count, fault = device.try_gpus()
assert not (fault and (count or device.nvml.driver())), fault
print(count, device.describe(device.select_device(0 if count else None))["device_name"])
"""
    asked = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if asked.returncode:
        sys.exit(asked.stderr.strip().rpartition("\n")[2])
    count, _, name = asked.stdout.strip().partition(" ")
    return Machine(name, "gpu" if int(count) else "cpu", folder)


def heading(machine: Machine) -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "transformers"))
    if machine.kind == "gpu":
        return f"On an {machine.name} with driver {nvml.driver().get('driver', 'unknown')}, {versions}."
    return f"Scaled down on a CPU ({machine.name}), with {versions}. No GPU code ran."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(STAGES), help=f"any of {', '.join(STAGES)}; by default, all")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check", help="gets a new folder for this check")
    given, start = parser.parse_args(), time.monotonic()
    if unknown := set(given.stages) - set(STAGES):
        parser.error(f"there is no stage {', '.join(unknown)}")
    (folder := given.out.absolute() / time.strftime("%Y%m%d-%H%M%S")).mkdir(parents=True)
    for name in ("RAY_ADDRESS", "PREFECT_API_URL"):  # This machine is what is checked.
        os.environ.pop(name, None)
    os.environ["HF_HUB_OFFLINE"] = "1"
    machine, figures, seconds = this_machine(folder), [], {}
    for name in given.stages:
        print(f"Checking {name}. Its log is {folder / name}.log", file=sys.stderr, flush=True)
        began = time.monotonic()
        figures += or_failure(name, STAGES[name](machine))
        seconds[name] = time.monotonic() - began
        # After each stage, so that a check which is cut short leaves what it had.
        table = [*figures, _duration(time.monotonic() - start, seconds, machine)]
        (folder / "table.md").write_text(text := f"{heading(machine)}\n\n{as_markdown(table)}")
    print(f"\n{text}\nThis table is in {folder / 'table.md'}")
    return int(any(figure.outcome in ("failed", "missed") for figure in table))


def _duration(total: float, seconds: dict[str, float], machine: Machine) -> Figure:
    stages = ", ".join(f"{name} {value:.0f} s" for name, value in seconds.items())
    figure = Figure("time taken", f"{total:.0f} s", note=stages)
    if machine.kind == "cpu":
        return figure
    return figure._replace(aim=f"under {AIM_SECONDS} s", outcome="ok" if total < AIM_SECONDS else "missed")


if __name__ == "__main__":
    sys.exit(main())
