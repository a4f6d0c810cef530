"""How faithful a replay is, how it agrees with AIPerf's, and how much memory a long trace takes.

python benchmarks/replay.py [PART ...] --trace FILE --aiperf PROGRAM

The parts are fidelity, peer and memory. FILE is in Mooncake's format. `peer` needs AIPerf, installed in an environment
of its own, and all files of SmolLM2-135M-Instruct in the hub's cache.
"""

import argparse
import json
import math
import os
import random
import resource
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import paced_server
import psutil
from serving import MODEL, SERVERS_CORE, benchloom, finish, measured, start

from benchloom._core.rows import Request
from benchloom._store.views import open_runs, run_folders
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.replay import Replay
from benchloom.tasks.kinds.serving.tally import Tally, merged

BLOCK = 512


def first_rows(options):
    with Path(options.trace).open() as file:
        return [json.loads(line) for line in islice(file, options.requests)]


def written(rows, folder):
    with (path := Path(folder, "trace.jsonl")).open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)


def hit_rate(rows):
    seen, hits = set(), 0
    for row in rows:
        known = next((place for place, block in enumerate(row["hash_ids"]) if block not in seen), math.inf)
        hits += min(row["input_length"], BLOCK * known)
        seen.update(row["hash_ids"])
    return hits / sum(row["input_length"] for row in rows)


def fidelity(options):
    rows, speed = first_rows(options), 4
    with tempfile.TemporaryDirectory() as folder, paced_server.running(cache=True, per_chunk=8) as url:
        figures, requests = measured(url, trace=written(rows, folder), speed=speed)
    sent = [each.sent_seconds for each in requests]
    pairs = {
        "span": (speed * (max(sent) - min(sent)), (rows[-1]["timestamp"] - rows[0]["timestamp"]) / 1000),
        "input tokens": (sum(each.input_tokens for each in requests), sum(row["input_length"] for row in rows)),
        "output tokens": (sum(each.output_tokens for each in requests), sum(row["output_length"] for row in rows)),
        "hit rate": (figures["cached_share"], hit_rate(rows)),
        "ideal hit rate": (figures["ideal_cached_share"], hit_rate(rows)),
    }
    print(f"\n{len(requests)} requests at speed {speed}:")
    for name, (seen, true) in pairs.items():
        print(f"  {name:16} {seen:14,.4f} for the trace's {true:14,.4f}  {seen / true - 1:+.2%}")


def usage(command, folder):
    """Run a client. Return the CPU seconds of all its processes, and the peak of their memory together."""
    process, seconds, peak = start(command, folder), {}, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    finish(process, folder)
    return sum(seconds.values()), peak


def peer(options):
    """AIPerf has no speed, so both get a file with a quarter of the times."""
    rows = [row | {"timestamp": row["timestamp"] // 4} for row in first_rows(options)]
    with tempfile.TemporaryDirectory() as name, paced_server.running(ttft=0.5, tpot=0.02) as url:
        folder, trace = Path(name), written(rows, name)
        costs = [usage(benchloom(url, trace=trace, server_metrics=False), folder)]
        with open_runs(run_folders(folder / "results")) as connection:
            own = dict(connection.execute("select metric, value from summary").fetchall())
        command = [options.aiperf, "profile", "--model", MODEL, "--url", url.removesuffix("/v1"), "--streaming"]
        command += ["--input-file", trace, "--custom-dataset-type", "mooncake_trace", "--fixed-schedule"]
        command += ["--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics", "--ui", "none"]
        costs.append(usage([*command, "--artifact-dir", "aiperf"], folder))
        theirs = json.loads((folder / "aiperf/profile_export_aiperf.json").read_text())
    delays = {"ttft": "time_to_first_token", "tpot": "inter_token_latency", "latency": "request_latency"}
    pairs = {
        f"{ours}_p{share}_seconds": theirs[name][f"p{share}"] / 1000
        for ours, name in delays.items()
        for share in (50, 99)
    }
    pairs["tokens_per_second"] = theirs["output_token_throughput"]["avg"]
    pairs["requests_per_second"] = theirs["request_throughput"]["avg"]
    print(f"\n{len(rows)} requests, by Benchloom and by AIPerf:")
    lines = {name: (own[name], value) for name, value in pairs.items()}
    lines |= {"CPU seconds": [cost[0] for cost in costs], "peak MB": [cost[1] / 1e6 for cost in costs]}
    for name, (ours, other) in lines.items():
        print(f"  {name:22} {ours:10.4g} {other:10.4g}  ratio {ours / other:.3f}")


def memory(options):
    """A million requests that are as long as the trace's, with half of their blocks new. None is sent."""
    rows, rng = first_rows(options), random.Random(0)

    def row(number):
        ids = (like := rng.choice(rows))["hash_ids"]
        own = range(1000 * number + len(ids) // 2, 1000 * number + len(ids))
        return like | {"timestamp": number, "hash_ids": [*ids[: len(ids) // 2], *own]}

    with tempfile.TemporaryDirectory() as folder:
        config = Serving.model_construct(trace=written(map(row, range(10**6)), folder), model="m", url="-")
        begun = time.process_time()
        replay = Replay(SimpleNamespace(rank=0, world_size=1), config.model_copy(update={"unique_prompts": "trial"}))
    facts, offsets = list(replay.facts())[-1].facts["trace"], replay.offsets(10**6, 1000, "")
    ready, tally = time.process_time() - begun, Tally(None)
    for due in offsets:
        tally.add(
            Request(1, 1000, due, ended_seconds=due + 1, input_tokens=int(due) + 999, output_tokens=int(due) + 300)
        )
    whole = merged([tally.plain()])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\n{whole.requests:,} requests of {facts['input_tokens']:,} tokens are read in {ready:.0f} CPU seconds.")
    print(f"  With the tally of their replies, they take at most {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fidelity, peer, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--trace", required=True)
    parser.add_argument("--requests", type=int, default=300, help="how many of the trace's first rows are used")
    parser.add_argument("--aiperf", default="aiperf")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {SERVERS_CORE})  # The paced server inherits this.
    for part in arguments.parts:
        parts[part](arguments)
