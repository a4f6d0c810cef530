"""Planning a campaign over revisions of a real repository."""

import gc
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from fleets import command
from repositories import BENCHMARK, commit, git, library, repository, snapshot, write

from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.exports.cache import exports_folder
from benchloom._campaign.fingerprint import changes, fingerprint
from benchloom._campaign.inputs import Inputs
from benchloom._campaign.plan import load_plan
from benchloom._campaign.repository import Repository, version_at
from benchloom._core.cache import INPUTS, TOKENS, Cache
from benchloom._core.errors import InputError
from benchloom._core.masking import HIDDEN, remember_values
from benchloom._core.supervisor import Supervisor
from benchloom._runs.bisect.bisection import Bisection
from benchloom._runs.bisect.opening import opened_range

CAMPAIGN = "steps:\n  train: {kind: python, function: 'bench/b.py:train'}\n"


@pytest.fixture
def repo():
    return repository("repo", {"pr.yaml": CAMPAIGN})


def planned(repo, *settings, against="main"):
    return load_plan(str(repo / "pr.yaml"), settings, compared=[against, "working-tree"] if against else [])


def sides(repo, *settings, **options):
    """The folders of both revisions."""
    return [case.revision.export.folder for case in planned(repo, *settings, **options).steps[0].cases]


def test_against_adds_an_axis_whose_first_value_is_each_cases_baseline(repo):
    [step] = planned(repo, "steps.train.matrix={args.n: [1, 2]}").steps
    labels = {case.id: case.label for case in step.cases}
    assert {case.label: labels[case.baseline] for case in step.cases if case.baseline != case.id} == {
        f"train[args.n={n}, revision=working-tree]": f"train[args.n={n}, revision=main]" for n in (1, 2)
    }
    assert (len(step.rounds), len(step.spare), step.max_repeats) == (3, 57, 60)


@pytest.mark.parametrize(
    ("settings", "counts"),
    [(["repeats=3"], (3, 0, None)), (["max_repeats=3"], (3, 0, None)), (["steps.train.max_repeats=9"], (3, 6, 9))],
)
def test_repeats_are_automatic_unless_set_and_one_look_needs_no_sequence(repo, settings, counts):
    [step] = planned(repo, *settings).steps
    assert (len(step.rounds), len(step.spare), step.max_repeats) == counts


def test_each_side_has_its_own_files_and_the_checkout_is_untouched(repo):
    first = commit(repo, {"gone.py": "", ".gitignore": "*.bin\n", ".gitattributes": "mylib export-ignore\n"})
    write(repo, library(2) | {"new.py": "", "gone.py": None, "weights.bin": "", "run.log": ""})
    git(repo, "add", "new.py")
    before = snapshot(repo)
    old, new = sides(repo, "build=touch built")
    assert snapshot(repo) == before
    assert [(side / "mylib/__init__.py").read_text()[17] for side in (old, new)] == ["1", "2"]
    names = "gone.py", "new.py", "weights.bin", "run.log", "built"
    assert [[name for name in names if (side / name).exists()] for side in (old, new)] == [
        ["gone.py", "built"],
        ["new.py", "built"],
    ]
    assert [case.revision.version for case in planned(repo).steps[0].cases] == [(first, False), (first, True)]


@pytest.mark.parametrize(
    ("files", "is_dirty"),
    [
        ({}, False),
        ({"notes.txt": "", "results/runs/1/runs/run.parquet": "", "env/pyvenv.cfg": "", "env/a.py": ""}, False),
        ({"mylib/new.py": ""}, True),
        ({"pr.yaml": None}, True),
        (library(2), True),
    ],
)
def test_uncommitted_changes_are_marked(repo, files, is_dirty):
    write(repo, files)
    assert version_at(repo / "bench") == (git(repo, "rev-parse", "HEAD"), is_dirty)


def test_a_build_runs_once_for_each_revision_and_again_after_an_edit(repo, tmp_path):
    build = f"build=sh -c 'printf x >> {tmp_path}/builds'"
    for edit, builds in ((None, 2), (None, 2), (3, 3), (4, 4)):
        write(repo, library(edit) if edit else {})
        planned(repo, build, "steps.train.matrix={args.n: [1, 2]}")
        assert len((tmp_path / "builds").read_text()) == builds


def test_with_a_build_even_a_plain_run_leaves_the_checkout_alone(repo):
    [folder] = sides(repo, "build=touch built", against=None)
    assert [(each / "built").exists() for each in (folder, repo)] == [True, False]


