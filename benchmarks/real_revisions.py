"""The `benchloom` command on real commits, beside a load that comes and goes. Only the margin is not a default.

python benchmarks/real_revisions.py identical=20 work=5 stall=5 sleep=5 torch=5 small=3 alone=2 bisect=3 --asv asv

identical   identical code, at a margin of 5%
work, stall, sleep, torch
            a slowdown of 5%: as more work, as a rare stall, as a sleep, and in a torch step on two threads
small       2% more work
alone       a figure in lockstep against the same case's alone; each run has 12 repeats of both
alone-torch the same for the torch step
bisect      a loss of 10% among 16 commits

The parts take turns, and each result is printed as it comes. Ctrl-C or --minutes ends it early, with the tables so far.
"""

import argparse
import json
import math
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gate_commands import Commands, spread
from planted import THREADS, Project, busy_machine
from scipy import stats

from benchloom._core.tables import Table, markdown

ASV_CALLS = {"PERFORMANCE DECREASED": "slower", "PERFORMANCE INCREASED": "faster", "NOT SIGNIFICANTLY": "same"}


class Change(NamedTuple):
    benchmark: str
    percent: int
    margin_percent: int | None = None


CHANGES = {"identical": Change("work", 0, 5), **{name: Change(name, 5) for name in THREADS}, "small": Change("work", 2)}
ALONE = {"alone": "work", "alone-torch": "torch"}


class Call(NamedTuple):
    answer: str
    seconds: float
    repeats: int | None = None
    slowdown: float | None = None  # As measured.

    def __str__(self):
        measured = "" if self.slowdown is None else f", measuring {self.slowdown:+.1%}"
        return f"{self.answer} in {self.seconds:.1f} s{f' and {self.repeats} repeats' * bool(self.repeats)}{measured}"


class Bench:
    def __init__(self, scratch, asv, seed):
        self.asv, self.random = asv, random.Random(seed)
        self.project = Project(scratch / "project")
        self.base = self.project.commit(0)
        self.heads = {percent: self.project.commit(percent) for percent in (0, 2, 5)}  # asv needs two hashes.
        self.calls, self.log_ratios = defaultdict(list), defaultdict(list)
        self.commands = Commands(self.project, asv)
        if asv:
            self.commands.prepare_asv(self.base)

    def take(self, part):
        if part in CHANGES:
            self.project.git("reset", "--quiet", "--hard", self.heads[CHANGES[part].percent])
            self._note(part, "Benchloom", self.gate(CHANGES[part]))
            if self.asv:
                self._note(part, "asv", self.continuous(CHANGES[part]))
        elif part in ALONE:
            self.log_ratios[part] += self.lockstep_and_alone(ALONE[part])
            print(part, *alone_row(self.log_ratios[part]), flush=True)
        else:
            self._note(part, "Benchloom", self.bisect())

    def gate(self, change):
        margin = [f"--margin={change.margin_percent}%"] if change.margin_percent else []
        ran, seconds, results = self.commands.benchloom(
            "run", f"{change.benchmark}.yaml", f"--against={self.base}", *margin
        )
        query = "select verdict, repeats, 1 / ratio - 1 from verdicts where metric = 'samples_per_second'"
        [(verdict, repeats, slowdown)] = results.execute(query).fetchall()
        assert ran.returncode == (verdict == "slower"), ran.stderr
        return Call(verdict, seconds, repeats, slowdown)

    def continuous(self, change):
        """asv's factor is Benchloom's margin. Its rounds are interleaved, as its manual advises for a noisy machine."""
        options = f"--factor={1 + (change.margin_percent or 2) / 100}", f"--bench=time_{change.benchmark}"
        threads = {"OMP_NUM_THREADS": str(THREADS[change.benchmark])}
        ran, seconds = self.commands.asv("continuous", "--interleave-rounds", *options, self.base, "HEAD", **threads)
        said = [call for words, call in ASV_CALLS.items() if words in ran.stdout]
        assert said, ran.stdout + ran.stderr
        assert " failed" not in ran.stdout, ran.stdout
        return Call(said[0], seconds)

    def lockstep_and_alone(self, name, repeats=12):
        """For each repeat, the log of a call's time in lockstep over its time alone.

        Two cases of a repeat run in lockstep, and two alone, in a random order. The machine's speed changes between
        them, so only many repeats can resolve 3%. A short duration keeps them close in time.
        """
        step = json.loads((self.project.folder / f"{name}.yaml").read_text())["steps"][name]
        step |= {"duration": "0.3s", "matrix": {"lockstep": [True, False], "seed": [0, 1]}}
        campaign = {"repeats": repeats, "seed": self.random.randrange(2**30), "steps": {name: step}}
        self.project.write({"alone.yaml": json.dumps(campaign)})
        ran, _, results = self.commands.benchloom("run", "alone.yaml")
        assert ran.returncode == 0, ran.stderr
        query = """with means as (
                select repeat, lockstep, sum(seconds) / sum(samples) as seconds
                from iterations join trials using (trial_id) where not warmup group by repeat, lockstep
            )
            select ln(max(seconds) filter (lockstep) / max(seconds) filter (not lockstep)) from means group by repeat"""
        ratios = [ratio for (ratio,) in results.execute(query).fetchall()]
        assert None not in ratios, "A repeat did not run both in lockstep and alone."
        return ratios

    def bisect(self, commits=16):
        """Each search has new commits, so that it finds no exports in the cache."""
        culprit = self.random.randrange(1, commits)
        hashes = [self.project.commit(10 * (place >= culprit)) for place in range(commits)]
        ran, seconds, results = self.commands.benchloom("bisect", "work.yaml", f"--good={hashes[0]}", "--format=json")
        assert ran.stdout, ran.stderr
        named = [row["commit"] for row in json.loads(ran.stdout) if row["culprit"]]
        [(repeats,)] = results.execute("select count(distinct (run_id, repeat)) from trials").fetchall()
        return Call("found" if named == [hashes[culprit]] else "innocent" if named else "none named", seconds, repeats)

    def _note(self, part, tool, call):
        self.calls[part, tool].append(call)
        print(f"{part} {len(self.calls[part, tool])}, {tool}: {call}", flush=True)


