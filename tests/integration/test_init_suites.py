"""`benchloom init` in a project that has benchmarks already."""

from pathlib import Path

import pytest
from fleets import command

from benchloom._campaign.parsing import parse_yaml
from benchloom._core.errors import InputError

BENCHMARK = "raise SystemExit('imported')\ndef test_a(benchmark): benchmark(int)"
ORDINARY = "def test_a(): 'no benchmark'"
CONFIG = """// asv's template has comments.
{"version": 1, "project_url": "https://example.org", /* "benchmark_dir": "wrong", */ "benchmark_dir": "./speed",}
"""


def project(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def suites(campaign="benchmarks.yaml"):
    return {
        name: (step["kind"], step["suite"]) for name, step in parse_yaml(Path(campaign).read_text())["steps"].items()
    }


def test_both_tools_suites_become_steps_with_paths_from_the_campaigns_folder():
    project({"perf/asv.conf.json": CONFIG, "perf/speed/a.py": "", "perf/results/desk/machine.json": "{}"})
    project({"tests/test_a.py": ORDINARY, "tests/bench: 1/test_b.py": BENCHMARK})
    said = command("init", "-o", "ci/gate.yaml").stderr
    assert suites("ci/gate.yaml") == {"asv": ("asv", "../perf/speed"), "pytest": ("pytest", "../tests/bench: 1")}
    assert "run ci/gate.yaml" in said
    assert "import perf/results\n" in said


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"tests/test_a.py": ORDINARY, "tests/test_b.py": BENCHMARK}, {"pytest": "tests/test_b.py"}),
        ({"tests/a/test_a.py": BENCHMARK, "tests/b/b_test.py": BENCHMARK}, {"pytest": "tests"}),
        ({"test_a.py": BENCHMARK}, {"pytest": "test_a.py"}),
        ({"t/test_a.py": BENCHMARK, "b/speed.py": BENCHMARK}, {"pytest-t": "t", "pytest-b-speed": "b/speed.py"}),
    ],
)
def test_a_pytest_step_gets_the_narrowest_path_that_pytest_would_collect(files, paths):
    project(files)
    command("init")
    assert suites() == {name: ("pytest", path) for name, path in paths.items()}


def test_what_only_looks_like_a_suite_leaves_the_quickstart():
    project({f"{folder}/test_a.py": BENCHMARK for folder in ("env", ".tox", "conda", "clone", "build")})
    project({"env/pyvenv.cfg": "", "conda/conda-meta/history": "", "clone/.git": "", "asv.conf.json": "{}"})
    project({"test_broken.py": "def test_a(benchmark", "helper.py": "def run(benchmark): pass"})
    project({"test_b.py": "@pytest.mark.parametrize('size, benchmark', [])\ndef test_a(size, benchmark): pass"})
    command("init")
    assert [path.name for path in Path().glob("*.yaml")] == ["quickstart.yaml"]


def test_a_named_campaign_is_copied_although_there_is_a_suite_and_nothing_is_overwritten():
    project({"test_a.py": BENCHMARK, "benchmarks.yaml": "mine"})
    command("init", "quickstart")
    assert Path("quickstart.yaml").exists()
    with pytest.raises(InputError, match="is taken"):
        command("init")
    assert Path("benchmarks.yaml").read_text() == "mine"


@pytest.mark.parametrize("config", ['{"version": 1', "", "[]", '{"benchmark_dir": 1}'])
def test_a_damaged_config_of_asv_is_named(config):
    project({"asv.conf.json": config})
    with pytest.raises(InputError, match=r"asv\.conf\.json .* Mend it"):
        command("init")
