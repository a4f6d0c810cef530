"""The `command` kind, in this process, with real programs."""

import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from commands import ROOT, alive, query
from fleets import command
from outputs import nccl
from tiny import run_here

from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError, TrialsFailedError
from benchloom.tasks.hardware.nvml import visible_gpu
from benchloom.tasks.processes.placeholders import filled

NUMBER = {"x": {"pattern": r"x=(\d+)"}}


@pytest.fixture
def run(tmp_path):
    def run(*words, **keys):
        (scratch := tmp_path / f"scratch-{len(list(tmp_path.glob('scratch-*')))}").mkdir()
        return run_here("command", scratch, run=list(words), **keys)

    return run


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def by_series(ran, metric):
    assert ran.status == "ok", ran.error
    return {row["series"]: row["value"] for row in ran.records["metrics"] if row["metric"] == metric}


def planned(text):
    Path("c.yaml").write_text(f"steps:\n  s: {{kind: command, {text}}}")
    return [case.config for case in load_plan("c.yaml").steps[0].cases]


def test_with_no_parser_each_iteration_is_one_run_of_the_program(run, tmp_path):
    ran = run("sh", "-c", f"echo >> {tmp_path}/count", warmup=1, iterations=2)
    assert ran.column("warmup") == [True, False, False]
    assert Path("count").read_text() == "\n" * 3


def test_a_program_that_writes_to_its_files_leaves_the_users_as_they_were(run):
    Path("data/deep").mkdir(parents=True)
    texts = {"rows.txt": "b\na\n", "data/deep/db": "old", "tool.py": "import beside", "beside.py": ""}
    for name, text in texts.items():
        Path(name).write_text(text)
    line = f"{sys.executable} -B tool.py && sort -o rows.txt rows.txt && rm data/deep/db && touch data/made"
    assert [run("sh", "-c", line, files=["rows.txt", "data", "tool.py"]).status for _ in range(2)] == ["ok"] * 2
    assert ({name: Path(name).read_text() for name in texts}, Path("data/made").exists()) == (texts, False)


def test_a_value_stays_one_argument_and_other_braces_stay_as_they_are():
    words = ["--a={a}", "{many}", "{{a}}", "${HOME}", '{"k": {"a": 1}}', "{on}"]
    values = {"a": "x; rm {on}", "many": [1, "b c"], "on": True}
    assert filled(words, values) == ["--a=x; rm {on}", "1", "b c", "{a}", "${HOME}", '{"k": {"a": 1}}', "true"]


def test_arguments_are_as_typed_and_an_axis_is_a_placeholder():
    first, second = planned("run: [true, 0x10, 1.10, '{size}'], matrix: {size: [1, 2]}")
    assert (first.run, first.args, second.args) == (["true", "0x10", "1.10", "{size}"], {"size": 1}, {"size": 2})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run: fio --name=r", "no shell line"),
        ("run: [a, '|', b]", "no shell reads"),
        ("run: [a, {gpus}]", "Put quotes"),
        ("run: [a, '{gpu}']", "Did you mean 'gpus'"),
        ("run: [a], matrix: {size: [1, 2]}", "'size' would change nothing"),
        ("run: [a, '{port}']", "needs a server"),
        ("run: [./a.sh]", "Add that to files"),
        ("run: [a], parser: nccl", "no parser 'nccl'"),
        ("run: [a], parser: fio, iterations: 3", "Use repeats"),
        ("run: [a], ranks: 2", "Remove ranks"),
        ("run: [a], metrics: {x: {pattern: 'x=.*'}}", "parentheses"),
        ("run: [a], parser: fio, expect: {bw: {min: 1}}", "Choose from: bytes_per_second, iops, mean_seconds, p99_s"),
    ],
)
def test_a_step_that_cannot_work_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        planned(text)


def test_a_script_finds_its_files_and_no_rank_of_torchrun(run):
    Path("in").mkdir()
    Path("in/x").write_text("x=7")
    Path("a.sh").write_text('#!/bin/sh\ntest -z "$WORLD_SIZE" && cat in/x')
    Path("a.sh").chmod(0o755)
    assert run("./a.sh", files=["a.sh", "in/x"], metrics=NUMBER).metrics == {"x": 7}
    assert run("./a.sh", files=["."], metrics=NUMBER).metrics == {"x": 7}