def calls_table(calls):
    rows = []
    for (part, tool), each in calls.items():
        answers, seconds, repeats, slowdowns = zip(*each, strict=True)
        tally = ", ".join(f"{count} {answer}" for answer, count in Counter(answers).most_common())
        rows.append([part, tool, tally, spread(seconds, ".0f"), spread(repeats, "g"), spread(slowdowns, "+.1%")])
    return Table(["Part", "Tool", "Answers", "Median seconds", "Repeats", "Measured slowdown"], rows)


def alone_row(log_ratios):
    low, high = (math.expm1(end) for end in stats.ttest_1samp(log_ratios, 0).confidence_interval())
    mean = math.expm1(sum(log_ratios) / len(log_ratios))
    return f"{len(log_ratios)} repeats", f"{mean:+.1%} ({low:+.1%} to {high:+.1%})"


def part_and_count(text):
    part, _, count = text.partition("=")
    if part not in (*CHANGES, *ALONE, "bisect"):
        raise ValueError(part)
    return part, int(count or 1)


def in_turns(counts):
    """Each part is spread evenly over the time, so that each has some runs if the benchmark is cut short."""
    places = ((number / count, part) for part, count in counts for number in range(count))
    return [part for _, part in sorted(places, key=lambda place: place[0])]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", type=part_and_count, metavar="PART=RUNS")
    parser.add_argument("--asv", metavar="PROGRAM", help="also run this asv's `continuous` on the same commits")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no run after this time")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the commits and the results")
    parser.add_argument("--seed", type=int, default=0, help="of the load and the culprits")
    options = parser.parse_args()
    asv, end = options.asv and (shutil.which(options.asv) or options.asv), time.monotonic() + 60 * options.minutes
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.keep or Path(scratch)).absolute(), asv, options.seed)
        try:
            with suppress(KeyboardInterrupt), busy_machine(options.seed):
                for part in in_turns(options.parts):
                    if time.monotonic() < end:
                        bench.take(part)
        finally:
            alone = [[part, *alone_row(ratios)] for part, ratios in bench.log_ratios.items() if ratios]
            tables = calls_table(bench.calls), Table(["Part", "From", "Time in lockstep, against alone"], alone)
            print("", *(markdown(table) for table in tables if table.rows), sep="\n")


if __name__ == "__main__":
    main()