def test_a_new_benchmark_measures_the_library_of_an_older_commit(repo):
    write(repo, library(2) | {"new.py": BENCHMARK})
    old, _ = planned(repo, "steps.train.function=new.py:train").steps[0].cases
    assert old.config.file.read_text() == BENCHMARK
    assert (old.config.roots[0] / "mylib/__init__.py").read_text().startswith("SECONDS, NOISE = 1")


@pytest.mark.parametrize("pattern", ["data/a.jsonl", "data/*.jsonl", "{repo}/data/*.jsonl"])
def test_built_in_kinds_read_their_revisions_data_and_steps_share_the_axis(repo, pattern):
    commit(repo, {"data/a.jsonl": "old", ".gitignore": "model\n"})
    write(repo, {"data/a.jsonl": "new", "model/config.json": ""})
    pack = {"kind": "pack", "data": pattern.format(repo=repo), "tokenizer": "model", "max_length": 8}
    write(
        repo,
        {
            "pr.yaml": json.dumps(
                {"steps": {"p": pack, "t": {"kind": "train", "model": "model", "data": {"step": "p"}}}}
            )
        },
    )
    packs, trains = (step.cases for step in planned(repo).steps)
    assert [Path(case.config.data).read_text() for case in packs] == ["old", "new"]
    assert [(case.params, case.inputs) for case in trains] == [(case.params, {"p": case.id}) for case in packs]
    assert {case.config.model for case in trains} == {str(repo / "model")}


def test_a_submodule_is_exported_at_the_commit_that_the_revision_pins(repo):
    inner = repository("inner")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner, "vendor")
    commit(repo, {})
    commit(repo / "vendor", library(2))
    assert [(side / "vendor/mylib/__init__.py").read_text()[17] for side in sides(repo)] == ["1", "2"]


def test_under_a_git_hook_a_campaign_in_a_subfolder_finds_its_repository(repo, monkeypatch):
    commit(repo, {"bench/pr.yaml": CAMPAIGN.replace("bench/", "")})
    write(repo, library(2))
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    exports = [case.revision.export.folder for case in planned(repo / "bench").steps[0].cases]
    assert [(side / "mylib/__init__.py").read_text()[17] for side in exports] == ["1", "2"]


def test_a_revision_is_text_whatever_it_looks_like(repo):
    git(repo, "tag", "1.10")
    write(repo, {"pr.yaml": CAMPAIGN.replace("}", ", matrix: {revision: [main, 1.10]}, baseline: {revision: 1.10}}")})
    main, tagged = planned(repo, against=None).steps[0].cases
    assert (tagged.params, main.baseline) == ({"revision": "1.10"}, tagged.id)


def test_a_branch_that_has_moved_is_no_run_to_resume(repo):
    before = fingerprint(planned(repo), Inputs())
    commit(repo, {"README": ""})
    [change] = changes(before, fingerprint(planned(repo), Inputs()))
    assert change.startswith("steps.train: the revision's commit was")


