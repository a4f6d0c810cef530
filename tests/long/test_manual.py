"""The tutorial and the recipes work as written, with tiny models and few repeats."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from commands import ROOT, WITHOUT_SERVICES, local, query
from manual import WALKTHROUGHS, follow
from workflows import runner

from benchloom._campaign.plan import load_plan

ONCE = "--set repeats=1"


def test_every_walkthrough_is_followed_here():
    followed = re.findall(r'follow\(\s*"([\w-]+)"', Path(__file__).read_text())
    assert sorted(followed) == sorted(path.stem for path in WALKTHROUGHS)


def test_the_tutorial(served, llama):
    # Two repeats give intervals. The second run has only one, so that no noise can make it a regression.
    shrink = {"distilbert/distilgpt2": llama, "repeats: 3": "repeats: 2", "--margin 20%": ONCE}
    output = follow("tutorial", served.env, shrink)
    assert output.lacks("finetune", "trained_parameters") == []
    assert query("results", "select count(*), count(distinct trained_parameters) from train_summary") == [(4, 2)]


def test_choosing_a_fine_tuning_setup(llama, chats):
    fewer = "--set steps.finetune.gradient_checkpointing=false"
    shrink = {"distilbert/distilgpt2": llama, "--set repeats=2": f"{ONCE} {fewer}", "builtin:docstrings": str(chats)}
    shrink["benchloom run recipes \\"] = f"{shlex.join(map(str, WITHOUT_SERVICES))} run recipes \\"
    printed = follow("choose-a-fine-tuning-setup", local(), shrink).printed
    assert [text for text in ("Ranking of finetune", "The trained model is in") if text not in printed] == []
    assert query("results", "select count(*) from train_summary where epoch_cost > 0") == [(2,)]
    [(untrained,)] = query("results", "select min(initial_loss) from time_to_loss")
    assert json.loads(Path("tuned/model/train_results.json").read_text())["held_out_loss"] < untrained
    page = (ROOT / "docs/recipes/choose-a-fine-tuning-setup.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert Path(names["write"].tokenizer.name_or_path) == Path("tuned/model")


def test_gating_a_pull_request_and_finding_the_guilty_commit(served):
    # A pretend clock, by which the slow code takes twice as long, and a kind that imports no torch. Profiles are real.
    seconds = '((2 if "index" in distinct.__code__.co_names else 1) + trial.repeat / 1000) / 100'
    pretend = f"lambda _, **work: [__import__('benchloom').Iteration({seconds}, **work)]"
    shrink = {
        "yield from trial.measure(": f"yield from (trial.measure if trial._config.profile else {pretend})(",
        "kind: python": "kind: plain",
        "# pr.yaml\n": "# pr.yaml\nexplain: 10m\n",  # On a busy machine, no pair may end within the usual 20 s.
    }
    assert follow("gate-a-pull-request", served.env, shrink).lacks("Slower", "distinct (vocabulary.py:") == []
    output = follow("find-the-guilty-commit", served.env)
    assert output.lacks("The culprit is", "distinct (vocabulary.py:") == []
    assert all("Simplify distinct" in " ".join(text.split()).partition("The culprit is")[2] for text in output)


def test_keeping_a_nightly_history(tmp_path_factory):
    shrink = {"kind: python": "kind: plain", "repeats: 3": "repeats: 1"}
    output = follow("keep-a-nightly-history", runner(tmp_path_factory.mktemp("runner")), shrink)
    assert output.lacks(*filter(lambda line: line != "...", output.shown.splitlines())) == []
    assert query("results", "select count(*) from history where metric = 'tokens_per_second'") == [(2,)]
    assert Path("site/index.html").is_file()


def test_running_an_existing_suite():
    # Only the benchmark that gets about 40 times as slow is measured, so that no noise can decide anything.
    program, brief = shlex.join(map(str, WITHOUT_SERVICES)), "--set explain=false --set steps.pytest.duration=0.1s"
    slow_one = "--set repeats=3 --set steps.pytest.select=distinct"
    shrink = {
        "benchloom run benchmarks": f"{program} run {brief} {slow_one} benchmarks",
        "benchloom bisect": f"{program} bisect {brief}",
        'git commit --quiet --allow-empty --message "Mend a typo"\n': "",
    }
    output = follow("run-an-existing-suite", local(), shrink)
    assert output.lacks("Found a suite for pytest", "Slower: 1 regression(s).", "The culprit is") == []
    assert all("(Simplify distinct)" in " ".join(text.split()).partition("The culprit is")[2] for text in output)
    lines = "select distinct kind, campaign, step, series, metric from history"
    figure = "benchmarks", "pytest", "test_speed.py::test_distinct", "median_seconds"
    assert {("pytest", *figure), ("pytest-benchmark", *figure)} <= set(query("results", lines))


def test_comparing_two_torch_versions(served, llama):
    # The tests download nothing, so the two environments differ in a variable.
    axis = "runtime_env.pip: [[torch==2.12.0], [torch==2.13.0]]"
    shrink = {axis: "runtime_env.env_vars.TORCH: [old, new]", "preset:llama-small": llama, "repeats: 5": "repeats: 1"}
    follow("compare-torch-versions", served.env, shrink)
    assert query("results", "select count(distinct params), count(versions ->> 'torch') from trials") == [(2, 2)]


def test_accepting_a_cluster(served):
    plan = load_plan("acceptance")
    others = " ".join(f"--set steps.{step.name}=null" for step in plan.steps if step.name != "memory-bandwidth")
    output = follow("accept-a-cluster", served.env, {"--tag delivery=first": others})
    assert output.lacks("defective", "memory-bandwidth") == []
    assert query("results", "select series, outcome from expectations") == [("copy", "missed")]


def test_sizing_a_server(served, llama):
    # No server keeps this limit, so the search is short, and ends alike on every machine.
    shrink = {"HuggingFaceTB/SmolLM2-135M-Instruct": llama, "requests: 12": "requests: 4"}
    output = follow("size-a-server", served.env, shrink | {"ttft: 5s": "ttft: 0.000001"})
    assert "highest rate" in output.printed
    assert query("results", "select value from metrics where metric = 'max_rate_per_second'") == [(0,)]


@pytest.fixture
def site(served):
    """The folder of packages that the served node sees."""
    yield (folder := served.folder / "site")
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_writing_a_kind(served, site):
    env = served.env | {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(site)])}
    offline = f"python -m pip install --no-index --no-build-isolation --disable-pip-version-check --target {site}"
    output = follow("write-a-kind", env, {"pip install": offline, "repeats: 3": "repeats: 1"})
    assert output.lacks("distinct words", "100,000") == []
    assert query("results", "select value from summary where metric = 'distinct'") == [(100_000,)] * 3
