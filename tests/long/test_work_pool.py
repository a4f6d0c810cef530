"""The deployments of prefect.yaml work on a work pool."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
from commands import ROOT, alive, eventually, query, running, user_step, write_campaign

DEPLOYMENTS = ROOT / "deployments"
PREFECT = [sys.executable, "-m", "prefect"]
STATUSES = "select runs.status, trials.status from runs join trials using (run_id)"


class TestWorkPool:
    @pytest.fixture(scope="class")
    @staticmethod
    def api(served):
        auth = tuple(served.env["PREFECT_API_AUTH_STRING"].split(":"))
        with httpx.Client(base_url=served.env["PREFECT_API_URL"], auth=auth, timeout=60) as client:
            yield client

    @pytest.fixture(scope="class")
    @staticmethod
    def worker(served, api, tmp_path_factory):
        """The folder of a worker, whose pool has the deployments."""
        folder, elsewhere = tmp_path_factory.mktemp("worker"), tmp_path_factory.mktemp("elsewhere")
        # The other tests need the served `default` to stay as it is.
        text = (DEPLOYMENTS / "prefect.yaml").read_text().replace("- name: default", "- name: pooled")
        (elsewhere / "pool.yaml").write_text(text)
        env = served.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        with running([*PREFECT, "worker", "start", "--pool", "benchloom", "--type", "process"], env=env, cwd=folder):
            eventually(lambda: api.get("work_pools/benchloom").is_success)
            deploy = [*PREFECT, "deploy", "--all", "--prefect-file", "pool.yaml"]
            subprocess.run(deploy, env=os.environ | env, cwd=elsewhere, check=True)
            yield folder
        for name in ("pooled", "nightly"):
            url = f"deployments/{api.get(f'deployments/name/campaign/{name}').json()['id']}"
            eventually(lambda url=url: api.delete(url).status_code != 503)  # A busy Prefect asks for another try.
            assert api.get(url).status_code == 404

    @staticmethod
    def start(api, name, **parameters):
        deployment = api.get(f"deployments/name/campaign/{name}").json()
        url = f"deployments/{deployment['id']}/create_flow_run"
        replies = (api.post(url, json={"parameters": parameters}) for _ in range(100))
        reply = next(each for each in replies if each.status_code != 503)  # A busy Prefect asks for another try.
        return f"flow_runs/{reply.raise_for_status().json()['id']}"

    @staticmethod
    def end_of(api, flow_run):
        eventually(lambda: api.get(flow_run).json()["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED"))
        return api.get(flow_run).json()["state"]

    def test_the_nightly_one_is_scheduled_and_keeps_its_results_in_the_workers_folder(self, api, worker):
        nightly = api.get("deployments/name/campaign/nightly").json()
        assert [(each["active"], each["schedule"]["cron"]) for each in nightly["schedules"]] == [(True, "0 2 * * *")]
        write_campaign(worker, {"known": user_step("known")}, name="nightly").rename(worker / "nightly.yaml")
        state = self.end_of(api, self.start(api, "nightly"))
        assert state["type"] == "COMPLETED", state["message"]
        assert query(worker / "results", f"{STATUSES} where campaign = 'nightly'") == [("ok", "ok")]

    def test_cancelling_as_the_ui_does_ends_the_trial_and_records_it(self, api, worker, tmp_path):
        path = write_campaign(tmp_path, {"hangs": user_step("hangs_in_c", args={"pid_file": str(tmp_path / "pid")})})
        flow_run = self.start(api, "pooled", config=str(path), results=str(tmp_path / "results"))
        eventually(lambda: query("results", "from iterations"))
        child = psutil.Process(int(Path("pid").read_text()))
        processes = [child, child.parent()]
        api.post(f"{flow_run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
        assert self.end_of(api, flow_run)["type"] == "CANCELLED"
        eventually(lambda: query("results", STATUSES) == [("cancelled", "cancelled")], 300)
        assert alive(processes) == []
