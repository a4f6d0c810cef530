"""A branch doubles a cost. However the project is laid out and reached, the gate sees that, or says why it cannot."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from gates import FUNCTION, costs, gate, program, project, python
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from installs import LAYOUTS, WAYS, environment, install, seen_by_ranks
from repositories import commit, git, write

from benchloom._core.bundle import Bundle
from benchloom._core.errors import InputError

FLAT, SRC, DEEP = LAYOUTS["flat"], LAYOUTS["src"], LAYOUTS["python"]
OUTPUT = "float(subprocess.check_output({}))"
# How a benchmark gets at `cost`. MODULE and PYTHON stand for the project's module and another environment's Python.
REACHES = {
    "import": python("cost()", "from MODULE import cost"),
    "dynamic": python("importlib.import_module(''.join(reversed('MODULE'[::-1]))).cost()"),
    "child": python(OUTPUT.format("[sys.executable, '-c', 'import MODULE as m; print(m.cost())']")),
    "other-python": python(OUTPUT.format("['PYTHON', '-c', 'import MODULE as m; print(m.cost())']")),
    "own-env": python(OUTPUT.format("['PYTHON', '-c', 'import MODULE as m; print(m.cost())'], env={}")),
    "command": program("PYTHON -c 'import MODULE as m; print(m.cost())'"),
    "script": program("sh run.sh", "run.sh") | {"run.sh": "PYTHON -c 'import MODULE as m; print(m.cost())'"},
}


def set_up(folder, layout, way, reach, worktree=False):
    """The project is installed from the main checkout. Return the checkout that has the doubled cost, and variables."""
    interpreter, site = environment(folder / "env")
    files = {
        name: text.replace("MODULE", layout.module).replace("PYTHON", str(interpreter)) for name, text in reach.items()
    }
    repo = changed = project(layout.files(1) | files, folder / "repo")
    if worktree:
        git(repo, "worktree", "add", "--quiet", changed := folder / "linked")
    write(changed, layout.files(2))
    install(way, layout, repo, site)
    return changed, seen_by_ranks(site) if "bench.py" in reach else {}


@settings(max_examples=12, phases=[Phase.generate])
@given(*(st.sampled_from(list(each)) for each in (LAYOUTS, WAYS, REACHES)), st.booleans())
def test_no_layout_and_no_way_of_installing_hides_a_doubled_cost(layout, way, reach, worktree):
    with tempfile.TemporaryDirectory() as folder:
        repo, env = set_up(Path(folder), LAYOUTS[layout], way, REACHES[reach], worktree)
        assert costs(repo, env=env) == [1, 2]


@pytest.mark.parametrize("name", ["psutil", "pydantic", "numpy"])
def test_a_project_that_benchloom_depends_on_is_the_revisions(name):
    repo = project({f"src/{name}/__init__.py": "COST = 1"} | python(f"{name}.COST", f"import {name}"))
    write(repo, {f"src/{name}/__init__.py": "COST = 2"})
    assert costs(repo) == [1, 2]


def test_a_spawned_process_reads_the_revisions_package_data(tmp_path):
    code = "from importlib.resources import files\ndef cost(): return int((files('pkg') / 'cost.txt').read_text())"
    cost = "multiprocessing.get_context('spawn').Pool(1).apply(pkg.cost)"
    repo = project(
        {"python/pkg/__init__.py": code, "python/pkg/cost.txt": "1"} | python(cost, "import multiprocessing, pkg")
    )
    write(repo, {"python/pkg/cost.txt": "2"})
    install("plain", DEEP, repo, site := environment("env")[1])
    found = gate(repo, env=seen_by_ranks(site))
    assert found.costs == [1, 2]
    assert [side["loaded"] for side in found.files] == [["python/pkg/cost.txt"]] * 2
    assert "loaded" not in found.comparison.headline


def test_a_child_with_an_environment_of_its_own_is_the_revisions(tmp_path):
    assert costs(set_up(tmp_path, SRC, "plain", REACHES["own-env"])[0]) == [1, 2]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", "[tool.setuptools.package-dir]\npkg = 'source'\n"),
        ("setup.py", "setup(package_dir={'pkg': 'source'})"),
        ("setup.cfg", "[options]\npackage_dir =\n    pkg = source\n"),
    ],
)
def test_a_package_may_be_installed_under_another_name_than_its_folders(file, text):
    interpreter, site = environment("env")
    repo = project({file: text, "source/__init__.py": "print(1)"} | program(f"{interpreter} -c 'import pkg'"))
    write(repo, {"source/__init__.py": "print(2)"})
    write(site, {"pkg/__init__.py": "print(2)"})
    assert costs(repo) == [1, 2]


def test_a_console_script_needs_no_files():
    interpreter, site = environment("env")
    script = interpreter.with_name("my-tool")
    script.write_text(f"#!{interpreter}\nfrom pkg import cost\nprint(cost())\n")
    script.chmod(0o755)
    repo = project(SRC.files(1) | {"pyproject.toml": "[project.scripts]\nmy-tool = 'pkg:cost'"} | program("my-tool"))
    write(repo, {"src/pkg/__init__.py": "def cost(): return 2"})
    install("plain", SRC, repo, site)
    assert costs(repo, env={"PATH": f"{script.parent}:{os.environ['PATH']}"}) == [1, 2]


@pytest.mark.parametrize("way", ["hook", "plain"])
def test_a_module_that_the_branch_added_is_missing_from_the_baseline(way):
    tried = "try:\n    from slow import cost\nexcept ImportError:\n    cost = lambda: 1"
    repo = project(python("cost()", tried))
    write(repo, (layout := DEEP._replace(file="slow/__init__.py")).files(2))
    install(way, layout, repo, site := environment("env")[1])
    assert costs(repo, env=seen_by_ranks(site)) == [1, 2]


def test_a_package_that_the_branch_moved_is_found_in_each_revisions_place():
    repo = project(LAYOUTS["unusual"].files(1) | python("pkg.cost()", "import pkg"))
    write(repo, {"code/py3/pkg/__init__.py": None} | DEEP.files(2))
    assert costs(repo, env={"PYTHONPATH": str(repo / "python")}) == [1, 2]


def test_a_folder_that_only_shares_its_name_with_an_installed_package_does_not_replace_it():
    files = {"packaging/__init__.py": "", "tools/yaml/__init__.py": "", "scripts/dateutil.py": "", "cost": "1"}
    files["pyproject.toml"] = "[project]\nname = 'mine'\n[[tool.poetry.source]]\nname = 'packaging'"
    imports = "import packaging.version, yaml.nodes, dateutil.tz"
    repo = project(files | program(f"{sys.executable} -c '{imports}' && cat cost", "cost"))
    write(repo, {"cost": "2"})
    assert costs(repo) == [1, 2]


@pytest.mark.parametrize("files", [["benchmarks/yaml/nodes.py"], ["src/__init__.py", "src/yaml/__init__.py"]])
def test_a_module_inside_a_folder_does_not_replace_an_installed_one_of_its_name(files):
    line = f"{sys.executable} -c 'from yaml.nodes import Node' && cat cost"
    write(repo := project(dict.fromkeys(files, "") | {"cost": "1"} | program(line, "cost")), {"cost": "2"})
    assert costs(repo) == [1, 2]


def test_a_build_sees_that_a_file_left_by_an_earlier_build_is_out_of_date():
    repo = project({"source": "1", "Makefile": "made: source\n\tcp source made"} | program("cat made", "made"))
    write(repo, {"made": "1", "source": "2"})
    os.utime(repo / "made", (1e9, 1e9))
    assert costs(repo, "build=make") == [1, 2]


def test_a_program_that_changes_its_files_spoils_neither_the_checkout_nor_a_later_trial():
    line = "echo >> ignored; echo >> data/kept; echo $(($(cat cost) * $(cat ignored data/kept | wc -l)))"
    files = {"cost": "1", "data/kept": "", "data/unread": "", ".gitignore": "ignored"}
    repo = project(files | program(line, "cost", "ignored", "data"))
    write(repo, {"cost": "2", "ignored": "", "data/unread": "new"})
    found = gate(repo, "repeats=2")
    assert (found.costs, (repo / "ignored").read_text()) == ([2, 2, 4, 4], "")
    assert [side["loaded"] for side in found.files] == [["cost"]] * 4


def test_links_and_search_paths_that_lead_into_the_checkout_lead_into_the_export():
    repo = project({"bin/tool": "#!/bin/sh\necho 1", "cost": "1"} | program("echo $(($(tool) * $(cat link)))", "link"))
    (repo / "bin/tool").chmod(0o755)
    (repo / "link").symlink_to(repo / "cost")
    commit(repo, {})
    write(repo, {"bin/tool": "#!/bin/sh\necho 2", "cost": "3"})
    assert costs(repo, env={"PATH": f"{repo}/bin:{os.environ['PATH']}"}) == [1, 6]


@pytest.mark.parametrize(
    "reach",
    [
        python("float(open('REPO/cost').read())"),
        program("sh run.sh", "run.sh") | {"run.sh": "cat REPO/cost"},
    ],
)
def test_a_trial_that_reads_the_checkouts_version_of_a_file_fails(reach, tmp_path):
    repo = project({"cost": "1"} | {name: text.replace("REPO", f"{tmp_path}/repo") for name, text in reach.items()})
    write(repo, {"cost": "2"})
    assert costs(repo)[0].startswith(f"{repo}/cost was read from the checkout, and not from revision main.")


@pytest.mark.parametrize(("way", "place"), [("path", "the checkout"), ("plain", "an installed copy")])
def test_a_python_that_escapes_the_guard_fails_the_trial(way, place, tmp_path):
    repo, _ = set_up(tmp_path, SRC, way, program("PYTHON -I -c 'import pkg; print(pkg.cost())'"))
    assert f"was read from {place}" in costs(repo)[0]


def test_a_python_that_escapes_the_guard_to_one_of_benchlooms_dependencies_fails_the_trial():
    line = f"{sys.executable} -I -c 'import packaging; print(5)'"
    assert "was read from an installed copy" in costs(project(LAYOUTS["dependency"].files(1) | program(line)))[0]


def test_a_read_of_the_checkout_fails_only_a_case_that_has_never_done_without(tmp_path):
    line = "sh run.sh {repeat}"
    files = {"cost": "1", "notes": "", "run.sh": f"cat cost; if [ $1 != 1 ]; then cat {tmp_path}/repo/notes; fi"}
    write(repo := project(files | program(line, "run.sh", "cost")), {"cost": "2", "notes": "new"})
    found = gate(repo, "repeats=3")
    assert found.costs[0].startswith(f"{repo}/notes was read from the checkout")
    assert (found.costs[1:], found.files[2]["other_versions_read"]) == ([1, 1, 2, 2, 2], [f"{repo}/notes"])


def test_a_server_is_the_revisions(tmp_path):
    server = [f"{tmp_path}/env/bin/python", "-c", "import pkg, sys; sys.exit('cost is %d' % pkg.cost())", "{port}"]
    step = {"kind": "serving", "model": "m", "server": server}
    repo, _ = set_up(tmp_path, SRC, "plain", {"pr.yaml": json.dumps({"steps": {"s": step}})})
    assert [re.findall(r"cost is \d", error) for error in costs(repo)] == [["cost is 1"], ["cost is 2"]]


def test_a_build_imports_the_revision(tmp_path):
    repo, _ = set_up(tmp_path, DEEP, "path", program("cat made", "made"))
    script = "import pkg; open('made', 'w').write(str(pkg.cost()))"
    assert costs(repo, f"build={json.dumps([f'{tmp_path}/env/bin/python', '-c', script])}") == [1, 2]


def test_a_node_that_shares_no_disk_gets_the_whole_export(monkeypatch):
    monkeypatch.setattr(Bundle, "is_shared", lambda _: False)
    cost = "importlib.import_module('pkg').cost() * int(open(__file__[:-8] + 'scale.bin').read())"
    files = SRC.files(1) | {".gitignore": "*.bin"} | python(f"{cost} * ('benchloom-input-' in __file__)")
    write(repo := project(files), SRC.files(2) | {"scale.bin": "10"})
    found = gate(repo, "steps.s.files=[scale.bin]")
    assert (found.costs, found.files[0]["loaded"]) == ([10, 20], ["src/pkg/__init__.py"])


def test_a_node_without_room_for_the_whole_export_is_named_before_any_trial(monkeypatch):
    monkeypatch.setattr(Bundle, "is_shared", lambda _: False)
    monkeypatch.setenv("BENCHLOOM_CACHE_GB", "0.0001")
    with pytest.raises(InputError, match="too little disk for the inputs of s"):
        gate(project({"cost": "1", "unnamed": "x" * 10**6} | program("cat cost", "cost")))


def test_an_installed_copy_of_the_projects_program_fails_the_trial(tmp_path):
    repo = project({"bin/tool": "#!/bin/sh\necho 1"} | program("tool", "bin"))
    for file in (repo / "bin/tool", tmp_path / "tool"):
        file.write_text("#!/bin/sh\necho 2")
        file.chmod(0o755)
    assert "was read from an installed copy" in costs(repo, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})[0]
    write(repo, program(f"{tmp_path}/tool", "bin"))
    assert "was read from an installed copy" in costs(repo)[0]


EXTENSION = {
    ".gitignore": "*.so",
    "pkg/fast.c": "int cost(void) { return 1; }",
    "pkg/__init__.py": "import ctypes\ntry:\n    cost = ctypes.CDLL(__path__[0] + '/_fast.so').cost\n"
    "except OSError:\n    cost = lambda: 9",
} | python("pkg.cost()", "import pkg")
COMPILE = "cc -shared -o pkg/_fast.so pkg/fast.c"


def test_an_ignored_extension_needs_a_build_even_if_the_code_has_a_fallback():
    write(repo := project(EXTENSION), {"pkg/fast.c": "int cost(void) { return 2; }"})
    subprocess.run(COMPILE.split(), cwd=repo, check=True)
    assert all(re.match(r"pkg/_fast.so is code that git ignores.*`build`", error) for error in costs(repo))
    assert costs(repo, f"build={COMPILE}") == [1, 2]
    assert "pkg/_fast.so is code that git ignores" in costs(repo, "build=cc -shared -o elsewhere.so pkg/fast.c")[0]


def test_an_extension_that_only_the_installed_copy_has_needs_a_build():
    install("plain", FLAT, repo := project(EXTENSION), site := environment("env")[1])
    write(site, {"pkg/_fast.so": ""})
    assert "_fast.so, which was not built from revision main" in costs(repo, env=seen_by_ranks(site))[0]


def test_ignored_data_and_a_new_benchmark_package_come_from_the_working_tree_and_are_named(caplog):
    repo = project(FLAT.files(1) | {".gitignore": "*.bin\n_version.py", "data/README": ""})
    cost = "pkg.cost() * int(open(ROOT + '/data/scale.bin').read())"
    new = {"benchmarks/b.py": FUNCTION.format("import pkg._version\nfrom .where import ROOT", cost)}
    new |= {"benchmarks/__init__.py": "", "benchmarks/where.py": "ROOT = __file__.rsplit('/', 2)[0]"}
    new |= {
        "pr.yaml": json.dumps({"steps": {"s": {"kind": "python", "function": "benchmarks/b.py:f", "files": ["data"]}}})
    }
    write(repo, FLAT.files(2) | new | {"data/scale.bin": "10", "other.bin": "", "pkg/_version.py": ""})
    with caplog.at_level("INFO", "benchloom"):
        found = gate(repo)
    assert found.costs == [10, 20]
    names = "benchmarks/__init__.py", "benchmarks/b.py", "benchmarks/where.py", "data/scale.bin", "pkg/_version.py"
    assert found.files[0]["from_working_tree"] == [str(repo / name) for name in names]
    assert all(name in caplog.text for name in names)


def test_a_verdict_says_if_no_changed_file_was_loaded():
    write(repo := project({"cost": "1"} | program("cat cost", "cost")), {"README": "new"})
    found = gate(repo)
    sentence = "In step s, neither revision loaded any of the 1 changed file(s)."
    assert found.comparison.headline.endswith(sentence)
    assert sentence in found.comparison.markdown()
    assert sentence in (found.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("campaign", "branch", "message"),
    [
        (program("cat new || cat old", "new"), {"old": None, "new": "2"}, "no file new in revision main"),
        (program("sh b.sh", "b.sh"), {"a.sh": None, "b.sh": "exec echo 2"}, "b.sh, which seems to be its a.sh renamed"),
        (program("sh out/a.sh", "out/a.sh"), {"out/a.sh": "echo 2"}, "code that git ignores.*`build`"),
        (program("cat REPO/old", "a.sh"), {"old": "2"}, "steps.s.run: .*/old is in the checkout"),
        (program("cd REPO; cat old || echo 2", "a.sh"), {"old": None}, "steps.s.run: .* is in the checkout"),
        (program("echo 1"), {}, "every revision would run the same code"),
    ],
)
def test_what_would_measure_the_checkout_is_refused_before_any_trial(campaign, branch, message, tmp_path):
    repo = project({"old": "1", "a.sh": "exec echo 1", ".gitignore": "out"})
    write(repo, branch | {"pr.yaml": campaign["pr.yaml"].replace("REPO", str(repo))})
    with pytest.raises(InputError, match=message):
        gate(repo)
