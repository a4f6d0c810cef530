"""Three Ray nodes with pretend GPUs, which have no Benchloom and see none of the flow's files."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import toy_kind
from commands import SUPPORT, alive, benchloom, eventually, query, started, user_step, write_campaign
from fleets import diagnosed
from local_cluster import LocalCluster, local_cluster
from tiny import run_here

import benchloom as package

PRETEND = {"py_modules": [str(SUPPORT / "pretend_gpus" / "sitecustomize.py")]}
MINE = """
import os, time
from pathlib import Path

import benchloom
from helpers.numbers import ANSWER

def looks(trial, absent):
    assert not os.listdir(absent) and "py_modules" in benchloom.__file__
    yield benchloom.Metric("answer", ANSWER + int(Path(__file__).with_name("extra.txt").read_text()))

def imports(trial):
    import toy
    yield benchloom.Metric("toy", toy.VERSION + int(os.environ["PLUS"]) + len(os.listdir(".")))

def sleeps(trial):
    yield from trial.measure(lambda: time.sleep(0.1))
"""


@dataclass
class Site:
    cluster: LocalCluster
    folder: Path
    env: dict

    def run(self, name, steps, **keys):
        """The results are in the folder `name`."""
        path = write_campaign(self.folder, steps, **keys)
        return benchloom("run", path, "--results", name, env=self.env, cwd=self.folder)


@pytest.fixture(scope="module")
def site(served, tmp_path_factory, llama, chats):
    if subprocess.run(["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    folder, old = tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("old")
    toy = toy_kind.install(tmp_path_factory.mktemp("toy"))
    shutil.copytree(llama, folder / "llama")
    shutil.copy(chats, folder)
    files = {"mine.py": MINE, "helpers/numbers.py": "ANSWER = 40", "extra.txt": "2", "big.bin": "x" * 2_000_000}
    for version in (1, 2):
        files[f"v{version}/toy.py"] = f"VERSION = {version}00"
        files[f"v{version}/toy-{version}.0.dist-info/METADATA"] = f"Name: toy\nVersion: {version}.0\n"
    for path, text in [*((folder / name, text) for name, text in files.items())]:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(text)
    for name in ("sacrebleu-1.0", "rouge_score-0.1.99"):
        (old / f"{name}.dist-info").mkdir()
        (old / f"{name}.dist-info/METADATA").write_text("Name: {}\nVersion: {}\n".format(*name.split("-")))
    nodes = [{"gpus": 2, "labels": {"rack": rack}} for rack in "aab"]
    with_toy = f"{toy}{os.pathsep}{os.environ['PYTHONPATH']}"
    nodes[0]["env"] = nodes[1]["env"] = {"PYTHONPATH": with_toy}
    nodes[2]["env"] = {"PYTHONPATH": f"{old}{os.pathsep}{os.environ['PYTHONPATH']}", "BENCHLOOM_CACHE_GB": "0.0015"}
    with local_cluster(*nodes, hidden=[folder, Path(package.__file__).parent]) as cluster:
        yield Site(cluster, folder, served.env | cluster.env | {"PYTHONPATH": with_toy})


def mine(function, **keys):
    return {"kind": "python", "function": f"mine.py:{function}", **keys}


def overlaps(results):
    """For trials that ran at the same time, and took no turns: whether they shared a node, a GPU, or a step and run."""
    ranks = "(from trials join ranks using (run_id, trial_id))"
    return set(
        query(
            results,
            f"""select a.node = b.node, (a.node, a.device) = (b.node, b.device),
            a.placed_device is not null and (a.run_id, a.case_id) = (b.run_id, b.case_id)
        from {ranks} a join {ranks} b
        on a.trial_id < b.trial_id and a.started_at < b.ended_at and b.started_at < a.ended_at
        where not (a.lockstep and b.lockstep and (a.run_id, a.step, a.repeat) = (b.run_id, b.step, b.repeat))""",
        )
    )


class TestACampaignWithNoSharedDisk:
    TRAINING = {"batching": "padded", "warmup": 0, "iterations": 2, "learning_rate": 0.01}  # noqa: RUF012

    @pytest.fixture(scope="class")
    @classmethod
    def ran(cls, site):
        on_gpus = {"runtime_env": PRETEND, "labels": {"rack": "a"}}
        steps = {
            "chats": {"kind": "pack", "data": "chats.jsonl", "tokenizer": "llama", "max_length": 128},
            "train": {"kind": "train", "model": "llama", "data": {"step": "chats"}, "nodes": 2, "repeats": 2}
            | on_gpus
            | cls.TRAINING,
            "looks": mine(
                "looks", args={"absent": str(site.folder)}, files=["extra.txt"], gpus=0, labels={"rack": "b"}
            ),
            "each": mine("sleeps", placement="each-gpu", **on_gpus),
            "toys": mine(
                "imports",
                gpus=0,
                labels={"rack": "b"},
                runtime_env={"env_vars": {"PLUS": 10}},
                matrix={"runtime_env.working_dir": ["v1", "v2"]},
            ),
        }
        result = site.run("main", steps)
        assert result.returncode == 0, result.stderr
        return site.folder / "main", result.stderr

    def test_packs_reach_two_nodes_which_train_like_one(self, ran, llama, packs, tmp_path):
        alone = run_here("train", tmp_path, model=llama, data=packs, batch_size=2, **self.TRAINING)
        losses = """select list(loss order by iteration) from job_iterations join trials using (trial_id)
            where step = 'train' group by trial_id"""
        assert query(ran[0], losses) == [(pytest.approx(alone.column("loss"), rel=1e-4),)] * 2
        racks = """select count(distinct node), list(distinct info ->> '$.labels.rack') from ranks
            join trials using (trial_id) join nodes using (node) where step = 'train'"""
        assert query(ran[0], racks) == [(2, ["a"])]

    def test_each_input_is_copied_once_to_a_node(self, ran):
        copies = [line.partition(" ")[2] for line in ran[1].splitlines() if " Copying " in line]
        assert len(copies) == len(set(copies))
        assert sum("/packed/chats-" in line for line in copies) == 2

    def test_a_users_function_comes_with_its_imports_and_files(self, ran):
        assert query(ran[0], "select value from summary where metric = 'answer'") == [(42,)]

    def test_a_matrix_interleaves_environments_whose_versions_are_recorded(self, ran):
        toys = "select versions ->> 'toy', value // 100 from trials join metrics using (trial_id) where step = 'toys'"
        assert sorted((version, int(value)) for version, value in query(ran[0], toys)) == [("1.0", 1), ("2.0", 2)]
        assert query(ran[0], "select count(*) from trials where (versions ->> 'torch') is null") == [(0,)]

    def test_only_a_check_of_each_gpu_shares_a_node_and_nothing_a_gpu(self, ran):
        assert overlaps(ran[0]) - {(False, False, True)} == {(False, False, False), (True, False, True)}


class TestTheManualsKindFromAnotherPackage:
    """Only the flow and the nodes of rack a have it."""

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, site):
        (folder := site.folder / "toy").mkdir()
        (folder / "words.txt").write_text("b\na\nb\n")
        (folder / "sort.yaml").write_text(toy_kind.example("yaml"))
        return lambda *more: benchloom("run", "sort.yaml", "--results=sort", *more, env=site.env, cwd=folder)

    def test_a_node_that_lacks_the_package_is_named_before_the_run(self, run):
        result = run()
        assert result.returncode == 2
        assert result.stderr.count("lacks benchloom-sort.") == 1

    def test_it_gets_its_file_a_summary_verdicts_diagnosis_and_a_report(self, site, run):
        result, results = run("--set=steps.sorting.labels.rack=a", "--set=repeats=2"), site.folder / "toy/sort"
        assert result.returncode == 0, result.stderr
        assert query(results, "select count(distinct node), max(value) from summary where metric = 'distinct'") == [
            (2, 2)
        ]
        assert {("samples_per_second",), ("p99_seconds",)} <= set(query(results, "select metric from summary"))
        assert query(results, "select distinct json_keys(inputs), versions ->> 'torch_commit' from trials") == [
            (["words"], None)
        ]
        judged = "select distinct metric from verdicts where verdict is not null and not by_product order by metric"
        assert query(results, judged) == [("distinct",), ("samples_per_second",)]
        assert any(
            "peers to compare with in sorting" in row["detail"] for row in diagnosed("latest", "--results", results)[1]
        )
        assert "Distinct words" in next(results.glob("runs/*/report.html")).read_text()


def test_two_campaigns_never_time_on_one_node_at_once_and_find_the_idle_ones(site, tmp_path):
    path = write_campaign(
        site.folder, {"s": mine("sleeps", kind="plain", iterations=60, labels={"rack": "a"})}, repeats=1
    )
    arguments = ("run", path, "--results", tmp_path / "both", "--set", "steps.s.repeats=2")
    with (
        started(*arguments, env=site.env, cwd=site.folder, log=tmp_path / "a") as first,
        started(*arguments, env=site.env, cwd=site.folder, log=tmp_path / "b") as second,
    ):
        assert (first.wait(600), second.wait(600)) == (0, 0)
    assert query(tmp_path / "both", "select count(distinct run_id), count(*) from trials") == [(2, 4)]
    assert query(tmp_path / "both", "select distinct info ->> '$.labels.rack' from nodes") == [("a",)]
    assert overlaps(tmp_path / "both") == {(False, False, False)}


def test_the_check_names_each_unfit_node_and_runs_nothing(site, t5, news):
    steps = {
        "old": {"kind": "seq2seq", "model": t5, "data": news, "gpus": 0},
        "gpu": {"kind": "gemm", "labels": {"rack": "b"}, "env": {"CUDA_VISIBLE_DEVICES": ""}},
    }
    lines = site.run("unfit", steps).stderr.splitlines()[-5:-1]
    [node] = {line.split()[0] for line in lines}
    for words in (
        "has sacrebleu 1.0, and Benchloom needs",
        "has rouge-score 0.1.99 for old, but its other nodes have",
        "has no such GPU: gpu needs 1, and torch sees 0 of Ray's 2",
    ):
        assert any(words in line for line in lines), lines
    result = site.run("unfit", {"big": mine("sleeps", kind="plain", files=["big.bin"])})
    assert result.returncode == 2, result.stderr
    assert f"{node} has too little disk for the inputs of big" in result.stderr
    assert list((site.folder / "unfit/runs").iterdir()) == []


def test_waiting_for_an_autoscaler_is_opt_in(site, tmp_path):
    steps = {"late": {"kind": "gemm", "sizes": [8], "labels": {"rack": "c"}}}
    assert "no node has the labels rack=c. On this cluster, rack is a, b" in site.run("late", steps).stderr
    path, log = write_campaign(tmp_path, steps, wait_for_nodes="10m"), tmp_path / "log"
    with started("run", path, env=site.env, cwd=tmp_path, log=log) as run:
        eventually(lambda: "Waiting for 1 node(s) with 1 CPU(s)" in log.read_text())
        site.cluster.add(labels={"rack": "c"})
        assert run.wait(600) == 0, log.read_text()
    assert (
        json.loads(query("results", "select info -> 'labels' from nodes join ranks using (node)")[0][0])["rack"] == "c"
    )


def test_spread_cases_fill_the_nodes_and_one_that_joins(site, tmp_path):
    """Each trial waits until three have begun, which takes a third node. From here on, the tests change rack a."""
    (tmp_path / "begun").mkdir()
    wait = f"touch {tmp_path}/begun/{{case}}; until [ $(ls {tmp_path}/begun | wc -l) = 3 ]; do sleep 0.2; done"
    step = {"kind": "command", "run": ["sh", "-c", wait], "matrix": {"case": [0, 1, 2]}, "labels": {"rack": "a"}}
    campaign, log = write_campaign(tmp_path, {"sweep": step | {"spread": True, "timeout": 900}}), tmp_path / "log"
    with started("run", campaign, env=site.env, cwd=tmp_path, log=log) as process:
        eventually(lambda: len(list(Path("begun").iterdir())) == 2)
        site.cluster.add(cpus=1, gpus=2, labels={"rack": "a"})
        eventually(lambda: "is left out of this run: it has 1 CPU(s)" in log.read_text())
        site.cluster.add(gpus=2, labels={"rack": "a"})
        assert process.wait(600) == 0, log.read_text()
    assert query("results", "select count(distinct node) from ranks join nodes using (node)") == [(3,)]


def test_a_trial_whose_node_dies_is_retried_on_another(site, tmp_path):
    step = user_step("waits_for", args={"file": str(tmp_path / "go")}, retries=1, labels={"rack": "a"})
    with started("run", write_campaign(tmp_path, {"waits": step}), env=site.env, cwd=tmp_path, log=Path("log")) as run:
        [(pid,)] = eventually(lambda: query("results", "select pid from ranks"))
        [raylet] = set((rank := psutil.Process(pid)).parents()) & set(site.cluster.raylets)
        raylet.kill()
        eventually(lambda: query("results", "from trials") and not alive([rank]))
        Path("go").touch()
        assert run.wait(600) == 0
    assert query("results", "select list(status order by attempt) from trials") == [(["failed", "ok"],)]
    assert query("results", "select count(distinct node) from ranks") == [(2,)]
