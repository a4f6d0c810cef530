"""Whether `explain` names a planted slowdown first and nothing in identical code, and what it adds to a gate.

    python benchmarks/explain.py [plants] [identical] [gates] [--repeats 5] [--only NAME...]

To start fewer processes, the libraries are series: two Python ones to a step, and all torch ones in one. So each is
profiled for a half or a fifth of the time that it would get alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from planted_causes import PLANTS, PYTHON, TORCH, Plant

import benchloom

BENCHMARK = """
from importlib import import_module


def timed(trial, names):
    for name in names:
        yield from trial.measure(import_module(name).work, series=name)
"""
GATES = ("quadratic", "math_attention")


def step(names, **keys):
    return {"kind": "python", "function": "bench.py:timed", "args": {"names": names}, "threads": 1, **keys}


def repository(folder, plants, campaign):
    """Commit the libraries, and then plant the slowdowns in the working tree."""
    files = {f"{name}.py": plant.library for name, plant in plants.items()}
    for name, text in (files | {"bench.py": BENCHMARK, "campaign.yaml": json.dumps(campaign)}).items():
        (folder / name).write_text(text)
    author = "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"
    for arguments in (
        ("init", "--quiet", "--initial-branch=main"),
        ("add", "."),
        ("commit", "--quiet", "--message=Fast"),
    ):
        subprocess.run(["git", *author, *arguments], cwd=folder, check=True)
    for name, plant in plants.items():
        (folder / f"{name}.py").write_text(plant.planted)


def command(folder, *arguments):
    line = [sys.executable, "-m", "benchloom", *arguments, "--results", "results"]
    ran = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode > (arguments[0] == "run"):
        sys.exit(ran.stderr)
    return ran.stdout


def findings(folder, names):
    """By library, the rows that `explain` lists."""
    every = json.loads(command(folder, "explain", "--all", "--format", "json"))
    if lacking := set(names) - {row["series"] for row in every}:
        print("No profile:", *sorted(lacking), flush=True)
    profiled = [name for name in names if name not in lacking]
    return {name: [row for row in every if row["series"] == name and row["change"]] for name in profiled}


def profiled(folder, plants, repeats):
    in_python = [name for name, plant in plants.items() if plant.library is PYTHON]
    steps = {f"python{start}": step(in_python[start : start + 2]) for start in range(0, len(in_python), 2)}
    if in_torch := [name for name, plant in plants.items() if plant.library is TORCH]:
        steps["torch"] = step(in_torch)
    steps = {name: keys | {"profile": True, "iterations": 20} for name, keys in steps.items()}
    repository(folder, plants, {"repeats": repeats, "explain": False, "steps": steps})
    command(folder, "run", "campaign.yaml", "--against", "main")
    return findings(folder, list(plants))


def described(rows):
    if not rows:
        return "nothing"
    share = "" if rows[0]["share"] is None else f", {rows[0]['share']:.0%} of the difference"
    return f"{rows[0]['name']} ({rows[0]['change']}, {1000 * rows[0]['difference']:+.2f} ms{share})"


def plants(folder, chosen, repeats):
    first = sure = 0
    for name, rows in profiled(folder, chosen, repeats).items():
        is_first = bool(rows) and rows[0]["name"] == chosen[name].cause
        first, sure = first + is_first, sure + (is_first and (rows[0]["ci_low"] or 0) > 0)
        print(f"{name:16} {'first' if is_first else 'MISSED':7} {described(rows)}", flush=True)
    print(f"The planted name is first in {first} of {len(chosen)}, with an interval clear of zero in {sure}.")


def identical(folder, chosen, repeats):
    """The same libraries as for the plants, with their lines moved and nothing else changed."""
    same = {f"same_{n}": Plant(each.library, "", "def work", "def work") for n, each in enumerate(chosen.values())}
    found = profiled(folder, same, repeats)
    for name, rows in found.items():
        print(f"{name:16} {described(rows)}", flush=True)
    print(f"For identical code, nothing is named in {sum(not rows for rows in found.values())} of {len(same)}.")


def gates(folder, chosen, _):
    """A gate with default settings. The time added runs from the end of its run to its second report."""
    for name in (name for name in GATES if name in chosen):
        (own := folder / name).mkdir()
        repository(own, {name: chosen[name]}, {"steps": {name: step([name])}})
        started = time.monotonic()
        command(own, "run", "campaign.yaml", "--against", "main")
        seconds, [run] = time.monotonic() - started, (own / "results" / "runs").iterdir()
        with benchloom.connect(own / "results") as results:
            [(ended,)] = results.sql("select epoch(ended_at) from runs").fetchall()
        with benchloom.connect(run / "explanation") as later:
            [(pairs,)] = later.sql("select count(distinct trial_id) // 2 from profiles").fetchall()
        added = (run / "report.html").stat().st_mtime - ended
        named = described(findings(own, [name])[name])
        print(f"{name:16} {pairs} pairs added at most {added:.1f} s to a gate of {seconds:.0f} s: {named}", flush=True)


def main():
    parts = {"plants": plants, "identical": identical, "gates": gates}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PLANTS, default=list(PLANTS), metavar="NAME")
    parser.add_argument("--keep", type=Path, help="a folder for the repositories and their results")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in given.parts:
            print(f"{datetime.now().astimezone():%H:%M:%S} {part}", flush=True)
            (folder := (given.keep or Path(scratch)) / part).mkdir(parents=True)
            parts[part](folder, {name: PLANTS[name] for name in given.only}, given.repeats)


if __name__ == "__main__":
    main()
