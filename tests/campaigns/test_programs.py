"""Programs on several nodes: servers, screening, telemetry and bounds."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from commands import alive, benchloom, eventually, local, query, started, write_campaign
from fleets import diagnosed

# The server says its node's speed, and the client prints the lower of the two.
LINK = """
import os, socket, sys
own, address = os.environ["SPEED"], (sys.argv[2], int(sys.argv[3]))
if sys.argv[1] == "serve":
    socket.create_server(address).accept()[0].sendall(own.encode())
else:
    print("speed", min(int(own), int(socket.create_connection(address).recv(9))))
"""
# The same with racks: a pair is slow if its two differ.
UPLINK = LINK.replace("SPEED", "RACK").replace("min(int(own), int(", "100 - 90 * abs(int(own) - int(")
ROLES = {"run": "ask", "server": "serve"}
SPEED = {"speed": {"pattern": r"speed (\d+)", "better": "higher"}}


def node(speed, rack=1, **more):
    labels = {"speed": str(speed), "rack": str(rack)}
    return {"cpus": 1, "env": {name.upper(): value for name, value in labels.items()}, "labels": labels} | more


def screened(script):
    Path("link.py").write_text(script)
    words = {key: [sys.executable, "link.py", word, "{server}", "{port}"] for key, word in ROLES.items()}
    return words | {"files": ["link.py"], "metrics": SPEED, "placement": "screened-pairs"}


FOUR = local(node(100), node(100), node(10, rack=2), node(100, rack=2))


@pytest.fixture
def run(tmp_path):
    def run(steps, *options):
        steps = {name: {"kind": "command", **keys} for name, keys in steps.items()}
        return benchloom("run", write_campaign(tmp_path, steps), *options, env=FOUR)

    return run


def slow_node():
    [(name,)] = query("results", "select distinct node from nodes where (info ->> '$.labels.speed') = '10'")
    return name


def test_screening_names_the_slow_node_and_a_resume_runs_only_what_is_missing(run):
    result = run({"net": screened(LINK)})
    assert result.returncode == 0, result.stderr
    pairs = query("results", "select placed_node, trial_id from trials order by started_at")
    assert len(pairs) == 5  # Two at random, its partner's second, and its own two more.
    code, rows = diagnosed("latest")
    assert (code, [row["node"] for row in rows if row["verdict"] == "defective"]) == (1, [slow_node()])

    next(Path("results").glob(f"runs/*/trials/{pairs[-1][1]}.parquet")).unlink()
    result = benchloom("run", "--resume", "latest", env=FOUR)
    assert result.returncode == 0, result.stderr
    assert query("results", "select placed_node from trials order by started_at")[-1] == pairs[-1][:1]
    assert query("results", "select count(*) from trials") == [(5,)]


def test_screening_by_rack_names_the_slow_link_and_no_node(run):
    result = run({"net": screened(UPLINK) | {"group_by": "rack"}})
    assert result.returncode == 0, result.stderr
    code, rows = diagnosed("latest")
    assert (code, [row["node"] for row in rows if row["verdict"] == "defective"]) == (1, ["rack=1+rack=2"])


def test_a_missed_bound_names_its_node_and_exits_with_1(run):
    step = {"run": ["sh", "-c", "echo speed $SPEED"], "metrics": SPEED, "expect": {"speed": {"min": 50}}}
    result = run({"disk": step | {"placement": "each-node"}})
    assert result.returncode == 1, result.stderr
    assert f"1 expectation(s) missed: disk on {slow_node()} cpu, speed: it is 10, and at least 50" in result.stderr


def test_strict_passes_bounds_that_are_met_and_fails_one_that_was_not_judged(run):
    steps = {"here": {"run": ["true"], "expect": {"median_seconds": {"max": 999}}}}
    assert (result := run(steps, "--strict")).returncode == 0, result.stderr
    steps["absent"] = steps["here"] | {"run": ["no-such-program"], "optional": True}
    assert (result := run(steps, "--strict")).returncode == 1
    assert "1 expectation(s) not judged: absent" in result.stderr


def test_a_missing_program_is_named_before_anything_runs(run):
    result = run({"first": {"run": ["true"]}, "second": {"run": ["no-such-program"], "labels": {"speed": "10"}}})
    assert result.returncode == 2
    assert result.stderr.count("lacks the program no-such-program, which second runs") == 1
    assert query("results", "from trials") == []


def test_a_program_is_watched_as_it_runs(tmp_path):
    campaign = write_campaign(tmp_path, {"hangs": {"kind": "command", "run": ["sleep", "999"]}})
    with started("run", campaign, env=local(), cwd=tmp_path, log=tmp_path / "log"):
        assert eventually(lambda: len(query("results", "select time from telemetry")) > 1)
        assert query("results", "from iterations") == []  # So the rank never got to sample itself.


def test_a_programs_daemon_ends_with_its_timeout(run, tmp_path):
    hog = f"setsid {sys.executable} -c 'import time; time.sleep(999)' & echo $! > {tmp_path}/pid; echo begun; sleep 999"
    assert run({"hangs": {"run": ["sh", "-c", hog], "timeout": 6}}).returncode == 1
    [(status, log)] = query("results", "select status, log from trials")
    assert status == "timeout"
    assert "\nbegun" in next(Path("results").glob(f"runs/*/{log}")).read_text()
    assert alive(each for each in psutil.process_iter() if each.pid == int(Path("pid").read_text())) == []


def test_a_program_starts_once_for_all_its_gpus_and_nodes(tmp_path):
    line = f'echo "{{gpus}} {{devices}} $CUDA_VISIBLE_DEVICES {{processes}} {{hosts}}" >> {tmp_path}/said'
    campaign = write_campaign(tmp_path, {"all": {"kind": "command", "run": ["sh", "-c", line], "gpus": 2, "nodes": 2}})
    result = benchloom("run", campaign, "--format=json", env=local({"gpus": 3}, {"gpus": 3}))
    assert result.returncode == 0, result.stderr
    assert Path("said").read_text() == "2 0,1 0,1 4 127.0.0.1:2,127.0.0.1:2\n"
    assert query("results", "select count(distinct rank) from telemetry") == [(4,)]
    assert json.loads(result.stdout)[0]["flags"] == []
