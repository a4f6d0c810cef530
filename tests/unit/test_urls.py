"""A URL is refused wherever a path is taken."""

from pathlib import Path

import pytest
from commands import write_campaign
from fleets import command

import benchloom
from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError
from benchloom._core.paths import cache_root
from benchloom._services.home import token

REFUSAL = "s3://… is a URL"


@pytest.mark.parametrize(
    "arguments",
    [
        "run quickstart --results URL",
        "run URL",
        "run --resume URL",
        "runs --results URL",
        "compare URL latest",
        "report -o URL",
        "export --to duckdb -o URL",
        "import URL",
        "init -o URL",
        "diagnose URL",
        "diagnose latest --write-baseline URL",
        "pack URL --tokenizer a/b --max-length 8 -o out",
        f"pack {__file__} --tokenizer a/b --max-length 8 -o URL",
    ],
)
def test_a_command_refuses_a_url_and_makes_no_folder(arguments):
    with pytest.raises(InputError, match=REFUSAL):
        command(*arguments.replace("URL", "s3://bucket/key").split())
    assert list(Path.cwd().iterdir()) == []


@pytest.mark.parametrize(
    ("variable", "use"),
    [("BENCHLOOM_RESULTS", benchloom.connect), ("BENCHLOOM_CACHE", cache_root), ("BENCHLOOM_HOME", token)],
)
def test_a_variable_may_not_be_a_url(monkeypatch, variable, use):
    monkeypatch.setenv(variable, "s3://bucket/key")
    with pytest.raises(InputError, match=f"{variable}: {REFUSAL}"):
        use()


@pytest.mark.parametrize(
    "step",
    [
        {"kind": "command", "run": ["true"], "files": ["s3://bucket/key"]},
        {"kind": "python", "function": "s3://bucket/key.py:f"},
        {"kind": "train", "model": "s3://bucket/key"},
    ],
)
def test_a_campaigns_file_may_not_be_a_url(step):
    with pytest.raises(InputError, match=REFUSAL):
        load_plan(str(write_campaign(Path.cwd(), {"s": step})))


def test_a_folder_may_have_a_colon_in_its_name():
    assert command("init", "-o", "at 12:30/a.yaml").exit_code == 0
