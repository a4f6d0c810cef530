"""A benchmark imports from its own project, wherever the command began."""

from pathlib import Path

import pytest
from commands import benchloom, query
from gates import python
from repositories import BENCHMARK, git, library, repository, write

from benchloom._campaign.inputs import Inputs, local_inputs, moved, relocated
from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source

SCRIPT = "import mylib\ndef f(trial): ..."


def config(function):
    steps = {"s": {"kind": "python", "function": function}}
    return make_plan(Source("c.yaml", Path.cwd(), {"name": "n", "steps": steps})).trials[0].case.config


@pytest.mark.parametrize(
    ("script", "others", "shipped"),
    [
        ("b.py", ["mylib.py", "other.py"], ["b.py", "mylib.py"]),
        ("bench/b.py", ["mylib/a.py"], ["bench/b.py", "mylib/a.py"]),
        ("a/bench/b.py", ["pyproject.toml", "mylib/a.py"], ["a/bench/b.py", "mylib/a.py"]),
        ("bench/b.py", [".git", "src/mylib/__init__.py"], ["bench/b.py", "src/mylib/__init__.py"]),
        ("src/mylib/b.py", ["setup.py", "src/mylib/__init__.py"], ["mylib/__init__.py", "mylib/b.py"]),
        ("a/bench/b.py", ["a/.git", "mylib/a.py"], ["b.py"]),
        ("bench/b.py", ["mylib/setup.py", "mylib/src/mylib/a.py"], ["b.py"]),  # A clone of an installed package.
    ],
)
def test_what_it_imports_is_shipped_and_is_found_in_a_nodes_copy(script, others, shipped):
    write("project", dict.fromkeys(others, "") | {script: SCRIPT})
    [source] = local_inputs(settings := config(f"project/{script}:f"))
    bundle = Inputs().bundle(source)
    assert [file.name for file in bundle.files] == shipped
    write("copy", {file.name: "" for file in bundle.files})
    there = relocated(settings, {source: moved(source, bundle, str(Path("copy").absolute()))})
    found = [
        path for root in there.roots for path in root.glob("mylib*") if path.is_relative_to(Path("copy").absolute())
    ]
    assert bool(found) == (shipped != ["b.py"])


def test_a_worktree_has_its_own_library_digest_and_commit():
    repo = repository("repo")
    git(repo, "worktree", "add", "--quiet", "../worktree")
    write("worktree", library(2, noise=0))
    write(repo, library(1, noise=0))
    git(repo, "commit", "--quiet", "--all", "--message=Quiet")
    for function in ("bench/b.py:train", "../worktree/bench/b.py:train"):
        ran = benchloom("trial", "plain", f"--set=function={function}", cwd=repo)
        assert ran.returncode == 0, ran.stderr
    columns = "seconds, git_commit, git_dirty, inputs ->> 'function'"
    ours, theirs = query(
        repo / "results", f"select {columns} from iterations join trials using (trial_id) order by all"
    )
    assert ours[:3] == (1, git(repo, "rev-parse", "HEAD"), False)
    assert theirs[:3] == (2, git(repo, "rev-parse", "HEAD~"), True)
    assert ours[3] != theirs[3]


def test_the_starting_folder_is_not_searched():
    write("here", library(1))
    write("elsewhere", {"project/b.py": BENCHMARK})
    ran = benchloom("trial", "plain", "--set=function=../elsewhere/project/b.py:train", cwd="here")
    assert "No module named 'mylib'" in ran.stderr


def test_without_a_revision_a_child_imports_from_the_project_too():
    child = "float(subprocess.check_output([sys.executable, '-c', 'import packaging; print(packaging.COST)']))"
    write("project", {"setup.py": "", "src/packaging/__init__.py": "COST = 7"} | python(child))
    ran = benchloom("trial", "python", "--set=function=project/bench.py:f")
    assert query("results", "select value from metrics where metric = 'cost'") == [(7,)], ran.stderr
