"""Whole runs, on the real Prefect and Ray of one `benchloom serve`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import sacrebleu
import tiny
from commands import alive, benchloom, eventually, query, ray_api, started, user_step, write_campaign

from benchloom._campaign.plan import load_plan


def prefect_api(served, path, body=None):
    auth = tuple(served.env["PREFECT_API_AUTH_STRING"].split(":"))
    url = f"{served.env['PREFECT_API_URL']}/{path}"
    method = "GET" if body is None else "POST"
    return httpx.request(method, url, json=body, auth=auth, timeout=60).raise_for_status().json()


def deployment_run(served, *parameters):
    command = [sys.executable, "-m", "prefect", "deployment", "run", "campaign/default", "--watch"]
    command += [word for parameter in parameters for word in ("-p", parameter)]
    return subprocess.run(command, env=os.environ | served.env, capture_output=True, text=True, timeout=900)


def flow_run_id(served, name):
    [run] = prefect_api(served, "flow_runs/filter", {"flow_runs": {"name": {"any_": [name]}}})
    return run["id"]


def states_of_steps(served, name):
    runs = prefect_api(served, "task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run_id(served, name)]}}})
    return {run["name"]: run["state_name"] for run in runs}


class TestTheShippedQuickstartThroughPrefect:
    @pytest.fixture(scope="class")
    @classmethod
    def watched(cls, served, llama, t5):
        settings = [
            "repeats=1",
            f"steps.chats.tokenizer={llama}",
            f"steps.finetune.model={llama}",
            f"steps.summarize.model={t5}",
            "steps.summarize.detokenizers=2",
            "steps.summarize.batch_size=2",
        ]
        result = deployment_run(served, "config=quickstart", f"set={json.dumps(settings)}", "tag=by=prefect")
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    @pytest.fixture
    def results(self, served, watched):
        return served.folder / "results"

    def test_watch_shows_a_cases_whole_name(self, watched):
        assert "finetune[batching=packed," in watched.replace("\N{WORD JOINER}", "")

    def test_the_printed_link_leads_into_the_ui_that_the_server_prefers(self, served, watched):
        link = re.search(r"URL: (\S+)", watched)[1]
        root = served.env["PREFECT_API_URL"].removesuffix("api")
        home = httpx.get(root, headers={"accept": "text/html"}, timeout=60)
        assert link == f"{home.next_request.url}runs/flow-run/{flow_run_id(served, 'quickstart')}"

    def test_every_kind_passes_and_fills_its_summary(self, results):
        assert query(results, "select status, tags ->> 'by' from runs") == [("ok", "prefect")]
        [run] = (results / "runs").iterdir()
        for view, rows in {"pack": 1, "train": 2, "seq2seq": 1, "micro": 2}.items():
            assert query(results, f"select count(*) from '{run}/summary/{view}_summary.parquet'") == [(rows,)]
        padding = dict(query(results, "select params ->> 'batching', padding_share from train_summary"))
        assert padding["packed"] == 0 < padding["padded"]

    def test_the_stored_campaign_plans_the_same_trials(self, results):
        [path] = results.glob("runs/*/campaign.yaml")
        ran = query(results, "select case_id from trials order by started_at")
        assert [(trial.case.id,) for trial in load_plan(str(path)).trials] == ran

    def test_actors_return_the_inline_texts_in_order(self, results, tmp_path):
        [(config,)] = query(results, "select config from trials where kind = 'seq2seq'")
        inline = tiny.run_here("seq2seq", tmp_path, **json.loads(config) | {"detokenizers": 0})
        texts, references = zip(*query(results, "select text, reference from outputs order by sample"), strict=True)
        assert list(texts) == inline.column("text", "outputs")
        assert len(set(texts)) > 1
        bleu = sacrebleu.corpus_bleu(texts, [references]).score
        assert query(results, "select bleu from seq2seq_summary") == [(bleu,)]

    def test_prefects_graph_has_the_steps_and_their_edges(self, results, served):
        def graph():
            nodes = dict(prefect_api(served, f"flow_runs/{flow_run_id(served, 'quickstart')}/graph-v2")["nodes"])
            parents = {n["label"]: [nodes[p["id"]]["label"] for p in n["parents"]] for n in nodes.values()}
            return len(parents) == 4 and {name.split()[-1]: {p.split()[-1] for p in ps} for name, ps in parents.items()}

        assert eventually(graph) == {"chats": set(), "finetune": {"chats"}, "summarize": set(), "gemm": set()}

    def test_the_summary_is_an_artifact_of_the_flow_run(self, results, served):
        mine = {"artifacts": {"flow_run_id": {"any_": [flow_run_id(served, "quickstart")]}}}
        [artifact] = prefect_api(served, "artifacts/filter", mine)
        assert "### finetune (train)\n\n| batching | batch_size | tokens per second |" in artifact["data"]
        assert "Could not tell whether batching=packed" in artifact["data"]


class TestARunInWhichThingsGoWrong:
    @pytest.fixture(scope="class")
    @classmethod
    def ran(cls, served, tmp_path_factory, llama, chats):
        folder = tmp_path_factory.mktemp("faults")
        steps = {
            "raises": user_step("raises", "python"),
            "child": user_step("known", "python", needs=["raises"]),
            "grandchild": user_step("known", "python", needs=["child"]),
            "crashes": user_step("crashes", "python"),
            "hangs": user_step("hangs_in_c", "python", args={"pid_file": str(folder / "pid")}, timeout=5),
            "lacks": {"kind": "gemm", "precision": "tf32"},
            "packs": {"kind": "pack", "data": str(chats), "tokenizer": llama, "matrix": {"max_length": [2, 128]}},
            "reads": user_step("reads_packs", "python", args={"folder": {"step": "packs"}}),
            "fine": user_step("known", "python", repeats=2, matrix={"args.seconds": [1, 2]}, needs=["lacks"]),
        }
        path = write_campaign(folder, steps, env={"GREETING": "$HOME; `x`", "EXPECTED_HOME": str(Path.home())})
        return folder, benchloom("run", path, env=served.env, cwd=folder)

    def test_each_trial_is_a_row_in_the_plans_order_and_the_exit_code_is_1(self, ran):
        folder, result = ran
        assert result.returncode == 1, result.stderr
        results = folder / "results"
        assert query(results, "select status from runs") == [("failed",)]
        assert query(results, "select step, list(status order by params) from trials group by step order by step") == [
            ("child", ["blocked"]),
            ("crashes", ["failed"]),
            ("fine", ["ok"] * 4),
            ("grandchild", ["blocked"]),
            ("hangs", ["timeout"]),
            ("lacks", ["unsupported"]),
            ("packs", ["ok", "failed"]),
            ("raises", ["failed"]),
            ("reads", ["ok", "blocked"]),
        ]
        order = query(results, "select case_id, repeat from trials where status != 'blocked' order by started_at")
        planned = [(trial.case.id, trial.repeat) for trial in load_plan(str(folder / "campaign.yaml")).trials]
        assert order == [each for each in planned if each in order]

    def test_a_trial_that_ends_badly_keeps_its_error_and_every_iteration(self, ran):
        rows = query(
            ran[0] / "results",
            """select step, count(*), regexp_extract(any_value(error), '[^:\\n]*')
            from trials join iterations using (trial_id)
            where status != 'ok' and kind = 'python' group by step order by step""",
        )
        assert rows == [
            ("crashes", 13, f"The process died on {os.uname().nodename}"),
            ("hangs", 13, "The trial passed its timeout of 5 s."),
            ("raises", 1, "ValueError"),
        ]
        assert "ValueError: no luck" in ran[1].stdout

    def test_a_timeout_ends_the_trials_children_too(self, ran):
        assert eventually(lambda: not psutil.pid_exists(int((ran[0] / "pid").read_text())), 120)

    def test_each_trial_has_a_fresh_process_and_the_users_environment(self, ran):
        results = ran[0] / "results"
        values = query(
            results, "select distinct metric, value from metrics join trials using (trial_id) where step = 'fine'"
        )
        assert sorted(values) == [("greeting", 10), ("real_home", 1), ("visits", 1)]
        assert query(results, "select count(*) - count(distinct pid) from ranks") == [(0,)]
        rates = "select value, repeats from summary where step = 'fine' and metric like 'samples%' order by value"
        assert query(results, rates) == [(4.5, 2), (9, 2)]

    def test_a_log_gets_plain_lines_and_standard_output_only_tables(self, ran):
        _, result = ran
        assert "fine[args.seconds=2] #1: iteration 1: 4 s each, 3 samples/s\n" in result.stderr
        assert "\x1b" not in result.stderr + result.stdout
        assert re.match(r"\S+ \(\w+\)\n", result.stdout)  # A step's name and kind.


def test_a_running_trial_can_be_queried_and_watched_in_ray_then_interrupted(served, tmp_path):
    steps = {
        "first": user_step("known", "python"),
        "watched": user_step("waits_for", args={"file": str(tmp_path / "never")}),
        "later": {"kind": "gemm"},
    }
    path = write_campaign(tmp_path, steps, name="interrupted")
    with started("run", path, env=served.env, cwd=tmp_path, log=tmp_path / "log") as run:
        assert eventually(lambda: query("results", "select samples from iterations where samples = 21")) == [(21,)]
        assert query("results", "select status from runs") == [("running",)]
        named = {"filter_keys": "name", "filter_predicates": "=", "filter_values": "watched #0"}

        def placed():
            """Ray can list a task before it has heard which worker runs it."""
            tasks = ray_api(served, "tasks", **named).json()["data"]["result"]["result"]
            return [task for task in tasks if task.get("node_id") and task.get("worker_pid")]

        [task] = eventually(placed)
        log = ray_api(served, "logs/file", node_id=task["node_id"], pid=task["worker_pid"], suffix="err").text
        assert "watched #0: iteration 1: 500 ms each, 42 samples/s" in log
        worker = psutil.Process(query("results", "select pid from ranks anti join trials using (trial_id)")[0][0])
        assert task["worker_pid"] in [parent.pid for parent in worker.parents()]
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130
    assert alive([worker]) == []
    statuses = "select runs.status, step, trials.status from runs join trials using (run_id) order by step"
    assert query("results", statuses) == [("cancelled", "first", "ok"), ("cancelled", "watched", "cancelled")]
    ended = {"first": "Completed", "watched": "Cancelled", "later": "Cancelled"}
    assert eventually(lambda: states_of_steps(served, "interrupted") == ended)
    assert prefect_api(served, f"flow_runs/{flow_run_id(served, 'interrupted')}")["state_name"] == "Cancelled"


def test_a_request_that_no_node_meets_is_refused_before_any_trial(served, tmp_path):
    path = write_campaign(tmp_path, {"first": {"kind": "gemm"}, "big": {"kind": "gemm", "gpus": 64}})
    result = benchloom("run", path, env=served.env)
    assert result.returncode == 2
    assert f"{path}:8: steps.big.gpus: big asks for 1 node(s) with 64 CPU(s) and 64 GPU(s)" in result.stderr
    assert list(Path("results/runs").iterdir()) == []


def test_prefect_reports_a_missing_file_and_where_it_looked(served):
    assert deployment_run(served, "config=gone.yaml").returncode == 1
    state = prefect_api(served, f"flow_runs/{flow_run_id(served, 'gone')}")["state"]
    assert f"There is no campaign file {served.folder}/gone.yaml" in state["message"]


def test_a_wrong_password_names_the_server(served):
    result = benchloom("run", "quickstart", env=served.env | {"PREFECT_API_AUTH_STRING": "benchloom:wrong"})
    assert result.returncode == 2, result.stderr
    assert served.env["PREFECT_API_URL"] in result.stderr


def test_a_killed_run_leaves_no_process_on_a_cluster_that_goes_on(served, tmp_path):
    path = write_campaign(tmp_path, {"hangs": user_step("hangs_in_c", args={"pid_file": str(tmp_path / "pid")})})
    with started("run", path, env=served.env, cwd=tmp_path, log=tmp_path / "log") as run:
        eventually(lambda: query("results", "from iterations"))
        child = psutil.Process(int(Path("pid").read_text()))
        processes = [child, *child.parents()[:3]]  # With its rank, and the supervisor's two.
        run.kill()
    assert eventually(lambda: not alive(processes), 300)
