"""`push` and `pull`, with a folder, a git branch and a bucket of a real MinIO."""

import io
import itertools
import json
import os
import secrets
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from threading import Barrier
from urllib.parse import quote

import pytest
from commands import benchloom, query
from fleets import command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from local_bucket import BUCKET, KEY, SECRET, local_bucket
from outputs import fio, fio_job
from pyarrow import fs
from repositories import commit, git, repository, snapshot
from repositories import write as write_files
from stores import add_trial, ended_run, everything_in, write

from benchloom._cli.sharing import _opened
from benchloom._core.errors import InputError
from benchloom._core.tables import escaped
from benchloom._sharing import archives, push
from benchloom._sharing.parts import Part
from benchloom._sharing.snapshot import DamagedError
from benchloom._store import checksums
from benchloom._store.lock import writing
from benchloom._store.summary import materialise_views

FIGURES = "select run_id, metric, round(value, 6), repeats from summary order by all"
GAME = {"name": "CartPole-v1"}


def end(run, status="ok", day=1, **row):
    row = {
        "campaign": "nightly",
        "tags": "{}",
        "format_version": 1,
        "started_at": datetime(2025, 1, 1, tzinfo=UTC),
    } | row
    write(run, "runs", "run", row | {"status": status, "ended_at": datetime(2025, 2, day, tzinfo=UTC)})


def bare_run(name, results="results", **row):
    """It has no summaries, which take most of the time that a run needs to be stored."""
    add_trial(run := Path(results, "runs", name).absolute())
    end(run, **row)
    return run


def resume(run, day=2):
    add_trial(run, 3)
    end(run, day=day)


def done(*arguments, exits=0):
    result = command(*arguments)
    assert result.exit_code == exits, result.output
    return result.output


def ids(results):
    return sorted(path.name for path in Path(results).glob("runs/*"))


def trials(results):
    return query(results, "select run_id, count(*) from trials where status = 'ok' group by all order by all")


def times(folder):
    return {path: path.stat().st_mtime_ns for path in (Path(folder), *Path(folder).rglob("*"))}


@pytest.fixture(autouse=True)
def _no_identity_and_no_cloud(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs minio")
    with local_bucket(tmp_path_factory.mktemp("minio")) as env:
        yield env


@pytest.fixture
def bucket(minio):
    os.environ.update(minio)
    return f"s3://{BUCKET}/{secrets.token_hex(4)}/deep é+%41"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "place").mkdir()
    return str(tmp_path / "place")


@pytest.fixture
def branch(tmp_path, monkeypatch):
    """The current folder becomes a checkout as CI makes one: shallow, on no branch, and with no user's name."""
    commit(repository("source"), {"more.txt": "more"})
    git(".", "clone", "--quiet", "--bare", "source", "origin")
    git(".", "clone", "--quiet", "--depth=1", (tmp_path / "origin").as_uri(), "clone")
    git("clone", "switch", "--quiet", "--detach")
    monkeypatch.chdir("clone")
    return "git:benchmarks"