def test_figures_come_by_pattern_from_either_stream_and_from_json(run):
    metrics = {
        "tail": {"json": "jobs.0.p.99.0", "scale": 0.5},
        "total": {"pattern": r"x=(\d+)", "take": "sum"},
    }
    ran = run("sh", "-c", """echo '{"jobs": [{"p": {"99.0": 8}}]}'; echo x=1 x=2 >&2""", metrics=metrics)
    assert ran.metrics == {"tail": 4, "total": 3}


@pytest.mark.parametrize(
    ("line", "keys", "cause"),
    [
        ("echo no disk >&2; exit 3", {}, "sh exited with 3, and said: no disk"),
        ("kill -SEGV $$", {}, "sh was killed by SIGSEGV"),
        ("echo x=1; exit 1", {"metrics": NUMBER}, "exited with 1"),
        ("echo y=1", {"metrics": NUMBER}, "matches nothing"),
        ("echo x=1 x=2", {"metrics": NUMBER}, "Set its take"),
        ("echo x=1,234", {"metrics": NUMBER}, "a part of the number"),
        ("echo 1,234 MB", {"metrics": {"x": {"pattern": r"(\d+) MB"}}}, "a part of the number in: 1,234 MB"),
        ("true", {"metrics": NUMBER, "result_file": "out"}, "out cannot be read"),
        ("""echo '{"error": "refused"}'""", {"parser": "iperf3"}, "iperf3 failed: refused"),
        (f"echo '{nccl('a')}'; exit 4", {"parser": "nccl-tests"}, "exited with 4"),
        (
            "true",
            {"server": ["sh", "-c", "echo busy; exit 1"]},
            "ended before it listened. sh exited with 1, and said: busy",
        ),
    ],
)
def test_a_failure_names_its_cause_and_gives_no_figure(run, line, keys, cause):
    ran = run("sh", "-c", line, **keys)
    assert (ran.status, ran.metrics) == ("failed", {})
    assert cause in ran.error


def test_a_missing_program_is_named_or_is_unsupported(run):
    assert run("sh", requires=["no-such-program"], optional=True).status == "unsupported"
    with pytest.raises(InputError, match="lacks the program no-such-program"):
        command("trial", "command", "--set", "run=[no-such-program]")


def test_the_program_starts_once_its_server_listens_and_nothing_outlives_them(run, tmp_path):
    serve = "import socket, time; time.sleep(0.3); s = socket.create_server(('{server}', {port})); s.accept()[0].send(b'x=5'); time.sleep(99)"  # noqa: E501
    ask = f'setsid sleep 99 & echo $! > {tmp_path}/pid; {sys.executable} -c "$0"'
    client = "import socket; print(socket.create_connection(('{server}', {port})).recv(9))"
    before = set(psutil.Process().children(recursive=True))
    assert run("sh", "-c", ask, client, server=[sys.executable, "-c", serve], metrics=NUMBER).metrics == {"x": 5}
    daemon = [each for each in psutil.process_iter() if each.pid == int(Path("pid").read_text())]
    assert alive([*daemon, *set(psutil.Process().children(recursive=True)) - before]) == []


def test_a_trial_that_misses_its_bound_fails():
    settings = "--set=run=[echo, x=1999]", r"--set=metrics.x.pattern=x=(\d+)"
    assert command("trial", "command", *settings, "--set=expect.x.min=1999").exit_code == 0
    with pytest.raises(TrialsFailedError, match="x: it is 1,999, and at least 2,000 is expected"):
        command("trial", "command", *settings, "--set=expect.x.min=2000")
    assert sorted(query("results", "select outcome from expectations")) == [("met",), ("missed",)]


