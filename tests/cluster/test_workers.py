"""A rank is the child of a Ray worker, which is used again, and which lends it Ray and its runtime environment."""

import json
import shutil
import sys
import venv
from pathlib import Path

import pytest
from commands import benchloom, eventually, query, ray_api, write_campaign

MINE = """
import json, os, sys, benchloom, psutil

def looks(trial, into):
    worker = next(each for each in psutil.Process().parents() if each.name().startswith("ray::"))
    facts = {"worker": worker.pid, "rank": os.getpid(), "ray": "ray" in sys.modules, "prefix": sys.prefix}
    facts |= {"optimize": sys.flags.optimize, "word": os.environ.get("WORD"), "files": os.listdir()}
    print(json.dumps(facts), file=open(into, "a"))
    yield benchloom.Iteration(1)

def uses_ray(trial):
    import ray
    yield benchloom.Metric("sum", ray.get(ray.remote(num_cpus=0)(lambda a, b: a + b).remote(1, 2)))

def raises(trial):
    raise ValueError("no luck")
"""


class TestARun:
    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, served, tmp_path_factory):
        folder = tmp_path_factory.mktemp("workers")
        (folder / "mine.py").write_text(MINE)
        venv.create(folder / "other")
        [site] = (folder / "other").glob("lib/*/site-packages")
        (site / "base.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
        (folder / "code").mkdir()
        (folder / "code/shipped.txt").touch()
        archive = shutil.make_archive(str(folder / "code"), "zip", folder, "code")
        word = {"env_vars": {"WORD": "${RAY_AUTH_MODE}!"}}
        built = {"py_executable": f"{folder}/other/bin/python -O", "working_dir": f"file://{archive}", **word}
        steps = {
            name: {"kind": "python", "function": "mine.py:looks", "args": {"into": str(folder / f"{name}.seen")}} | keys
            for name, keys in {
                "plain": {"repeats": 3},
                "variables": {"runtime_env": word},
                "built": {"runtime_env": built},
            }.items()
        }
        steps |= {name: {"kind": "python", "function": f"mine.py:{name}"} for name in ("uses_ray", "raises")}
        ran = benchloom("run", write_campaign(folder, steps), env=served.env, cwd=folder)
        assert "1 of 7 trials did not pass" in ran.stderr, ran.stderr
        return folder

    @staticmethod
    def seen(folder, step):
        return [json.loads(line) for line in (folder / f"{step}.seen").read_text().splitlines()]

    def test_ranks_are_new_and_have_no_ray_while_workers_are_used_again(self, folder):
        seen = self.seen(folder, "plain")
        assert len({each["worker"] for each in seen}) < len({each["rank"] for each in seen}) == 3
        assert not any(each["ray"] for each in seen)

    def test_a_runtime_env_reaches_the_rank(self, folder):
        [variables], [built] = self.seen(folder, "variables"), self.seen(folder, "built")
        assert variables["word"] == built["word"] == "token!"
        assert (built["prefix"], built["optimize"], built["files"]) == (str(folder / "other"), 1, ["shipped.txt"])

    def test_a_benchmark_can_use_the_cluster(self, folder):
        assert query(folder / "results", "select value from metrics") == [(3,)]

    def test_the_dashboard_shows_a_failed_trial_as_failed(self, folder, served):
        named = {"filter_keys": "name", "filter_predicates": "=", "filter_values": "raises #0", "detail": True}

        def errors():
            tasks = ray_api(served, "tasks", **named).json()["data"]["result"]["result"]
            return [task["error_message"] for task in tasks if task["state"] == "FAILED"]

        assert "ValueError: no luck" in eventually(errors)[0]


def test_nsight_wraps_the_rank_and_ends_with_its_trial(served, tmp_path):
    """A stand-in for `nsys` runs the worker, and writes its report once that has ended."""
    nsys = served.folder / "site" / "nsys"
    nsys.write_text(f"""#!/bin/sh
until case "${{1##*/}}" in python*) ;; *) false;; esac; do shift; done
[ "$2" = -c ] && exit
WORD=profiled "$@"
touch {tmp_path}/report
""")
    nsys.chmod(0o755)
    Path("mine.py").write_text(MINE)
    step = {"kind": "python", "function": "mine.py:looks", "args": {"into": str(tmp_path / "seen")}}
    ran = benchloom(
        "run", write_campaign(tmp_path, {"s": step | {"runtime_env": {"nsight": "default"}}}), env=served.env
    )
    nsys.unlink()
    assert ran.returncode == 0, ran.stderr
    assert json.loads(Path("seen").read_text())["word"] == "profiled"
    assert eventually(Path("report").exists)