@pytest.fixture(params=["folder", "branch", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


def state_of(place):
    if place.startswith("git:"):
        return git(".", "ls-remote", "origin")
    system, root = fs.FileSystem.from_uri(quote(place, safe=":/"))
    return {each.path: each.mtime_ns for each in system.get_file_info(fs.FileSelector(root, recursive=True))}


def test_runs_arrive_whole_and_a_second_push_or_pull_changes_nothing(place):
    assert "no runs" in done("pull", place)
    materialise_views([bare_run("r1"), bare_run("r2", status="failed")])
    assert "Pushed 2 runs" in done("push", place)
    assert "Pulled 2 runs" in done("pull", place, "--results", "other")
    assert query("other", FIGURES) == query("results", FIGURES) != []
    before = state_of(place), times("results"), times("other")
    for verb in ("push", "pull"):
        for results in ("results", "other"):
            assert "Already there: 2 runs" in done(verb, place, "--results", results)
    assert (state_of(place), times("results"), times("other")) == before


def test_pushes_at_once_all_arrive(place):
    runs = [[bare_run(f"r{number}", f"results{number}")] for number in range(3)]
    runs[1].append(Path(shutil.copytree(runs[0][0], "results1/runs/r0")))  # Two of them also bring the same run.
    together = Barrier(len(runs))

    def send(folders):
        opened = _opened(place, must_exist=False)
        together.wait()  # Each has seen the branch before any writes to it.
        return push.Push(opened).send(folders)

    with ThreadPoolExecutor(len(runs)) as pool:
        assert [each.refused for each in pool.map(send, runs)] == [{}] * 3
    done("pull", place)
    assert trials("results") == [("r0", 1), ("r1", 1), ("r2", 1)]


def test_logs_and_data_stay_behind_until_they_are_asked_for(place):
    run = bare_run("r1")
    write(run, "outputs", f"{add_trial(run)}-00006", {"sample": 0, "source": "PRIVATE", "text": "PRIVATE"})
    write_files(run, dict.fromkeys(["logs/a.log", "packed/p-1/rows", "profiles/a/t.json", "report.html"], "PRIVATE"))
    done("push", place)
    done("pull", place, "--logs", "--data", "--results", "other")
    assert "PRIVATE" not in everything_in("other")
    done("push", place, "--logs", "--data")
    before = state_of(place)
    assert "Pushed 0 runs" in done("push", place, "--logs", "--data")
    assert "Pulled 0 runs" in done("pull", place, "--results", "other")
    assert "Pulled 1 run" in done("pull", place, "--logs", "--results", "other")
    assert everything_in("other").count("PRIVATE") == 1
    done("pull", place, "--data", "--results", "other")
    assert everything_in("other").count("PRIVATE") == 5
    assert query("other", "select text from outputs") == [("PRIVATE",)]
    assert state_of(place) == before


def test_a_pulled_run_opens_in_every_command_without_a_complaint(folder, monkeypatch):
    monkeypatch.setattr("benchloom._store.listing.warn", pytest.fail)
    for name in ("r1", "r2"):
        run, _ = ended_run(name, 1, 1.01, summarised=False)
        write(run, "outputs", f"{add_trial(run)}-00006", {"sample": 0, "source": "a", "text": "b"})
        add_trial(run, case_id="d", status="failed", error="boom", log="logs/a.log")
        write_files(run, {"logs/a.log": "boom"})
    materialise_views(list(Path("results").absolute().glob("runs/*")))
    assert "logs/a.log" in done("show")
    compared = done("compare", "r1", "r2")
    done("push", folder)
    shutil.rmtree("results")
    done("pull", folder)
    assert "logs/" not in done("show", "--all")
    assert done("compare", "r1", "r2") == compared
    done("report")
    assert query("results", "select count(distinct run_id) from history") == [(2,)]
    assert "Summarised 0 of 2" in done("refresh")
    for table, files in checksums.read_checksums("results/runs/r1").files.items():  # So no query needs to read them.
        assert {name: list(checksums.stamp(f"results/runs/r1/{table}/{name}")) for name in files} == files


def run_with_variables(monkeypatch):
    """Each value that must stay behind has PRIVATE in it."""
    monkeypatch.setenv("INHERITED", "PRIVATE-inherited")
    env = {"DB": "PRIVATE_|'db'", "THREADS": "4", "MODE": "in-the-matrix"}
    config = json.dumps({"env": env, "runtime_env": {"env_vars": {"LICENCE": "PRIVATE"}}, "args": {"env": GAME}})
    error = f"Cannot reach {env['DB']} as PRIVATE-inherited: {env}"
    for run in (outer := bare_run("r1"), bare_run("later", outer / "explanation")):
        trial = add_trial(run, case_id="d", config=config, params='{"env.MODE": "in-the-matrix"}')
        write(run, "benchmarks", f"{trial}-00006", {"trial_id": trial, "series": "b", "error": error})
        add_trial(run, case_id="e", config=config, status="failed", error=error)
        write(run, "trials", "lost", {"config": '{"env": {"LOST": "PRIVATE too"}}'})
        (run / "unfinished").mkdir()
        (run / "trials/lost.parquet").rename(run / "unfinished/lost.parquet")
        write_files(run, {"campaign.yaml": "steps: {env: {env: {UNUSED: PRIVATE/1}}}\n", "plan.json": config})
        write_files(run, {"summary/summary.md": escaped(error)})
    materialise_views([outer])


def test_the_values_of_variables_stay_behind(folder, monkeypatch):
    monkeypatch.setattr("benchloom._store.listing.warn", pytest.fail)
    run_with_variables(monkeypatch)
    before = snapshot(Path("results"))
    done("push", folder)
    done("pull", folder, "--results", "other")
    assert "PRIVATE" not in everything_in("other")
    assert snapshot(Path("results")) == before
    [(config, error)] = query("other", "select config, error from trials where status = 'failed'")
    assert json.loads(config)["args"] == {"env": GAME}
    assert json.loads(config)["env"] == {"DB": "[hidden]", "THREADS": "4", "MODE": "in-the-matrix"}
    assert error.startswith("Cannot reach [hidden] as [hidden]: ")
    assert query("other", "select series, error from stored.benchmarks") == [("b", error)]
    assert query("other", FIGURES) == query("results", FIGURES) != []
    assert "Summarised 0 of 1" in done("refresh", "--results", "other")
    for verb, results in itertools.product(["push", "pull"], ["results", "other"]):
        assert "Already there: 1 run" in done(verb, folder, "--results", results)


def test_the_values_of_variables_travel_if_they_are_asked_for(folder, monkeypatch):
    run_with_variables(monkeypatch)
    done("push", folder, "--env")
    done("pull", folder, "--results", "other")
    assert everything_in("other").count("PRIVATE") == everything_in("results").count("PRIVATE") > 0


def test_only_the_named_runs_are_pushed(folder):
    bare_run("a1"), bare_run("b2")
    done("push", folder, "b")
    done("pull", folder, "--results", "other")
    assert ids("other") == ["b2"]


def test_a_run_stays_behind_until_its_writer_has_left(folder):
    bare_run("r1", status="running")
    summarised, explained = bare_run("r2"), bare_run("r3")
    with writing(summarised), writing(bare_run("later", explained / "explanation")):
        assert done("push", folder).count("has not ended") == 3
        done("push", folder, "r2", exits=1)
    assert state_of(folder) == {}
    assert "Pushed 2 runs" in done("push", folder)


def test_a_run_that_is_resumed_while_it_is_packed_stays_behind(folder, monkeypatch):
    bare_run("r1")
    monkeypatch.setattr(push, "pack", lambda run, *rest: (archives.pack(run, *rest), resume(run.folder)))
    assert "has not ended" in done("push", folder)
    assert state_of(folder) == {}


def test_a_resumed_or_explained_run_replaces_its_earlier_version_and_keeps_what_is_local(folder):
    run = bare_run("r1", status="failed")
    write_files(run, {"summary/faults.txt": "It failed."})
    done("push", folder)
    for results in ("other", "stale"):
        done("pull", folder, "--results", results)
    write_files("other/runs/r1", {"logs/a.log": "kept", "notes.txt": "kept", "report.html": "outdated"})
    resume(run)
    (run / "summary/faults.txt").unlink()
    done("push", folder)
    write_files(bare_run("later", run / "explanation"), {"logs/b.log": "private"})
    assert "Pushed 1 run" in done("push", folder)
    assert "Pushed 0 runs" in done("push", folder, "--results", "stale")
    for results in ("other", "fresh"):
        assert "Pulled 1 run" in done("pull", folder, "--results", results)
        assert (trials(results), ids(results)) == ([("r1", 2)], ["r1"])
        assert trials(f"{results}/runs/r1/explanation") == [("later", 1)]
    others = {path.name for path in Path("other").rglob("*.*") if path.suffix not in (".parquet", ".json")}
    assert others == {"a.log", "notes.txt"}


@pytest.mark.parametrize("differs", ["from the start", "since a resume"])
def test_two_runs_with_one_id_never_mix_or_replace_each_other(folder, differs):
    mine = bare_run("r1")
    if differs == "from the start":
        bare_run("r1", "other", day=3)
    else:
        resume(Path(shutil.copytree("results", "other")) / "runs/r1", day=3)
        resume(mine)
    bare_run("r2", "other")
    done("push", folder)
    before = snapshot(Path("other"))
    assert "another run with this id" in done("push", folder, "--results", "other", exits=1)
    assert "another run with this id" in done("pull", folder, "--results", "other", exits=1)
    assert snapshot(Path("other")) == before
    # Two pushes at once cannot see each other.
    done("push", "second", "--results", "other")
    shutil.copytree("second", folder, dirs_exist_ok=True)
    assert "another run with this id" in done("pull", folder, "--results", "fresh", exits=1)
    own = "select trial_id from trials where run_id = 'r1' order by all"
    assert (query("fresh", own), ids("fresh")) == (query("results", own), ["r1", "r2"])


def test_a_file_that_two_machines_import_is_one_run(folder):
    Path("fio.json").write_text(fio(fio_job(1000, 10)))
    for results in ("results", "other"):
        done("import", "fio.json", "--from", "fio", "--results", results, "--tag", f"by={results}")
        done("push", folder, "--results", results)
    assert len(list(Path(folder).glob("*/*"))) == 1
    done("pull", folder, "--results", "fresh")
    assert query("fresh", FIGURES) == query("results", FIGURES) != []


def test_a_renamed_folder_is_still_its_run(folder):
    bare_run("r1").rename("results/runs/baseline")
    done("push", folder)
    assert "Pulled 0 runs" in done("pull", folder)
    done("pull", folder, "--results", "other")
    assert (ids("results"), ids("other")) == (["baseline"], ["r1"])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("survived", range(4))
def test_a_pull_that_is_killed_at_any_rename_leaves_one_whole_version(folder, monkeypatch, survived):
    run = bare_run("r1")
    write_files(run, {"logs/a.log": "kept"})
    shutil.copytree("results", "other")
    resume(run)
    done("push", folder)
    left, rename = iter(range(survived)), Path.rename

    def rename_or_die(*paths):
        if next(left, None) is None:
            raise Killed
        return rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_or_die)
        with pytest.raises(Killed):
            done("pull", folder, "--results", "other")
    assert trials("other") == [("r1", 1 if survived < 2 else 2)]
    done("pull", folder, "--results", "other")
    assert query("other", FIGURES) == query("results", FIGURES)
    assert "kept" in everything_in("other")


def test_what_a_killed_push_leaves_is_ignored_and_pushed_again(folder):
    bare_run("r1")
    done("push", folder)
    [archive] = Path(folder).glob("*/*")
    archive.write_bytes(b"")
    write_files(archive.parent, {".0a1b.tmp": "half", "README.txt": "foreign", "r9.rows.1.tar.gz/folder": "foreign"})
    assert "no runs" in done("pull", folder, "--results", "other")
    assert "Pushed 1 run" in done("push", folder)
    assert "Pulled 1 run" in done("pull", folder, "--results", "other")


@pytest.mark.parametrize("fault", ["cut", "last bit", "text", "another run's"])
def test_a_damaged_archive_is_named_and_the_others_arrive(folder, fault):
    bare_run("r1"), bare_run("r2")
    done("push", folder)
    first, second = sorted(Path(folder).glob("*/*"))
    whole = first.read_bytes()
    faults = {"cut": whole[:-9], "last bit": whole[:-1] + bytes([whole[-1] ^ 1]), "text": b"no archive"}
    first.write_bytes(faults.get(fault) or second.read_bytes())
    assert f"{first.name} in {folder} is damaged" in done("pull", folder, "--results", "other", exits=1)
    assert (os.listdir("other"), ids("other")) == (["runs"], ["r2"])  # noqa: PTH208


@given(
    st.lists(st.sampled_from(["..", ".", "", "logs", "a.parquet"]), min_size=1, max_size=4).map("/".join),
    st.sampled_from([tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]),
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
def test_an_archive_writes_only_plain_files_inside_its_folder(tmp_path, name, kind):
    (own := tmp_path / secrets.token_hex(4) / "a/b/c").mkdir(parents=True)
    member = tarfile.TarInfo(f"{own}{name}" if name.startswith("/") else name)
    member.type, member.linkname = kind, ".."
    with tarfile.open(source := tmp_path / "archive", "w:gz") as tar:
        tar.addfile(member, io.BytesIO())
    try:
        archives.unpack(source, Part.logs, own / "run")
    except DamagedError:
        assert [path for path in own.parents[2].rglob("*") if not path.is_dir() or path.is_symlink()] == []
    else:
        assert kind == tarfile.REGTYPE
        assert (own / "run" / name).resolve(strict=True).is_relative_to(own / "run")


def test_a_run_of_a_newer_format_stays_out_so_that_the_others_can_be_read(folder, monkeypatch):
    bare_run("r1"), bare_run("r2", format_version=2)
    with monkeypatch.context() as newer:
        for module in ("_sharing.snapshot", "_store.listing"):
            newer.setattr(f"benchloom.{module}.FORMAT_VERSION", 2)
        done("push", folder)
    assert "format 2, by a newer Benchloom" in done("pull", folder, "--results", "other", exits=1)
    assert trials("other") == [("r1", 1)]


def test_a_damaged_run_a_link_and_an_earlier_releases_secret_are_not_pushed(folder):
    next(bare_run("r1").glob("iterations/*")).write_bytes(b"damaged")
    (bare_run("r2") / "campaign.yaml").symlink_to(Path(__file__))
    add_trial(bare_run("r3"), config='{"env": {"HF_TOKEN": "a1b2c3d4e5f6g7"}}')
    add_trial(bare_run("r4"), config='{"env": {"HF_TOKEN": "[hidden]"}, "max_tokens": 12345}')
    rows = bare_run("r5") / "iterations"
    rows.symlink_to(rows.rename("elsewhere").absolute())
    said = done("push", folder, exits=1)
    assert [text for text in ("damaged file", "is a link", "hold a secret", "Pushed 1 run") if text not in said] == []
    done("push", folder, "r3", "--allow-secrets")
    done("pull", folder, "--results", "other")
    assert ids("other") == ["r3", "r4"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("mistyped", "There is no folder"),
        ("results", "is a results folder"),
        ("", "A place is"),
        ("s3:/team/runs", "A place is"),
        ("https://me:hunter2@localhost/runs", "A place is"),
        ("git:https://me:hunter2@localhost/runs", "A place is"),
        ("git:benchmarks", "needs a git repository"),
    ],
)
def test_a_mistyped_place_is_an_error(name, said):
    bare_run("r1")
    with pytest.raises(InputError, match=said) as error:
        command("pull", name)
    assert "hunter2" not in str(error.value)


def test_a_mistyped_bucket_is_an_error(bucket):
    bare_run("r1")
    for verb in ("push", "pull"):
        with pytest.raises(InputError, match="There is no bucket 'taem'"):
            command(verb, "s3://taem/runs")


def test_credentials_in_a_url_work_and_are_never_printed(bucket):
    bare_run("r1")
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    said = done("push", bucket.replace("://", f"://{KEY}:{SECRET}@"))
    assert f"Pushed 1 run to {bucket}." in said
    for url in (f"s3://{KEY}:wr0ng/s3cr3t@{BUCKET}/runs", f"s3://{KEY}:{SECRET}@{BUCKET}:port/runs"):
        ran = benchloom("pull", url)
        assert (ran.returncode, ran.stderr[:13]) == (2, "error: Cannot"), ran.stderr
        said += ran.stderr
    assert "s3cr3t" not in said


def test_a_branch_leaves_the_checkout_as_it_is(branch):
    bare_run("r1", "../results")
    write_files(".", {"staged.txt": "staged", ".git/hooks/pre-push": "#!/bin/sh\ntouch hooked"})
    Path(".git/hooks/pre-push").chmod(0o755)
    git(".", "add", "staged.txt")

    def checkout():
        files = snapshot(Path()).items()
        return {path: facts for path, facts in files if not path.is_relative_to(".git/objects")}

    before = checkout()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("bench")
        done("push", branch, "--results", "../../results")
        done("pull", branch, "--results", "../../other")
    assert {str(path) for path, _ in checkout().items() ^ before.items()} == {".git/refs/benchloom/benchmarks"}
    assert git("../origin", "log", "--format=%an %s", "benchmarks") == "Benchloom Add runs"
    assert ids("../other") == ["r1"]


@pytest.mark.parametrize("name", ["main", "only-here", "only-there"])
def test_a_branch_that_holds_code_is_refused(branch, name):
    bare_run("r1")
    git(".", "branch", "only-here")
    git("../origin", "branch", "only-there", "main~")
    before = state_of(branch)
    for verb in ("push", "pull"):
        with pytest.raises(InputError, match="holds other files than runs, such as bench"):
            command(verb, f"git:{name}")
    assert state_of(branch) == before


def test_a_remote_that_refuses_or_is_gone_is_an_error(branch):
    bare_run("r1")
    git("../origin", "config", "receive.hideRefs", "refs/heads/benchmarks")
    with pytest.raises(InputError, match="Cannot push to the branch benchmarks of origin"):
        command("push", branch)
    shutil.rmtree("../origin")
    with pytest.raises(InputError, match="Cannot read the branch benchmarks of origin"):
        command("pull", branch)


def test_a_repository_with_no_remote_keeps_the_branch_itself(monkeypatch):
    monkeypatch.chdir(repository("repo"))
    git(".", "config", "user.name", "Ada")
    git(".", "config", "user.email", "ada@example.com")
    bare_run("r1")
    done("push", "git:team/benchmarks")
    assert git(".", "log", "--format=%an", "team/benchmarks") == "Ada"
    git(".", "switch", "--quiet", "team/benchmarks")
    bare_run("r2")
    with pytest.raises(InputError, match="is checked out"):
        command("push", "git:team/benchmarks")
