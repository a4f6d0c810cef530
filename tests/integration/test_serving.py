"""The `serving` kind against a server with known delays. A busy machine adds to delays, so bounds are one-sided."""

import json
import os
import sys
import time
from pathlib import Path

import paced_server
import psutil
import pytest
from commands import alive
from paced_server import running, words_of
from servings import Served, answered, planned
from tiny import run_here

from benchloom._core.errors import InputError
from benchloom._core.rows import Flag
from benchloom.tasks.kinds.serving import client, server
from benchloom.tasks.kinds.serving.checks import checks
from benchloom.tasks.kinds.serving.reply import Reply
from benchloom.tasks.kinds.serving.tally import Tally
from benchloom.tasks.processes.environment import free_port

KEY = "sk-very-secret-0123456789"


def served(pace=None, **keys):
    with running(journal=str(Path("journal").absolute()), **pace or {}) as url:
        return Served(**{"url": url, "requests": 6, **keys})


def journal():
    return [json.loads(line) for line in Path("journal").read_text().splitlines()]


def stored_text(ran):
    tables = [repr(ran.rows(f"from {view}")) for view in ("trials", "requests")]
    return "".join(tables + [path.read_text("latin-1") for path in ran.folder.rglob("*") if path.is_file()])


def test_throughput_is_over_the_wall_time_and_connections_are_neither_capped_nor_reopened(monkeypatch):
    for limit in ("_IDLE_SECONDS", "_ENDING_SECONDS"):  # After a pause that long, the client closes a connection.
        monkeypatch.setattr(client, limit, 120)
    ran = served({"ttft": 0.5}, concurrency=150, requests=300, expect={"tokens_per_second": {"min": 1}})
    wall = max(each.ended_seconds for each in ran.requests) - ran.requests[0].due_seconds
    assert ran.figures.tokens_per_second == pytest.approx(300 * 4 / wall)
    assert ran.rows("from expectations")[0].value == ran.figures.tokens_per_second
    assert len({each["port"] for each in journal()}) == 150
    assert {(each.input_tokens, each.output_tokens, len(each.chunk_seconds)) for each in ran.requests} == {(138, 4, 4)}
    assert (ran.flags, "few-requests" in ran.all_flags) == (set(), False)


def test_an_open_loop_past_saturation_keeps_its_schedule_and_counts_the_queue():
    ran = served({"slots": 1, "ttft": 0.05}, rate=200, requests=20, limits={"ttft": "10ms"})
    assert ran.requests[-1].due_seconds - ran.requests[0].due_seconds < 20 / 200
    assert max(each.ttft_seconds for each in ran.requests) > 20 * 0.05 - 20 / 200
    assert all(each.due_seconds - 1e-3 <= each.sent_seconds < each.chunk_seconds[0] for each in ran.requests)
    assert (ran.figures.goodput_per_second, ran.figures.rate, "few-requests" in ran.all_flags) == (0, 200, True)


def test_the_role_chunk_is_no_first_token_and_reasoning_is():
    ran = served({"ttft": 0.03, "tpot": 0.01, "reasoning": 2})
    assert min(each.ttft_seconds for each in ran.requests) >= 0.03
    assert all(each.answer_seconds == each.chunk_seconds[2] for each in ran.requests)
    assert ran.figures.first_answer_p50_seconds >= 0.05


def test_no_request_is_lost_on_a_connection_that_the_server_was_about_to_close(monkeypatch):
    monkeypatch.setattr(client, "_CLOSING_SECONDS", 1)  # On a busy machine, the server may be late to close it.
    ran = served({"closes": True})
    assert (ran.error, ran.flags, ran.details["reuses_connections"]) == (None, set(), False)


def test_a_whole_reply_counts_though_its_connection_then_breaks():
    ran = served({"hangs_up": True}, requests=2)
    assert [(each.status, each.output_tokens) for each in ran.requests] == [("ok", 4)] * 2


def test_an_open_loop_that_is_mostly_its_start_and_end_is_flagged():
    assert "short-load" in served({"ttft": 0.2}, rate=10**6).all_flags