def test_an_export_that_lay_unused_for_two_weeks_is_removed(repo):
    old, recent = sides(repo)
    gc.collect()  # A plan keeps its exports for as long as it exists.
    os.utime(old.parent.parent / "lock", (0, 0))
    commit(repo, library(2))
    sides(repo)
    assert (old.exists(), recent.exists()) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--against=nope", "--set=build=false"], "has no revision 'nope'"),
        (["run", "--against=--all"], "has no revision '--all'"),
        (["run", "--against=HEAD:pr.yaml"], "has no revision"),
        (["run", "--against=main..main"], "has no revision"),
        (["run", "--set=steps.train.matrix.revision=[main, nope]", "--set=build=false"], "has no revision 'nope'"),
        (["run", "--against=main", "--set=steps.train.revision=main"], "set the revision of every step"),
        (["run", "--against=main", "--compare-to=latest"], "each name a baseline"),
        (["run", "--against=main", "--set=steps.train={kind: gemm}"], "every revision would run the same code"),
        (["run", "--against=main", "--set=build=[sh, -c, 'echo Boom; exit 3']"], "(?s)of main failed.*with 3.*\nBoom"),
        (["run", "--against=main", "--set=build=no-such-program"], "cannot be started"),
        (["run", "--set=build=make && make install"], "no shell reads this command"),
        (["run", "--set=repeats=many"], "a whole number from 1, or auto"),
        (["run", "--margin=wide"], "like 2% or 0.02"),
        (["bisect", "--good=nope"], "has no revision 'nope'"),
        (["bisect", "--good=HEAD"], "HEAD is not an ancestor of HEAD"),
        (["bisect", "--good=HEAD", "--bad=HEAD~"], "not an ancestor"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(repo, arguments, message):
    commit(repo, {})
    with pytest.raises(InputError, match=message):
        command(*arguments, repo / "pr.yaml")
    assert not Path("results").exists()


@pytest.mark.parametrize("arguments", [["run", "--against=HEAD"], ["bisect", "--good=HEAD"]])
def test_a_shallow_clone_and_a_plain_folder_are_refused(repo, arguments):
    commit(repo, {})
    git(".", "clone", "--quiet", "--depth=1", repo.as_uri(), "shallow")
    write("plain", {"pr.yaml": CAMPAIGN})
    for folder, message in (("shallow", "is a shallow clone.*fetch-depth: 0"), ("plain", "not in a git repository")):
        with pytest.raises(InputError, match=message):
            command(*arguments, f"{folder}/pr.yaml")


def test_a_dry_run_builds_nothing_even_if_a_step_needs_what_the_build_makes(repo, tmp_path):
    step = "steps.train={kind: command, run: [./app], files: [app]}"
    ran = command(
        "run",
        repo / "pr.yaml",
        "--against=main",
        "--dry-run",
        f"--set=build=touch app {tmp_path}/built",
        f"--set={step}",
    )
    assert "working-tree" in ran.stdout
    assert not (tmp_path / "built").exists()
    assert [(side / "app").exists() for side in sides(repo, f"build=touch app {tmp_path}/built", step)] == [True, True]


def test_a_cached_export_that_was_changed_is_written_again(repo):
    old, new = sides(repo)
    write(old, library(7))
    write(new, {"mylib/__init__.py": None})
    assert [(side / "mylib/__init__.py").read_text()[17] for side in sides(repo)] == ["1", "1"]


def test_a_submodule_that_is_not_checked_out_leaves_no_partial_export_behind(repo):
    inner = repository("inner")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner, "vendor")
    commit(repo, {})
    commit(inner, library(2))
    git(repo / "vendor", "pull", "--quiet")
    commit(repo, {})
    git(".", "clone", "--quiet", repo, clone := repo.with_name("clone"))
    with pytest.raises(InputError, match=r"submodule vendor.*git submodule update"):
        planned(clone, against="HEAD~")
    assert not (sides(clone)[0] / "vendor/mylib").exists()
    git(clone, "-c", "protocol.file.allow=always", "submodule", "--quiet", "update", "--init")
    write(clone, {"vendor/new.py": ""})
    for against, seconds in (("main", "2"), ("HEAD~", "1")):
        old, new = sides(clone, against=against)
        assert ((old / "vendor/mylib/__init__.py").read_text()[17], (new / "vendor/new.py").exists()) == (seconds, True)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_a_pointer_into_lfs_is_neither_read_nor_cached(repo, monkeypatch):
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.txt filter=lfs -text\n", "cost.txt": "1"})
    write(repo, {".gitattributes": "", "cost.txt": "2"})
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    with pytest.raises(InputError, match="only a pointer into Git LFS"):
        planned(repo, "steps.train.files=[cost.txt]")
    monkeypatch.delenv("GIT_LFS_SKIP_SMUDGE")
    assert [(side / "cost.txt").read_text() for side in sides(repo)] == ["1", "2"]


@pytest.mark.parametrize("data", ["data", "data/*.txt"])
def test_ignored_data_joins_the_tracked_files_beside_it_until_it_is_tracked(repo, data):
    commit(repo, {".gitignore": "big.txt\n", "data/small.txt": "", "data/big.txt": ""})

    def names():
        cases = planned(repo, f"steps.train.files=['{data}']").steps[0].cases
        return [[Path(file).name for file in case.config.files] for case in cases]

    assert names() == [["big.txt", "small.txt"]] * 2
    write(repo, {".gitignore": ""})
    assert names() == [["small.txt"], ["big.txt", "small.txt"]]


def test_an_edit_of_code_that_no_step_names_is_no_run_to_resume(repo):
    before = fingerprint(planned(repo), Inputs())
    write(repo, {"README": ""})
    assert not changes(before, fingerprint(planned(repo), Inputs()))
    write(repo, {"python/deep/__init__.py": ""})
    assert "the working tree's code" in changes(before, fingerprint(planned(repo), Inputs()))[0]


