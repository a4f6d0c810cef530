"""What may import what."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import query

import benchloom

ROOT = Path(__file__).parent.parent


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def without(packages, *arguments):
    """Run the command line where these packages are not installed."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); from benchloom._cli.app import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_measuring_code_knows_no_scheduler_and_no_store():
    used = {str(path.relative_to(ROOT / "tasks")): imports(path) for path in (ROOT / "tasks").rglob("*.py")}
    names = {name for modules in used.values() for name in modules}
    assert not {name.partition(".")[0] for name in names} & {"prefect", "duckdb"}
    assert {name.split(".")[1] for name in names if name.startswith("benchloom.")} == {"tasks", "_errors"}
    with_ray = {file for file, modules in used.items() if any(name.partition(".")[0] == "ray" for name in modules)}
    assert with_ray == {"remote.py", "pack/workers.py", "seq2seq/detokenizers.py"}


@pytest.mark.parametrize("kind", ["gemm", "pack", "train", "seq2seq", "python"])
def test_a_trial_needs_neither_ray_nor_prefect_and_a_query_not_even_torch(kind, llama, t5, chats, packs, news):
    settings = {
        "gemm": ["sizes=[8]"],
        "pack": [f"data={chats}", f"tokenizer={llama}", "max_length=64"],
        "train": [f"data={packs}", f"model={llama}"],
        "seq2seq": [f"data={news}", f"model={t5}", "task=summarization"],
        "python": [f"function={ROOT}/tests/user_benchmarks.py:all_reduce"],
    }[kind]
    trial = without(["ray", "prefect"], "trial", kind, *(f"--set={each}" for each in settings), "--format=json")
    assert trial.returncode == 0, trial.stderr
    assert "median_seconds" in {row["metric"] for row in json.loads(trial.stdout)}
    assert len(list(Path("results").glob("runs/*/packed/*/stats.json"))) == (kind == "pack")
    asked = without(["torch", "ray", "prefect"], "sql", "select kind, status from trials", "--format=csv")
    assert asked.stdout.split() == ["kind,status", f"{kind},ok"]


def test_checking_a_campaign_needs_nothing_heavy():
    assert without(["torch", "transformers", "ray", "prefect"], "run", "quickstart", "--dry-run").returncode == 0


@pytest.mark.parametrize("setting", ["ranks=2", "gpus=2", "timeout=5", "repeats=2", "matrix.warmup=[1]"])
def test_a_trial_refuses_what_one_process_cannot_do(setting):
    result = without(["torch"], "trial", "gemm", "--set", setting)
    assert (result.returncode, "Put it in a campaign" in result.stderr) == (2, True)


def test_a_trial_that_measures_nothing_fails(tmp_path):
    (tmp_path / "mine.py").write_text("def f(trial):\n    print('hello')\n")
    result = without([], "trial", "python", "--set", "function=mine.py:f", "--format", "json")
    assert (result.returncode, json.loads(result.stdout)) == (1, [])
    assert query("results", "select status, error like '%measured nothing%' from trials") == [("failed", True)]


def test_the_public_names_are_these():
    assert [getattr(benchloom, name).__name__ for name in benchloom.__all__] == [
        "Iteration",
        "Metric",
        "ThroughputCallback",
        "Trial",
        "connect",
        "plan_packs",
    ]
