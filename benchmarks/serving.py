"""How accurate the serving client is, how it agrees with llama.cpp and GuideLLM, and how much load it can make.

python benchmarks/serving.py [PART ...] --gguf FILE --guidellm PROGRAM

The parts are accuracy, agreement, cost and streams. `agreement` needs llama-server on the PATH, and MODEL as a GGUF
file. It and `cost` need GuideLLM, installed in an environment of its own, and MODEL's tokenizer in the hub's cache.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import httpx
import numpy as np
import paced_server
import psutil

from benchloom._store.views import open_runs, run_folders
from benchloom.tasks.processes.environment import free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS_CORE, SERVERS_CORE = (sorted(os.sched_getaffinity(0))[index] for index in (0, -1))
ROUNDS, TOKENS = 3, 24
# Each server's pace, and the load on it. Every stream opens with an empty chunk.
SCENES = {
    "a token in each chunk": ({}, {"concurrency": 8}),
    "four tokens in each chunk": ({"per_chunk": 4}, {"concurrency": 8}),
    "reasoning first": ({"reasoning": 8}, {"concurrency": 8}),
    "an open loop at three times its capacity": ({"slots": 4}, {"rate": 40}),
}


def start(command: list[str], folder: Path) -> subprocess.Popen[bytes]:
    """Start a client on a core of its own. It may ask nothing of the hub."""
    with (folder / "log").open("w") as log:
        pin = partial(os.sched_setaffinity, 0, {CLIENTS_CORE})
        env = os.environ | {"HF_HUB_OFFLINE": "1"}
        return subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, preexec_fn=pin)


def finish(process: subprocess.Popen[bytes], folder: Path) -> None:
    if process.wait():
        sys.exit((folder / "log").read_text())


def benchloom(url: str, **keys: Any) -> list[str]:
    settings = [f"--set={key}={json.dumps(value)}" for key, value in {"url": url, "model": MODEL, **keys}.items()]
    return [sys.executable, "-m", "benchloom", "trial", "serving", *settings, "--results", "results"]


def guidellm(
    program: str, url: str, *, concurrency: int, requests: int, input_tokens: int, output_tokens: int
) -> list[str]:
    options = {
        "backend": f"kind=openai_http,target={url.removesuffix('/v1')},model={MODEL}",
        "profile": f"kind=concurrent,streams={concurrency}",
        "constraint": f"kind=max_requests,count={requests}",
        "data": f"kind=synthetic_text,prompt_tokens={input_tokens},output_tokens={output_tokens}",
        "output": "kind=json,path=guidellm.json",
        "seed": f"kind=static,value={time.time_ns() % 2**31}",  # Or llama.cpp would have its prompts cached.
    }
    return [program, "run", "--disable-console", *(f"--{name}={value}" for name, value in options.items())]


@contextmanager
def ran(command: list[str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        finish(start(command, Path(name)), Path(name))
        yield Path(name)


def measured(url: str, **keys: Any) -> tuple[dict[str, float], list[SimpleNamespace]]:
    """The figures of one `benchloom trial`, and its measured requests."""
    with ran(benchloom(url, **keys)) as folder, open_runs(run_folders(folder / "results")) as connection:
        figures = dict(connection.execute("select metric, value from summary").fetchall())
        requests = connection.sql("from requests where not warmup order by due_seconds").to_arrow_table()
        return figures, [SimpleNamespace(**row) for row in requests.to_pylist()]


def accuracy(_: argparse.Namespace) -> None:
    ttft, tpot = 0.1, 0.01
    for scene, (pace, load) in SCENES.items():
        with (
            tempfile.NamedTemporaryFile() as journal,
            paced_server.running(ttft=ttft, tpot=tpot, journal=journal.name, **pace) as url,
        ):
            figures, requests = measured(url, output_tokens=TOKENS, requests=40, limits={"latency": 60}, **load)
            gaps = [np.diff(json.loads(line)["times"]) for line in journal.readlines()[-len(requests) :]]
        known = truth(requests, ttft, tpot, pace, load)
        # The server's timers are late by a part of a gap, so the true gaps are those that it recorded.
        known |= {f"gap_p{share}_seconds": float(np.percentile(gaps, share)) for share in (50, 99)}
        errors = {name: (figures[name], true) for name, true in known.items()}
        misses = [
            name
            for name, (seen, true) in errors.items()
            if abs(seen - true) > max(0.05 * true, 0.002 * name.endswith("_seconds"))
        ]
        print(f"\n{scene}: {f'{misses} are off' if misses else 'all within 5% or 2 ms'}")
        for name, (seen, true) in errors.items():
            print(f"  {name:26} {seen:10.4f} for a true {true:10.4f}  {seen / true - 1:+.1%}")


def truth(
    requests: list[SimpleNamespace], ttft: float, tpot: float, pace: dict[str, int], load: dict[str, int]
) -> dict[str, float]:
    """What a client that took no time would measure. In an open loop, the due times decide how long the queue is."""
    size = pace.get("per_chunk", 1)
    service = ttft + tpot * (TOKENS - size)
    waits, wall = [0.0], service * math.ceil(len(requests) / load.get("concurrency", 1))
    if "rate" in load:
        waits, free = [], [0.0] * pace["slots"]
        for due in (each.due_seconds for each in requests):
            begin = max(due, free.pop(0))
            waits.append(begin - due)
            free.append(begin + service)
        wall = free[-1] - requests[0].due_seconds
    figures = dict.fromkeys(("requests_per_second", "goodput_per_second"), len(requests) / wall)
    figures["tokens_per_second"] = TOKENS * len(requests) / wall
    for share in (50, 99):
        wait = float(np.percentile(waits, share))
        delays = {"ttft": wait + ttft, "latency": wait + service, "tpot": tpot}
        figures |= {f"{name}_p{share}_seconds": value for name, value in delays.items()}
    return figures | ({"first_answer_p50_seconds": ttft + tpot * pace["reasoning"]} if "reasoning" in pace else {})


@contextmanager
def llama_server(gguf: str, log: IO[bytes]) -> Iterator[str]:
    port = free_port()
    command = ["llama-server", "-m", gguf, "--port", str(port), "--threads", "1", "--parallel", "1", "--offline"]
    pin = partial(os.sched_setaffinity, 0, {SERVERS_CORE})
    with subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=pin) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.HTTPError):
                    httpx.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def agreement(options: argparse.Namespace) -> None:
    load = {"concurrency": 1, "requests": 6, "input_tokens": 32, "output_tokens": TOKENS}
    names = ("ttft_p50_seconds", "tpot_p50_seconds", "latency_p50_seconds", "tokens_per_second")
    names += ("server's prompt tokens", "server's prefill seconds", "server's decoding seconds")
    own, peers, requests = [], [], []
    with tempfile.NamedTemporaryFile() as log, llama_server(options.gguf, log) as url:
        for _ in range(ROUNDS):
            figures, more = measured(url, **load)
            own.append([figures[name] for name in names[:4]] + logged(Path(log.name), load["requests"]))
            requests += more
            with ran(guidellm(options.guidellm, url, **load)) as folder:
                report = json.loads((folder / "guidellm.json").read_text())
            peers.append(guidellms_figures(report) + logged(Path(log.name), load["requests"]))
    print(f"\nBeside llama.cpp's own timings, over {len(requests)} requests (median, and the furthest):")
    spans = {
        "first token": [(each.ttft_seconds, each.server_prefill_seconds) for each in requests],
        "the rest": [(each.latency_seconds - each.ttft_seconds, each.server_decode_seconds) for each in requests],
    }
    for name, pairs in spans.items():
        ratios = [client / server for client, server in pairs]
        furthest = max(ratios, key=lambda ratio: abs(ratio - 1))
        extra = 1000 * statistics.median(client - server for client, server in pairs)
        print(f"  {name:12} {statistics.median(ratios):.3f} ({extra:+.1f} ms), {furthest:.3f}")
    print(f"Beside GuideLLM, in {ROUNDS} alternating rounds (mean ± standard deviation):")
    for name, ours, theirs in zip(names, np.transpose(own), np.transpose(peers), strict=True):
        shown = [f"{each.mean():.4g} ± {each.std(ddof=1):.2g}" for each in (ours, theirs)]
        print(f"  {name:26} {shown[0]:20} {shown[1]:20} ratio {ours.mean() / theirs.mean():.3f}")


def logged(log: Path, requests: int) -> list[float]:
    """What llama.cpp logged of its last requests: the medians of the tokens that it had to read, and of its times."""
    pattern = r"prompt eval time = *([\d.]+) ms / *(\d+) tokens.*\n.*eval time = *([\d.]+) ms"
    prefill, tokens, decoding = np.median(np.array(re.findall(pattern, log.read_text())[-requests:], float), axis=0)
    return [tokens, prefill / 1000, decoding / 1000]


def guidellms_figures(report: dict[str, Any]) -> list[float]:
    """Its inter-token latency is what Benchloom and vLLM call the time per output token."""
    metrics = report["benchmarks"][0]["metrics"]
    ttft, tpot, latency = (
        metrics[name]["successful"]["median"]
        for name in ("time_to_first_token_ms", "inter_token_latency_ms", "request_latency")
    )
    return [ttft / 1000, tpot / 1000, latency, metrics["output_tokens_per_second"]["successful"]["mean"]]


def cost(options: argparse.Namespace) -> None:
    load = {"concurrency": 64, "requests": 64 * 5, "input_tokens": 32, "output_tokens": 100}
    clients = {"Benchloom": partial(benchloom, warmup=0), "GuideLLM": partial(guidellm, options.guidellm)}
    rates = {name: chunks_per_cpu_second(client, load) for name, client in clients.items()}
    print(f"\nChunks per CPU second: {', '.join(f'{name} {rate:,.0f}' for name, rate in rates.items())}")
    print(f"  ratio {rates['Benchloom'] / rates['GuideLLM']:.2f}")


def chunks_per_cpu_second(client: Any, load: dict[str, int]) -> float:
    """Of all the client's processes, between the first round of replies and the fourth. Start-up is left out."""
    with tempfile.TemporaryDirectory() as name:
        (journal := Path(name, "journal")).touch()
        with paced_server.running(ttft=0.02, tpot=0.02, journal=str(journal)) as url:
            process, marks = start(client(url, **load), Path(name)), []
            for replies in (load["concurrency"], 4 * load["concurrency"]):
                while (done := journal.read_bytes().count(b"\n")) < replies and process.poll() is None:
                    time.sleep(0.02)
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                marks.append((done * load["output_tokens"], sum(sum(each.cpu_times()[:2]) for each in family)))
            finish(process, Path(name))
    chunks, seconds = np.subtract(marks[1], marks[0])
    return float(chunks / seconds)


def streams(_: argparse.Namespace) -> None:
    """Each reply takes 5 s."""
    print()
    for chunks, load in product((10, 20), ({"rate": 102, "duration": 15}, {"concurrency": 500, "requests": 1500})):
        with paced_server.running(ttft=1 / chunks, tpot=1 / chunks) as url:
            figures, requests = measured(url, output_tokens=5 * chunks, warmup=0, **load)
        middle = requests[len(requests) // 2].due_seconds
        open_streams = sum(each.due_seconds <= middle < each.ended_seconds for each in requests)
        late = np.percentile([each.sent_seconds - each.due_seconds for each in requests], 99)
        print(
            f"{load}: {open_streams} streams of {chunks} chunks a second, "
            f"p99 lag {1000 * figures['client_lag_p99_seconds']:.1f} ms, "
            f"p99 sent {1000 * late:.1f} ms late, {figures['error_share']:.0%} failed"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, agreement, cost, streams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--gguf", default="smol.gguf")
    parser.add_argument("--guidellm", default="guidellm")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {SERVERS_CORE})  # The paced server inherits this.
    for part in arguments.parts:
        parts[part](arguments)
