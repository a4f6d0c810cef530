"""Benchloom's gate beside `asv continuous` on a whole suite.

python benchmarks/suites.py --rounds 3 --margin 10 --asv asv
python benchmarks/suites.py --repository rich --commit 7001a52a --suite benchmarks --slowed 'align_center|wrapping_uni'

Each round compares identical code, and then a commit that slows a few benchmarks with its parent. The suite is a
generated one of 50 benchmarks, or that of a real repository. A catch is a slowed benchmark that a tool calls slower.
A false alarm is any other benchmark that it calls slower or faster. Ctrl-C ends it early, with the table so far.
"""

import argparse
import json
import os
import re
import shutil
import signal
import tempfile
from collections import defaultdict
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from gate_commands import Commands, Repository, spread
from planted import busy_machine

from benchloom._core.tables import Table, markdown

# Ten kinds of work at five sizes take from microseconds to tens of milliseconds a call.
WORK = {
    "sort": "sorted(data.numbers)",
    "count": "collections.Counter(data.words)",
    "join": "' '.join(word.upper() for word in data.words)",
    "match": "re.findall(r'[a-e]+[0-9]', data.text)",
    "dump": "json.dumps(data.records)",
    "load": "json.loads(data.document)",
    "hash": "hashlib.sha256(data.text.encode()).digest()",
    "compress": "zlib.compress(data.text.encode())",
    "allocate": "[{'n': [number]} for number in data.numbers]",
    "sum": "sum(math.sin(number) for number in data.numbers)",
}
SIZES = (4, 20, 100, 500, 2500)
SLOWED = {("sort", 20): 100, ("dump", 100): 50, ("sum", 4): 30, ("match", 500): 20, ("join", 2500): 15}  # In percent.
# A call does its work 20 times, so a slowdown is a share of the call's own work, whatever the machine's speed.
LIBRARY = """
import collections, hashlib, json, math, random, re, zlib


class Data:
    def __init__(self, work, size):
        seeded = random.Random(size)
        self.passes = range(20 + SLOWED.get((work, size), 0) // 5)
        self.numbers = [seeded.random() for _ in range(size)]
        self.words = ["".join(seeded.choices("abcdefgh01", k=5)) for _ in range(size)]
        self.records = [{"word": word, "number": number} for word, number in zip(self.words, self.numbers)]
        self.text, self.document = " ".join(self.words), json.dumps(self.records)
"""
FUNCTION = """

def do_{work}(data):
    for _ in data.passes:
        {code}
"""
BENCHMARK = """

class {name}:
    params, param_names = {sizes}, ["size"]

    def setup(self, size):
        self.data = mylib.Data("{work}", size)

    def time_{work}(self, size):
        mylib.do_{work}(self.data)
"""
ASV_MARKS = {"+": "slower", "-": "faster"}


class Subject(NamedTuple):
    """A repository whose file gate.yaml runs its suite."""

    repository: Repository
    base: str
    heads: dict[str, str]  # By the part.
    slowed: str  # A regular expression for the benchmarks that the slow commit slows.
    select: str | None = None
    source: str = "."


class Outcome(NamedTuple):
    seconds: float
    caught: list[str]
    false_alarms: dict[str, str]
    undecided: int | None

    def __str__(self):
        undecided = "" if self.undecided is None else f", {self.undecided} undecided"
        return f"{self.seconds:.1f} s, caught {self.caught}, false alarms {self.false_alarms}{undecided}"


