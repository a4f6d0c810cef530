"""Runs the commands of the shipped GitHub workflows, as a runner would."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from commands import ROOT, WITHOUT_SERVICES
from ruamel.yaml import YAML

SHELLS = {None: "bash -e {0}", "bash": "bash --noprofile --norc -eo pipefail {0}"}


def workflow(name):
    return YAML(typ="safe").load(ROOT / "deployments" / f"github-{name}.yml")


def step_named(name, job, title):
    [step] = [each for each in workflow(name)["jobs"][job]["steps"] if each.get("name") == title]
    return step


def runner(folder, *, has_services=False):
    """The variables of a new runner, with its files in `folder`. Without services, `benchloom run` needs no Ray."""
    (programs := folder / "bin").mkdir(parents=True)
    (folder / "temp").mkdir()
    if not has_services:
        (programs / "benchloom").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, WITHOUT_SERVICES))} "$@"\n')
        (programs / "benchloom").chmod(0o755)
    return {
        "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RUNNER_TEMP": str(folder / "temp"),
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "TEST_NODES": json.dumps([{"host": folder.name}]),
        "PIP_NO_INDEX": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }


def run_step(step, env, cwd, context=None):
    """`context` has the value of each expression in the step's `env`."""
    own = {key: context[re.fullmatch(r"\$\{\{ (.*) }}", text)[1]] for key, text in step.get("env", {}).items()}
    assert "${{" not in step["run"]  # GitHub would paste the value into the script.
    (script := Path(env["RUNNER_TEMP"], "script")).write_text(step["run"])
    command = shlex.split(SHELLS.get(shell := step.get("shell"), shell).format(shlex.quote(str(script))))
    return subprocess.run(command, env=os.environ | env | own, cwd=cwd, capture_output=True, text=True, timeout=900)


def run_job(name, job, env, cwd):
    """Run each command whose condition holds, take each action for a success, and give the steps' outcomes."""
    whole, outcomes, by_id = workflow(name), {}, {}
    for step in whole["jobs"][job]["steps"]:
        if "if" in step:
            needed = re.fullmatch(r"\$\{\{ !cancelled\(\) && steps\.(\w+)\.outcome == 'success' }}", step["if"])[1]
        outcome = "success"
        if by_id[needed] != "success" if "if" in step else "failure" in outcomes.values():
            outcome = "skipped"
        elif "run" in step:
            ran = run_step(step, whole["env"] | env, cwd)
            print(ran.stdout, ran.stderr)
            outcome = "failure" if ran.returncode else "success"
        outcomes[step.get("name") or step["uses"]] = by_id[step.get("id")] = outcome
    return outcomes
