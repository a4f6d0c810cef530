import gc
import json
import os
import runpy
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
import tiny
from commands import GUARD, serving
from hypothesis.internal.conjecture import providers

from benchloom._core import masking
from benchloom.tasks.hardware import nvml

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")
# Hypothesis also draws the constants of the modules imported so far, so its examples would depend on the earlier tests.
mock.patch.object(providers, "_get_local_constants", providers.Constants).start()

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or hundreds of processes would each compile Benchloom again.
# torch's store for several nodes looks up its peers' names, in C, past the guard. With this, glibc asks no DNS server.
os.environ["RES_OPTIONS"] = "attempts:0"
# Two workers share the cores, so a thread that spins while it waits takes its time from the other's test.
os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
os.environ.pop("PYTEST_XDIST_WORKER", None)  # Or pytest-benchmark would time nothing in the sessions that tests start.
gc.set_threshold(50_000)  # At the usual 700, collections take a third of the time of the imports.
for name in [
    name for name in os.environ if name.startswith(("PREFECT_", "RAY_", "BENCHLOOM_RESULTS", "BENCHLOOM_LOCK"))
]:
    del os.environ[name]


def pytest_sessionstart():
    """A trial on the CPU hides the GPUs, which would last if CUDA first started, or first counted, during it."""
    if nvml.driver():
        import torch

        if torch.cuda.is_available():
            torch.cuda.init()
            torch.cuda.device_count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several workers, one runs all of tests/cluster, which share their clusters. Other files stay whole."""
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder == "cluster" else item.path.stem))
        if folder == "long":
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def outside_calls(tmp_path_factory):
    """The file in which the guard notes each call past loopback, from this process and all that it starts."""
    folder = tmp_path_factory.mktemp("session")
    notes = folder / "outside-calls"
    notes.touch()
    os.environ["OUTSIDE_CALLS"] = str(notes)
    os.environ["BENCHLOOM_HOME"] = str(folder / "home")
    os.environ["BENCHLOOM_LOCK"] = str(folder / "lock")
    os.environ["BENCHLOOM_CACHE"] = str(folder / "cache")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(GUARD.parent), os.environ.get("PYTHONPATH")]))
    runpy.run_path(str(GUARD))
    yield notes
    assert notes.read_text() == ""


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    """A trial in this process sets variables, as it would in its own."""
    before = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)
    masking.forget()


@pytest.fixture(autouse=True)
def _quick_collections():
    """Training collects garbage around each reading of memory, which would spend a second on imported modules."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def patient_client(monkeypatch):
    """A fast server that waits for a core sends its tokens in a burst, which would be flagged as a buffered stream."""
    for name in ("mismatches.SILENCE_SECONDS", "probe.SILENCE_SECONDS", "monitor._PATIENCE_SECONDS"):
        monkeypatch.setattr(f"benchloom.tasks.kinds.serving.{name}", 120)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("BENCHLOOM_TEST_DATA")):
        pytest.skip("BENCHLOOM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return tiny.t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def chats(tmp_path_factory):
    path = tmp_path_factory.mktemp("chats") / "chats.jsonl"
    rows = [tiny.chat(f"Count to {n}.", " ".join(map(str, range(1, n + 1)))) for n in range(1, 13)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def packs(tmp_path_factory, llama, chats):
    rows = tiny.run_here("pack", tmp_path_factory.mktemp("packs"), data=str(chats), tokenizer=llama, max_length=128)
    return str(rows.output)


@pytest.fixture(scope="session")
def news(tmp_path_factory):
    """Eleven pairs, one of them empty."""
    prefix = tmp_path_factory.mktemp("news") / "test"
    lines = [" ".join(tiny.WORDS[n : 2 * n]) for n in (3, 1, 5, 0, 2, 4, 6, 1, 7, 2, 3)]
    prefix.with_suffix(".source").write_text("\n".join(lines) + "\n")
    prefix.with_suffix(".target").write_text("\n".join(" ".join(tiny.WORDS) for _ in lines) + "\n")
    return str(prefix)


@pytest.fixture(scope="session")
def served(tmp_path_factory, outside_calls):
    """One `benchloom serve`, which the tests of whole runs share."""
    with serving(tmp_path_factory.mktemp("served")) as services:
        yield services


@pytest.fixture
def at_start_of(tmp_path, monkeypatch):
    """Make each new Python process whose command line has this word run some code first."""

    def arrange(word, code):
        lines = [GUARD.read_text(), "import time", f"if {word!r} in ' '.join(sys.orig_argv):", f"    {code}"]
        (tmp_path / "sitecustomize.py").write_text("\n".join(lines))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("BENCHLOOM_HOME", str(tmp_path / "home"))

    return arrange