def generated(folder, count):
    """`count` is rounded down to whole kinds of work."""
    work, repository = dict(list(WORK.items())[: max(1, count // len(SIZES))]), Repository(folder)
    classes = (BENCHMARK.format(name=name.title(), work=name, sizes=list(SIZES)) for name in work)
    library = LIBRARY + "".join(FUNCTION.format(work=name, code=code) for name, code in work.items())
    repository.write({"benchmarks/__init__.py": "", "benchmarks/suite.py": "import mylib\n" + "".join(classes)})
    repository.write({"gate.yaml": campaign("asv", "benchmarks"), ".gitignore": "__pycache__\n"})
    repository.configure_asv("benchmarks")
    repository.git("init", "--quiet", "--initial-branch=main")
    commits = {}
    for part, slowed in (("base", {}), ("identical", {}), ("slowed", SLOWED)):
        repository.write({"mylib.py": f"# {part}\nSLOWED = {slowed}\n{library}"})
        commits[part] = repository.commit_all(part)
    pattern = "|".join(rf"time_{name}\({size}\)" for name, size in SLOWED)
    return Subject(repository, commits.pop("base"), commits, pattern)


def real(folder, options):
    """The identical code is an empty commit on top of the slow commit's parent."""
    folder.mkdir(parents=True)
    repository = Repository(folder)
    repository.git("clone", "--quiet", "--no-checkout", str(options.repository.absolute()), ".")
    slow = Repository(options.repository).git("rev-parse", options.commit)
    repository.git("checkout", "--quiet", "--detach", f"{slow}^")
    base = repository.git("rev-parse", "HEAD")
    repository.git("commit", "--quiet", "--allow-empty", "--message=identical")
    repository.git("tag", "identical-code")  # asv's own clone needs a name that leads to it.
    repository.write({"gate.yaml": campaign(options.kind, options.suite, options.select)})
    if options.asv:
        repository.configure_asv(options.suite, options.source)
    heads = {"identical": repository.git("rev-parse", "HEAD"), "slowed": slow}
    return Subject(repository, base, heads, options.slowed, options.select, options.source)


def campaign(kind, suite, select=None):
    return json.dumps({"steps": {kind: {"kind": kind, "suite": suite} | ({"select": select} if select else {})}})


def gate(commands, subject, margin):
    """The seconds, and the verdict of each benchmark."""
    path = filter(None, [str(subject.repository.folder / subject.source), os.environ.get("PYTHONPATH")])
    env = {} if subject.source == "." else {"PYTHONPATH": os.pathsep.join(path)}
    options = [f"--margin={margin}%"] if margin else []
    ran, seconds, results = commands.benchloom("run", "gate.yaml", f"--against={subject.base}", *options, **env)
    verdicts = dict(results.execute("select series, verdict from verdicts where not by_product").fetchall())
    assert verdicts, ran.stdout + ran.stderr
    return seconds, verdicts


def continuous(commands, subject, margin):
    """The seconds, and the verdict of each benchmark that asv lists as changed."""
    options = [f"--factor={1 + margin / 100}"] if margin else []
    options += [f"--bench={subject.select}"] if subject.select else []
    ran, seconds = commands.asv("continuous", *options, subject.base, subject.repository.git("rev-parse", "HEAD"))
    assert re.search("PERFORMANCE (IN|DE)CREASED|SIGNIFICANTLY", ran.stdout), ran.stdout + ran.stderr
    assert " failed" not in ran.stdout, ran.stdout
    rows = re.findall(r"^\| ([-+]) .*\| (\S.*?) *\|$", ran.stdout, re.MULTILINE)
    return seconds, {name: ASV_MARKS[mark] for mark, name in rows}


def outcome(seconds, verdicts, slowed, tool):
    is_slowed = {name: bool(slowed and re.search(slowed, name)) for name in verdicts}
    caught = [name for name, verdict in verdicts.items() if is_slowed[name] and verdict == "slower"]
    changed = {name: verdict for name, verdict in verdicts.items() if verdict in ("slower", "faster")}
    undecided = sum(verdict not in ("same", "slower", "faster") for verdict in verdicts.values())
    false_alarms = {name: verdict for name, verdict in changed.items() if name not in caught}
    return Outcome(seconds, caught, false_alarms, None if tool == "asv" else undecided)


def table(outcomes):
    rows = []
    for (part, tool), each in outcomes.items():
        alarms = [verdict for one in each for verdict in one.false_alarms.values()]
        caught = spread([len(one.caught) for one in each], "g") if part == "slowed" else ""
        seconds, undecided = spread([one.seconds for one in each], ".0f"), spread([one.undecided for one in each], "g")
        rows.append([part, tool, len(each), seconds, caught, alarms.count("slower"), alarms.count("faster"), undecided])
    columns = ["Commit", "Tool", "Rounds", "Median seconds", "Caught", "Wrongly slower", "Wrongly faster", "Undecided"]
    return Table(columns, rows)


def compare(subject, options, outcomes):
    commands, tools = Commands(subject.repository, options.asv), {"Benchloom": gate}
    if options.asv:
        commands.prepare_asv(subject.base)
        tools["asv"] = continuous
    for number in range(1, options.rounds + 1):
        for part in options.parts:
            subject.repository.git("checkout", "--quiet", "--merge", "--detach", subject.heads[part])
            for tool, run in tools.items():
                slowed = subject.slowed if part == "slowed" else None
                outcomes[part, tool].append(outcome(*run(commands, subject, options.margin), slowed, tool))
                print(f"{part} {number}, {tool}: {outcomes[part, tool][-1]}", flush=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=["identical", "slowed"], default=["identical", "slowed"])
    parser.add_argument("--asv", metavar="PROGRAM", help="also run this asv's `continuous` on the same commits")
    parser.add_argument("--margin", type=float, metavar="PERCENT", help="for both tools, in place of their defaults")
    parser.add_argument("--busy", action="store_true", help="beside a load that comes and goes")
    parser.add_argument("--benchmarks", type=int, default=50, help="fewer generated ones, in fives")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the commits and the results")
    group = parser.add_argument_group("a real repository, which is cloned and not changed")
    group.add_argument("--repository", type=Path, metavar="FOLDER")
    group.add_argument("--commit", default="HEAD", help="the slow one")
    group.add_argument("--kind", choices=["asv", "pytest"], default="asv")
    group.add_argument("--suite", default="benchmarks")
    group.add_argument("--select")
    group.add_argument("--source", default=".", metavar="FOLDER", help="where its packages are, such as src")
    group.add_argument("--slowed", metavar="REGEX", help="the benchmarks that the commit is known to slow")
    options = parser.parse_args()
    if options.repository and not options.slowed:
        parser.error("--repository needs --slowed")
    if options.asv and options.kind != "asv":
        parser.error("asv cannot run a suite of pytest")
    options.asv = options.asv and (shutil.which(options.asv) or options.asv)
    return options


def main():
    options, outcomes = parse_options(), defaultdict(list)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute() / "project"
        subject = real(folder, options) if options.repository else generated(folder, options.benchmarks)
        try:
            with suppress(KeyboardInterrupt), busy_machine(0) if options.busy else nullcontext():
                compare(subject, options, outcomes)
        finally:
            print("", markdown(table({key: each for key, each in outcomes.items() if each})), sep="\n")


if __name__ == "__main__":
    main()