@pytest.mark.parametrize(
    ("listed", "order", "uuid"),
    [(None, "PCI_BUS_ID", "GPU-a"), ("1", "PCI_BUS_ID", "GPU-b"), ("GPU-b", "", "GPU-b"), ("1", "", None)],
)
def test_a_programs_gpu_is_known_only_where_cuda_counts_as_nvml_does(monkeypatch, listed, order, uuid):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    os.environ.update({"CUDA_DEVICE_ORDER": order} | ({"CUDA_VISIBLE_DEVICES": listed} if listed else {}))
    assert visible_gpu(0, [{"index": 0, "uuid": "GPU-a"}, {"index": 1, "uuid": "GPU-b"}]).get("uuid") == uuid


@pytest.fixture(scope="module")
def acceptance():
    return {step.name: step.cases[0].config for step in load_plan("acceptance").steps}


def test_acceptance_has_node_check_and_every_parser(acceptance):
    node_check = load_plan("node-check").campaign.steps
    assert {name: load_plan("acceptance").campaign.steps[name] for name in node_check} == node_check
    programs = [config for name, config in acceptance.items() if name not in node_check]
    assert len({config.parser for config in programs if config.optional}) == len(programs) == 9


def test_a_setting_inside_args_also_holds_without_gpus():
    [case] = next(s for s in load_plan("acceptance", ["steps.fio.args.directory=/d"]).steps if s.name == "fio").cases
    assert case.config.args["directory"] == case.without_gpus.args["directory"] == "/d"


def test_removing_a_variable_leaves_those_without_gpus_as_they_are():
    Path("c.yaml").write_text("steps: {s: {kind: command, run: [a], env: {A: x}, without_gpus: {env: {B: y}}}}")
    [case] = load_plan("c.yaml", ["steps.s.env.A=null"]).steps[0].cases
    assert (case.config.env, case.without_gpus.env) == ({}, {"B": "y"})


@needs("fio")
def test_the_real_fio_leaves_no_file(run, acceptance, tmp_path):
    (tmp_path / "disk").mkdir()
    words = [word.replace("direct=1", "direct=0") for word in acceptance["fio"].run]  # Not every temporary folder can.
    words[words.index("--time_based")] += "=0"  # A slow disk could use up a short time before the first write.
    ran = run(*words, parser="fio", args={"directory": f"{tmp_path}/disk", "size": "8m", "seconds": 600})
    rates, iops = by_series(ran, "bytes_per_second"), by_series(ran, "iops")
    assert list(rates) == ["sequential/read", "sequential/write", "random/read", "random/write"]
    assert rates["random/read"] / iops["random/read"] == pytest.approx(4096, rel=0.01)
    assert list(Path("disk").iterdir()) == []


@needs("iperf3")
def test_the_real_iperf3(run, acceptance):
    step = acceptance["iperf3"]
    rates = by_series(run(*step.run, server=step.server, parser="iperf3", args={"seconds": 1}), "bytes_per_second")
    assert rates[""] == min(rates["forward"], rates["reverse"]) > 0
    assert "refused" in run("iperf3", "-c", "127.0.0.1", "-p", "1", "-J", parser="iperf3").error


@needs("hpcc")
@pytest.mark.parametrize(
    ("parser", "series", "own"),
    [("hpl", "WR11C2R4/300/256/1x1", "HPL_Tflops"), ("stream", "triad", "StarSTREAM_Triad")],
)
def test_the_real_hpcc_agrees_with_its_own_summary(run, parser, series, own):
    shipped = (ROOT / "deployments" / "campaigns" / "HPL.dat").read_text()
    Path("hpccinf.txt").write_text(shipped.replace("16000", "300") + "#\n0\n1\n0\n1\n")
    keys = {"files": ["hpccinf.txt"], "result_file": "hpccoutf.txt", "env": {"OMPI_MCA_btl": "self"}}
    keys["env"]["OMPI_MCA_ess_singleton_isolated"] = "1"  # Or Open MPI starts a daemon, which listens on the network.
    metrics = {"own": {"pattern": rf"^{own}=(\S+)", "scale": 1e12 if parser == "hpl" else 1e9}}
    ran = run("hpcc", parser=parser, metrics=metrics, **keys)
    rates = by_series(ran, "flops_per_second") | by_series(ran, "bytes_per_second")
    assert rates[series] == pytest.approx(ran.metrics["own"], rel=0.01)
