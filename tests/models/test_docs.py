"""The manual's examples work."""

import re

import pytest
from commands import ROOT, query
from manual import WALKTHROUGHS
from tiny import run_here

import benchloom
from benchloom._campaign.plan import load_plan
from benchloom._campaign.schema import StepEntry
from benchloom._core.kinds import KINDS
from benchloom._core.step import Step
from benchloom._core.suite import Suite

PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {  # tests/long/test_manual.py runs the walk-throughs.
    path.stem: path.read_text() for path in PATHS if path.parent.name != "benchmarks" and path not in WALKTHROUGHS
}


def section_of(page, title):
    return page.split(f"## {title}\n")[1].partition("\n## ")[0]


def blocks(language, *pages):
    return [code for page in pages or PAGES for code in re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)]


@pytest.fixture(autouse=True)
def _the_files_that_examples_name(tmp_path):
    for name in ("chats.jsonl", "texts.txt"):
        (tmp_path / name).touch()
    (tmp_path / "mooncake.jsonl").write_text('{"timestamp": 0, "input_length": 9, "output_length": 2, "hash_ids": [0]}')
    (tmp_path / "my_benchmarks.py").write_text(*blocks("python", "python"))


@pytest.mark.parametrize("text", [*blocks("yaml"), None])
def test_each_campaign_has_a_plan(tmp_path, text):
    (tmp_path / "example.yaml").write_text(text or "")
    assert load_plan("example.yaml" if text else str(ROOT / "benchmarks" / "overhead.yaml")).trials


@pytest.mark.parametrize("sql", blocks("sql"))
def test_each_query_runs(sql):
    assert query(".", sql) == []


def test_the_example_function_runs(tmp_path):
    ran = run_here("python", tmp_path, function="my_benchmarks.py:attention", args={"length": 8})
    assert (ran.metrics, ran.column("tokens")) == ({"accuracy": 0.93}, [8] * 13 + [None])


def test_the_api_has_every_public_name_and_its_examples_run(tmp_path):
    assert [name for name in benchloom.__all__ if f"`{name}`" not in PAGES["api"]] == []
    (tmp_path / "results").mkdir()
    (tmp_path / "api.py").write_text("\n".join(blocks("python", "api")))
    ran = run_here("python", tmp_path, function="api.py:sorting", warmup=1, iterations=2)
    assert (ran.status, ran.column("warmup")) == ("ok", [True, False, False]), ran.error


def test_every_key_is_documented():
    common = [*Step.model_fields, *StepEntry.model_fields, "lockstep"]
    assert [key for key in common if f"`{key}`" not in PAGES["campaigns"]] == []
    for name, kind in KINDS.items():
        page = PAGES.get("suites" if issubclass(kind.config, Suite) else name)
        page = page or PAGES["micro"].partition("\n## ")[0] + section_of(PAGES["micro"], name)
        assert [key for key in kind.config.model_fields if key not in common and f"`{key}`" not in page] == []


@pytest.mark.parametrize("path", PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_link_leads_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        titles = re.findall(r"^#+ (.*)", (path.parent / file if file else path).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