def test_a_run_that_began_with_the_four_repeats_of_0_2_0_can_be_resumed(repo):
    def taken(*settings):
        return fingerprint(load_plan(str(repo / "pr.yaml"), settings), Inputs())

    old, fixed = taken("repeats=4"), taken("repeats=4")
    del old["steps"]["train"]["is_auto"]
    assert changes(old, taken("repeats=auto")) == []
    assert changes(old, taken("repeats=3")) == changes(fixed, taken("repeats=auto")) != []


def test_each_commit_of_a_history_is_a_parent_of_the_next(repo):
    base = git(repo, "rev-parse", "HEAD")
    git(repo, "checkout", "--quiet", "-b", "release")
    good, later = commit(repo, {"a": ""}), commit(repo, {"b": ""})
    git(repo, "checkout", "--quiet", "main")
    other = commit(repo, {"c": ""})
    git(repo, "merge", "--quiet", "--no-edit", "release")
    merge, bad = git(repo, "rev-parse", "HEAD"), commit(repo, {})
    history = Repository(repo).history
    assert [each.hash for each in history(good, bad)] == [good, later, merge, bad]
    assert [each.hash for each in history(base, bad)] == [base, other, merge, bad]
    assert [each.hash for each in Repository(repo).merged_line(*history(later, merge))] == [base, other]


@pytest.mark.parametrize("guilty", ["on-main", "merge"])
def test_bisect_looks_behind_the_merge_that_brought_the_good_commit_in(repo, guilty):
    git(repo, "checkout", "--quiet", "-b", "release")
    good = commit(repo, {"a": ""})
    git(repo, "checkout", "--quiet", "main")
    commits = {"before": commit(repo, {}), "on-main": commit(repo, {}), "after": commit(repo, {})}
    git(repo, "merge", "--quiet", "--no-edit", "release")
    commits |= {"merge": git(repo, "rev-parse", "HEAD"), "last": commit(repo, {})}
    slow = list(commits.values())[list(commits).index(guilty) :]

    def run(request):
        old, new = (1 + (each in slow) for each in request.order.revisions)
        row = VerdictRow(*[None] * len(VerdictRow._fields))._replace(step="train", params={}, metric="seconds")
        row = row._replace(ratio=new / old, ci_low=0.99 * new / old, ci_high=1.01 * new / old, better="lower")
        row = row._replace(regression=new > old, verdict="slower" if new > old else "same", baseline_params={})
        found = Comparison("id", None, 0.02, [row], [], [], "completed", against="good")
        return SimpleNamespace(comparisons=SimpleNamespace(of_cases=found))

    asked = opened_range(str(repo / "pr.yaml"), good, "HEAD", [], [], None, Path("results"))
    found = Bisection(asked, run).result()
    assert [each.commit for each in found.tried if each.culprit] == [found.culprit.commit.hash] == [commits[guilty]]
    assert found.sentence.startswith(f"The culprit is {commits[guilty][:10]}")


def test_the_log_of_a_cancelled_build_is_masked(repo, monkeypatch):
    def interrupted(supervisor):
        supervisor.ends_within(None)
        raise KeyboardInterrupt

    monkeypatch.setattr(Supervisor, "wait", interrupted)
    remember_values([secret := "k3Jx9-cancelled-build-7Qp2"])
    with pytest.raises(KeyboardInterrupt):
        planned(repo, f"build=echo cancelled with {secret}")
    assert f"cancelled with {HIDDEN}\n" in [log.read_text() for log in exports_folder().glob("*/build.log")]


def test_exports_tokens_and_inputs_share_one_limit_and_an_export_in_use_stays(repo, monkeypatch):
    monkeypatch.setenv("BENCHLOOM_CACHE", str(Path("own-cache").absolute()))
    monkeypatch.setenv("BENCHLOOM_CACHE_GB", "25e-5")
    cache, commits = Cache(), [commit(repo, {"large.py": letter * 10**5}) for letter in "abc"]
    others = [cache.folder / f"{section}0" for section in (INPUTS, TOKENS)]
    for folder in others:
        write(folder, {"file": "x" * 10**5})

    def exports():
        return sorted(file.read_text()[0] for file in exports_folder().rglob("large.py"))

    in_use = planned(repo, f"steps.train.revision={commits[0]}", against=None)
    assert sum(folder.exists() for folder in others) == 1
    for each in commits[1:]:
        gc.collect()
        planned(repo, f"steps.train.revision={each}", against=None)
    assert (exports(), [folder.exists() for folder in others]) == (["a", "c"], [False, False])
    del in_use
    gc.collect()
    assert cache.make_room(10**5)
    assert exports() == ["c"]
