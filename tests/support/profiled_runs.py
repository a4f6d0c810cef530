"""Stores runs whose profiles a test spells out."""

import re
from pathlib import Path

from benchloom._campaign.cases import case_id
from benchloom._store.writer import RunWriter


def frame(text):
    """`f` is the project's function, `lib.f` a library's, `aten::f` an operator, `<f>` a kernel and `F` a module."""
    if "::" in text or text[0] == "<" or text[0].isupper():
        category = "operator" if "::" in text else "kernel" if text[0] == "<" else "module"
        return {"category": category, "name": text, "file": None, "in_project": False}
    library, _, name = text.rpartition(".")
    return {"category": "function", "name": name, "file": f"{library or 'bench'}.py", "in_project": not library}


def call_paths(profile, line):
    """A profile maps a path like `work/parse` to its own milliseconds, or to those and its calls.

    The sampler has slowed the functions whose names start with `small`.
    """
    callers = {path[: slash.start()]: 0 for path in profile for slash in re.finditer("/", path)}
    for path, value in (callers | profile).items():
        *stack, own = map(frame, path.split("/"))
        time, calls = value if isinstance(value, tuple) else (value, None)
        seconds = {"host_seconds": 0, "device_seconds": 0}
        seconds["device_seconds" if own["category"] == "kernel" else "host_seconds"] = time / 1000
        seconds["slowed_seconds"] = seconds["host_seconds"] * own["name"].startswith("small")
        above = {"stack": [each["name"] for each in stack], "stack_files": [each["file"] for each in stack]}
        yield own | above | seconds | {"calls": calls, "line": own["file"] and line}


def profiled_run(name, steps, results="results", **facts):
    """`steps` maps each step to its cases, the baseline first, and each case to a profile for each repeat.

    An iteration is timed as long as its profile's host time, unless the profile has the key `timed`.
    """
    run = RunWriter(Path(results).absolute() / "runs" / name, {}, campaign="test", **facts)
    with run.in_one_file("all"):
        for step, cases in steps.items():
            ids = {case: case_id(step, {"revision": case}) for case in cases}
            for line, (case, profiles) in enumerate(cases.items(), 10):
                trial = {"step": step, "case_id": ids[case], "baseline_case_id": next(iter(ids.values()))}
                for repeat, profile in enumerate(profiles):
                    _add_trial(run, trial | {"params": {"revision": case}, "repeat": repeat}, dict(profile), line)
    run.set_status("ok")
    return run.folder


def _add_trial(run, trial, profile, line):
    key = {"trial_id": f"{run.id}-{trial['case_id']}-{trial['repeat']}", "series": "", "rank": 0}
    timed = profile.pop("timed", None)
    paths = [key | row for row in call_paths(profile, line)]
    watched = sum(row["host_seconds"] for row in paths)
    seconds = timed / 1000 if timed else watched
    run.write("call_paths", "", [row | {"iteration_seconds": watched} for row in paths])
    run.write("iterations", "", [key | {"iteration": 0, "warmup": False, "seconds": seconds}])
    fixed = {"kind": "python", "status": "ok", "attempt": 0, "flags": [], "details": "{}", "config": "{}"}
    run.write("trials", "", [key | trial | fixed])


def noisy(profile, random, repeats=5, noise=0.01):
    def shaken(value):
        return (shaken(value[0]), value[1]) if isinstance(value, tuple) else value * random.lognormvariate(0, noise)

    return [{path: shaken(value) for path, value in profile.items()} for _ in range(repeats)]
