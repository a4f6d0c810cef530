"""The embedded Ray and Prefect are quiet, private, and gone when their owner is."""

import fcntl
import ipaddress
import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from commands import BENCHLOOM, alive, benchloom, eventually, query, serving, started, user_step, write_campaign

from benchloom._core.errors import InputError, ServiceError
from benchloom._services.daemon import daemon, scratch_folder
from benchloom._services.embedded import existing_ray
from benchloom._services.home import token, token_file


def test_the_guard_of_these_tests_notes_and_refuses_outside_calls(tmp_path):
    code = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid')"  # The event alone: nothing is sent.
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"OUTSIDE_CALLS": "notes"}).returncode == 1
    assert "example.invalid" in (tmp_path / "notes").read_text()


def test_the_services_listen_on_loopback_and_call_nobody(served, outside_calls):
    addresses = []
    for process in psutil.Process(served.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses += [each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    assert len(addresses) > 5
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert outside_calls.read_text() == ""


def test_the_services_need_the_token_which_only_its_owner_can_read(served):
    dashboard = served.log.read_text().partition("Ray dashboard: ")[2].split()[0]
    assert httpx.get(f"{dashboard}/api/v0/tasks", timeout=60).status_code == 401
    assert httpx.get(f"{served.env['PREFECT_API_URL']}/version", timeout=60).status_code == 401
    secret = served.env["RAY_AUTH_TOKEN"]
    assert secret not in served.log.read_text()
    holders = [path for path in served.folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    assert {path.name: path.stat().st_mode & 0o777 for path in holders} == {"token": 0o600, "serve.json": 0o600}


def test_a_token_that_others_can_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLOOM_HOME", str(tmp_path))
    assert token() == token()
    token_file().chmod(0o644)
    with pytest.raises(InputError, match="other users"):
        token()


def test_a_second_serve_is_refused(served):
    result = benchloom("serve", env={"BENCHLOOM_HOME": str(served.folder / "home")})
    assert result.returncode == 2, result.stderr
    assert "running already" in result.stderr


def test_local_is_never_passed_on_to_ray(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert [existing_ray(given) for given in (None, "local", "auto")] == [None, None, "auto"]


def test_an_address_where_no_ray_answers_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = benchloom("run", "quickstart", "--ray", address)
    assert result.returncode == 2, result.stderr
    assert f"No Ray cluster answers at {address}" in result.stderr


def test_a_service_that_fails_to_start_shows_its_output():
    scratch = scratch_folder()
    with (
        pytest.raises(ServiceError, match=r'has stopped: ".*No module named no_such_service"\. Its output is in'),
        daemon("test", ["no_such_service"], os.environ, scratch) as service,
    ):
        service.wait_until(lambda: False)
    assert not scratch.exists()


def test_stopping_serve_cancels_its_run_which_keeps_its_rows(tmp_path):
    path = write_campaign(tmp_path, {"waits": user_step("waits_for", args={"file": str(tmp_path / "never")})})
    with serving(tmp_path) as own:
        command = [sys.executable, "-m", "prefect", "deployment", "run", "campaign/default", "-p", f"config={path}"]
        subprocess.run(command, env=os.environ | own.env, check=True)
        eventually(lambda: query("results", "from iterations"))
    statuses = "select runs.status, trials.status from runs join trials using (run_id)"
    assert query("results", statuses) == [("cancelled", "cancelled")]


def descendants_once_measuring(pid):
    eventually(lambda: query("results", "from iterations"))
    descendants = psutil.Process(pid).children(recursive=True)
    assert {"raylet", "gcs_server"} <= {process.name() for process in alive(descendants)}
    return descendants


def test_run_starts_its_own_services_draws_bars_and_leaves_no_process(tmp_path):
    path = write_campaign(tmp_path, {"waits": user_step("waits_for", args={"file": str(tmp_path / "go")})})
    screen, terminal = pty.openpty()
    with subprocess.Popen([*BENCHLOOM, "run", path], stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        try:
            descendants = descendants_once_measuring(run.pid)
        finally:
            Path("go").touch()
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                drawn += chunk
    assert (run.returncode, alive(descendants)) == (0, [])
    for text in ("Prefect UI: http://127.0.0.1:", "Ray dashboard: http://127.0.0.1:", "━━━", "42 samples/s", "1/1"):
        assert text in drawn.decode()


def test_the_services_start_once_the_machine_is_free_and_end_when_their_owner_is_killed(tmp_path):
    path = write_campaign(tmp_path, {"waits": user_step("waits_for", args={"file": str(tmp_path / "never")})})
    fcntl.flock(lock := Path("lock").open("w"), fcntl.LOCK_SH)  # noqa: SIM115  As a served run holds it.
    with started("run", path, env={"BENCHLOOM_LOCK": "lock"}, cwd=tmp_path, log=tmp_path / "log") as run:
        with lock:
            eventually(lambda: "Waiting for another Benchloom command" in Path("log").read_text())
            assert psutil.Process(run.pid).children() == []
        descendants = descendants_once_measuring(run.pid)
        run.kill()
    assert eventually(lambda: not alive(descendants), 45)  # Left to themselves, Ray's agents linger for a minute.