@pytest.mark.parametrize(("requests", "is_short"), [(6, True), (10, False)])
def test_a_closed_loop_is_flagged_if_most_users_idle_in_its_last_round(requests, is_short):
    """Its times are made up, because a pause in a real first round would make the load a long one."""
    tally = Tally(None)
    for number in range(requests):
        tally.add(answered(0.2 * (number // 5)))
    assert (Flag("short-load") in checks(tally, planned(concurrency=5).trials[0].case.config, None)) == is_short


def test_by_default_each_user_sends_as_many_requests():
    configs = [planned(concurrency=users).trials[0].case.config for users in (1, 32, 49, 500)]
    assert [config.requests_at(None) for config in configs] == [200, 224, 245, 2000]


def test_tools_share_no_prefix_either():
    tool = {"type": "function", "function": {"name": "f", "description": "Adds.", "parameters": {}}}
    Path("d.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}))
    served(data="d.jsonl", requests=3, warmup=0)
    sent = {each["body"]["tools"][0]["function"]["description"] for each in journal()}
    assert [text.split()[4:] for text in sent] == [["Adds."]] * 3


def test_a_duration_ends_a_closed_loop():
    ran = served({"ttft": 0.02}, requests=None, duration=0.2, concurrency=2, api="completions")
    assert 2 <= len(ran.requests) <= 20
    assert all("prompt" in each["body"] for each in journal())


def test_no_trial_shares_a_prefix_with_another_unless_it_asks():
    (chats := Path("chats.txt")).write_text("Tell me what you know of the moon.\nCount from one up to one hundred.\n")
    with running(cache=True) as url:
        for keys in ({}, {"data": str(chats)}):
            assert [Served(url=url, requests=14, **keys).flags for _ in range(2)] == [set(), set()]
        assert Served(url=url, requests=14, data=str(chats), unique_prompts=False).flags == {"cache-hits"}
        shared = Served(url=url, requests=4, input_tokens=40, prefix_tokens=30)
    assert (shared.flags, shared.figures.cached_share >= 40 / 50) == (set(), True)


def test_rows_are_sent_without_their_last_answer_and_need_none():
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}
    rows = [
        {"prompt": "one"},
        {"instruction": "two", "output": "no"},
        {"conversations": [{"from": "human", "value": "three"}]},
        {"text": "four"},
        {"messages": [{"role": "user", "content": "five"}, call, {"role": "tool", "content": "six"}, call]},
        {"odd": 1},
    ]
    Path("d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "d.jsonl:6" in served(data="d.jsonl").error
    ran = served(data="d.jsonl", skip_broken_rows=True, unique_prompts=False, requests=5, warmup=0)
    sent = {" ".join(words_of(each["body"])): each["body"]["messages"] for each in journal()}
    assert (sorted(sent), ran.flags) == (["five six", "four", "one", "three", "two"], {"broken-rows"})
    [called] = sent["five six"][1]["tool_calls"]
    assert (called["function"]["arguments"], called["id"]) == ('{"a": 1}', sent["five six"][2]["tool_call_id"])


@pytest.mark.parametrize(
    ("refused", "accepted"),
    [
        (["ignore_eos"], ["max_tokens", "generation_config"]),
        (["ignore_eos", "generation_config"], ["max_tokens"]),
        (["max_tokens"], ["max_completion_tokens"]),
    ],
)
def test_each_way_of_asking_for_a_length_is_tried_in_the_open(refused, accepted):
    ran = served({"refuses": refused, "most_tokens": 3})
    assert (ran.details["length_fields"], ran.flags) == (accepted, {"short-outputs"})
    assert {(each.warmup, each.http_status) for each in ran.rows("from requests where status != 'ok'")} == {(True, 422)}


def test_without_usage_no_token_is_guessed():
    ran = served({"usage": False}, limits={"tpot": 1})
    figures = ran.figures
    assert (figures.tokens_per_second, figures.tpot_p50_seconds, figures.goodput_per_second) == (None, None, None)
    assert (ran.flags, figures.requests_per_second > 0) == ({"no-usage"}, True)


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("429", "http-error", "HTTP 429 Too Many Requests. The server limits its load. The server said: not now."),
        ("503", "http-error", "HTTP 503"),
        ("error-event", "error-event", "out of memory"),
        ("cut", "cut", "The stream ended before"),
        ("reset", "cut", "The connection broke"),
        ("stall", "stalled", "sent no token for 1.5 s"),
        ("garbage", "invalid", "<html>"),
        ("unstreamed", "invalid", "did not stream"),
    ],
)
def test_a_fault_is_named_and_nothing_is_retried(fault, status, cause):
    keys = {"stall_timeout": 1.5} if fault == "stall" else {}
    ran = served({"fault": fault, "faulty": [2, 3]}, requests=4, warmup=0, limits={"latency": 60}, **keys)
    assert [each.status for each in ran.requests] == ["ok", status, "ok", "ok"]
    assert cause in ran.requests[1].error
    assert ran.details["errors"] == {ran.requests[1].error: 1}
    assert (ran.flags, ran.figures.error_share) == ({"failed-requests"}, 0.25)
    assert ran.figures.goodput_per_second == pytest.approx(ran.figures.requests_per_second)


def test_a_trial_fails_if_nothing_succeeds_or_the_server_hangs_or_is_not_there():
    assert served({"fault": "500"}).error.startswith("No request succeeded. HTTP 500")
    hung = served({"fault": "stall"}, requests=50, warmup=0, stall_timeout=0.1)
    assert (hung.status, len(hung.requests)) == ("failed", 3)
    assert "refused the connection" in Served(url=f"http://127.0.0.1:{free_port()}").error


def test_the_key_is_sent_and_never_stored(capfd):
    assert "MY_KEY, which api_key_env names, is not set" in served(api_key_env="MY_KEY").error
    os.environ["MY_KEY"] = KEY
    assert served({"key": KEY}, api_key_env="MY_KEY").status == "ok"
    wrong = served({"key": "another"}, api_key_env="MY_KEY")
    assert "HTTP 401 Unauthorized. Check the key" in wrong.error
    # This server prints the key in two pieces.
    script = 'printf %.5s "$MY_KEY"; sleep 0.1; echo "$MY_KEY" | cut -c6-; exec "$@"'
    right = Served(server=["sh", "-c", script, "-", *paced_server.command()], api_key_env="MY_KEY", requests=2)
    printed = "".join(capfd.readouterr())
    assert (right.status, "[hidden]" in printed) == ("ok", True)
    assert KEY not in stored_text(wrong) + stored_text(right) + printed


def test_a_server_is_awaited_and_then_ended_with_its_children(tmp_path):
    script = f'setsid sleep 600 & echo $! $$ > {tmp_path}/pids; exec "$@"'
    ran = Served(
        server=["sh", "-c", script, "-", *paced_server.command(loading=0.3)], requests=2, price_per_gpu_hour=3.6
    )
    assert ran.figures.startup_seconds > 0.3
    assert ran.figures.cost_per_million_tokens == pytest.approx(1000 / ran.figures.tokens_per_second)
    assert (
        alive(psutil.Process(pid) for pid in map(int, Path("pids").read_text().split()) if psutil.pid_exists(pid)) == []
    )


def test_a_server_that_dies_is_quoted_and_finished_requests_stay(monkeypatch):
    monkeypatch.setattr(server, "_DYING_SECONDS", 120)  # The wait ends as soon as the server does.
    ran = Served(server=paced_server.command(fault="die", faulty=[4, 5]), requests=9, warmup=0)
    assert ran.error.startswith(f"The server died. {sys.executable} exited with 3, and said: CUDA error")
    assert [each.status for each in ran.requests][:4] == ["ok", "ok", "ok", "cut"]


def test_a_server_that_never_answers_is_named():
    assert "ended before it answered. sh exited with 2" in Served(server=["sh", "-c", "exit 2", "{port}"]).error
    assert "Raise server_wait" in Served(server=["sh", "-c", "sleep 60", "{port}"], server_wait=0.2).error


def test_a_client_that_is_held_up_is_flagged(monkeypatch):
    finish = Reply.finish
    monkeypatch.setattr(Reply, "finish", lambda self: (time.sleep(0.05), finish(self)))
    assert "client-lag" in served().all_flags


def test_python_iterations_that_overlapped_are_flagged(tmp_path):
    Path("b.py").write_text(
        "from benchloom import Iteration\n"
        "def overlapped(trial):\n    return [Iteration(600.0), Iteration(600.0)]\n"
        "def in_turn(trial):\n    return trial.measure(lambda: sum(range(10**4)))\n"
    )
    flags = [run_here("python", tmp_path, function=f"b.py:{name}").flags for name in ("overlapped", "in_turn")]
    assert flags == [{"overlapping-iterations"}, set()]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "http://127.0.0.1", "server": ["s", "{port}"]}, "url and server exclude each other"),
        ({"concurrency": 2, "rate": 1}, "concurrency and rate exclude"),
        ({"rate": "auto"}, "Add limits"),
        ({"rate": 0}, "above 0, or auto"),
        ({"limits": {}}, "limits nothing"),
        ({"server": ["s"]}, "Add '{port}'"),
        ({"matrix": {"concurency": [1]}}, "would change nothing"),  # codespell:ignore
        ({"url": "127.0.0.1:8000"}, "no address of an API"),
        ({"url": f"http://me:{KEY}@127.0.0.1"}, "no password"),
        ({"api_key_env": KEY}, "not the key itself"),
        ({"url": "http://127.0.0.1", "price_per_gpu_hour": 1}, "as price_per_hour"),
        ({"concurrency": 8, "requests": 4}, "Raise requests"),
        ({"data": "builtin:docstrings", "input_tokens": 9}, "is for random prompts"),
        ({"body": {"stream": False}}, "decides 'stream'"),
        ({"model": "./lost.gguf"}, "no file or folder"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(InputError) as raised:
        planned(**keys)
    assert message in str(raised.value)
    assert KEY not in str(raised.value)


def test_only_a_step_that_starts_its_server_takes_a_gpu():
    configs = [
        planned(**keys).trials[0].case.config for keys in ({}, {"url": "http://127.0.0.1:1/v1/chat/completions"})
    ]
    assert [(config.gpus, config.url) for config in configs] == [(None, None), (0, "http://127.0.0.1:1/v1")]
