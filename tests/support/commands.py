"""Runs the real commands, as a user would."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchloom._store.definitions import views_in
from benchloom._store.views import open_runs, run_folders

BENCHLOOM = [sys.executable, "-m", "benchloom"]
SUPPORT = Path(__file__).parent
WITHOUT_SERVICES = [sys.executable, "-P", SUPPORT / "without_services.py"]
ROOT = SUPPORT.parent.parent
BENCHMARKS = SUPPORT / "user_benchmarks.py"
GUARD = SUPPORT / "guard" / "sitecustomize.py"


def local(*nodes):
    """The `env` with which `run` and `bisect` use the local executor, and start neither Prefect nor Ray."""
    return {"TEST_NODES": json.dumps(nodes or [{}])}


def _command(arguments, env):
    is_local = "TEST_NODES" in (env or {})
    return [*(WITHOUT_SERVICES if is_local else BENCHLOOM), *map(str, arguments)]


def benchloom(*arguments, env=None, cwd=None):
    command = _command(arguments, env)
    return subprocess.run(command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True, timeout=900)


@contextmanager
def started(*arguments, env=None, cwd, log):
    """A command in the background, with its output in `log`."""
    with log.open("w") as file:
        command = _command(arguments, env)
        process = subprocess.Popen(command, env=os.environ | (env or {}), cwd=cwd, stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(120)


@contextmanager
def running(command, *, env, cwd):
    """In a session of its own, so that all that it starts can be ended with it."""
    with (cwd / "log").open("a") as log:
        process = subprocess.Popen(
            command, env=os.environ | env, cwd=cwd, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(120)
        print((cwd / "log").read_text())


def eventually(check, seconds=600):
    """The first true value of `check`. The limit only keeps a fault from hanging the tests."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "this never came true"
        time.sleep(0.3)
    return value


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def query(results, sql):
    """Unlike `benchloom.connect`, this makes only the views that the query needs, which is far quicker."""
    if not Path(results).exists():
        return []
    with open_runs(run_folders(Path(results).absolute()), only=views_in(sql), thorough=True) as connection:
        return connection.execute(sql).fetchall()


def write_campaign(folder, steps, **keys):
    path = folder / "campaign.yaml"
    path.write_text(json.dumps({**keys, "steps": steps}, indent=1))
    return path


def user_step(function, kind="plain", **keys):
    return {"kind": kind, "function": f"{BENCHMARKS}:{function}", **keys}


@dataclass
class Served:
    process: subprocess.Popen
    env: dict
    folder: Path
    log: Path


def ray_api(served, path, **params):
    url = served.log.read_text().partition("Ray dashboard: ")[2].split()[0]
    headers = {"Authorization": f"Bearer {served.env['RAY_AUTH_TOKEN']}"}
    response = httpx.get(f"{url}/api/v0/{path}", params=params, headers=headers, timeout=60)
    assert response.is_success, response.text
    return response


@contextmanager
def serving(folder):
    home, log = {"BENCHLOOM_HOME": str(folder / "home")}, folder / "serve.log"
    (folder / "site").mkdir()  # A test may install a package or a program here, for the nodes to find.
    path = {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(folder / "site")])}
    path["PATH"] = os.pathsep.join([str(folder / "site"), str(Path(sys.executable).parent), os.environ["PATH"]])
    with started("serve", env=home | path, cwd=folder, log=log) as process:
        eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        exports = [word for word in shlex.split(benchloom("env", env=home).stdout) if word != "export"]
        env = dict(word.split("=", 1) for word in exports)
        yield Served(process, env | {"PREFECT_HOME": str(folder / "client")}, folder, log)
        children = psutil.Process(process.pid).children(recursive=True)
    assert process.returncode == 130
    assert alive(children) == []
    assert benchloom("env", env=home).returncode == 2


def without(packages, *arguments):
    """Run the command line where these packages are not installed."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); from benchloom._cli.app import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
