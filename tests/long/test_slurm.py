"""The Slurm script works, as far as one machine can show."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import ROOT, alive, eventually, query, running, user_step, write_campaign

from benchloom._services.ports import is_listening

DEPLOYMENTS = ROOT / "deployments"
STATUSES = "select runs.status, trials.status from runs join trials using (run_id)"


class TestSlurm:
    SCRIPT = DEPLOYMENTS / "slurm.sbatch"

    @pytest.fixture
    def job(self, tmp_path):
        """What Slurm gives a job on one node, with an `scontrol` that notes its arguments."""
        (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n')
        (tmp_path / "scontrol").chmod(0o755)
        return {
            "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "SLURM_CLUSTER_NAME": "test",
            "SLURM_CPUS_ON_NODE": "2",
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": "1",
            "SLURMD_NODENAME": "only",
        }

    @pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
    def test_shellcheck_finds_nothing(self):
        subprocess.run(["shellcheck", self.SCRIPT], check=True)

    @pytest.mark.parametrize(
        ("arguments", "remedy"),
        [([], "Name a campaign"), (["gone.yaml"], "gone.yaml"), (["quickstart", "--results=x"], "BENCHLOOM_RESULTS")],
    )
    def test_bad_arguments_start_no_cluster(self, job, arguments, remedy):
        result = subprocess.run([self.SCRIPT, *arguments], env=os.environ | job, capture_output=True, text=True)
        assert result.returncode == 2, result.stderr
        assert remedy in result.stderr
        assert result.stdout == ""

    def test_ray_starts_with_all_the_locked_memory_that_the_node_allows(self, job, tmp_path):
        for program, script in {"ray": "", "python": "ulimit -l > memlock"}.items():
            (tmp_path / program).write_text(f"#!/bin/bash\n{script}\n")
            (tmp_path / program).chmod(0o755)
        command = ["bash", "-c", 'ulimit -S -l 0; ulimit -H -l 64; exec "$@"', "-", self.SCRIPT, "quickstart"]
        result = subprocess.run(command, env=os.environ | job, capture_output=True, text=True)
        assert Path("memlock").read_text() == "64\n"
        assert "only may lock only 64 KiB" in result.stderr

    def test_near_its_time_limit_a_job_requeues_itself_and_then_resumes(self, served, job, at_start_of, tmp_path):
        if is_listening(10001):
            pytest.skip("needs the port of Ray's client server, which cannot be switched off")
        waits = user_step("waits_for", args={"file": str(tmp_path / "go")}, needs=["first"])
        path = write_campaign(tmp_path, {"first": user_step("known"), "waits": waits})
        command = [self.SCRIPT, path, "--tag", "note=a b; $(c)"]
        env = served.env | job  # The served settings keep the script's own Ray on loopback.
        slow_disk = f"open({str(tmp_path / 'slowed')!r}, 'w'); time.sleep(17)"  # Plain `ray start` gives up after 15 s.
        at_start_of("dashboard/agent.py", slow_disk)
        with running(command, env=env, cwd=tmp_path) as first:
            eventually(lambda: query("results", "from iterations where samples = 21") or first.poll() is not None)
            processes = psutil.Process(first.pid).children(recursive=True)
            assert "gcs_server" in {process.name() for process in alive(processes)}
            first.send_signal(signal.SIGUSR1)
            assert first.wait(180) == 130
        assert (Path("slowed").exists(), Path("asked").read_text()) == (True, "requeue 7\n")
        assert eventually(lambda: not alive(processes), 90)

        Path("go").touch()
        at_start_of("dashboard/agent.py", "pass")
        with running(command, env=env | {"SLURM_RESTART_COUNT": "1"}, cwd=tmp_path) as second:
            assert second.wait(400) == 0
        assert query("results", "select status, tags ->> 'note' from runs") == [("ok", "a b; $(c)")]
        trials = query("results", "select step, status from trials order by started_at")
        assert trials == [("first", "ok"), ("waits", "cancelled"), ("waits", "ok")]
