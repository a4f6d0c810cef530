"""What may import what."""

import ast

import pytest
from commands import ROOT, without
from typer.testing import CliRunner

import benchloom
from benchloom._cli.app import COMMANDS, app


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_only_four_of_a_workers_files_know_ray():
    """import-linter has the other rules, in pyproject.toml."""
    used = {str(path.relative_to(ROOT / "tasks")): imports(path) for path in (ROOT / "tasks").rglob("*.py")}
    with_ray = {file for file, modules in used.items() if any(name.partition(".")[0] == "ray" for name in modules)}
    assert with_ray == {"worker/remote.py", "processes/ray_driver.py", "packing/workers.py", "decoding/detokenizers.py"}


def test_rays_private_interface_is_used_in_one_file():
    files = [path for folder in ("src", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")]
    private = [path.name for path in files if any(name.startswith(("ray._", "ray.core")) for name in imports(path))]
    assert private == ["ray_internals.py"]


def test_listing_the_commands_imports_none_of_them():
    result = without(["benchloom._store", "benchloom._campaign"], "--help")
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_found_with_its_own_options(name):
    result = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert ("--results" in result.stdout) == (name not in ("init", "info", "env"))


def test_checking_a_campaign_needs_nothing_heavy():
    assert without(["torch", "transformers", "ray", "prefect"], "run", "quickstart", "--dry-run").returncode == 0


@pytest.mark.parametrize("setting", ["ranks=2", "gpus=2", "repeats=2", "matrix.warmup=[1]"])
def test_a_trial_refuses_what_one_process_cannot_do(setting):
    result = without(["torch"], "trial", "gemm", "--set", setting)
    assert result.returncode == 2, result.stderr
    assert "Put it in a campaign" in result.stderr


def test_the_public_names_are_these():
    names = "Data File Iteration Kind Metric Model PackCollator Step SummaryTable ThroughputCallback TimedStep Trial"
    assert [name for name in benchloom.__all__ if getattr(benchloom, name)] == [*names.split(), "connect", "plan_packs"]
