"""A Ray or Prefect that cannot be used is refused by name, and no secret is shown."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest
from commands import benchloom, eventually

from benchloom._core.errors import InputError
from benchloom._services import quiet
from benchloom._services.daemon import daemon, scratch_folder
from benchloom._services.ports import reserved_port
from benchloom._services.reach import check_ray

SECRET = "open-sesame"
# Each library reads its settings once, so a check gets a process of its own.
PROGRAM = """
import json, sys
from benchloom._core.errors import InputError
from benchloom._services import reach

def verdict(check, *arguments):
    try:
        check(*arguments)
    except InputError as error:
        return str(error)

def at_url(url):
    from prefect.settings import PREFECT_API_URL, temporary_settings
    with temporary_settings({PREFECT_API_URL: url}):
        reach.check_prefect()

reach.PATIENCE_SECONDS = int(sys.argv[2])
check = reach.check_ray if sys.argv[1] == "ray" else at_url
print(json.dumps([verdict(check, address) for address in sys.argv[3:]]))
"""


def verdicts(service, *addresses, env, patience=60, within=()):
    """The refusal of each address, or None. A variable whose value is None is unset."""
    env = os.environ | {"HOME": str(Path.cwd()), "PREFECT_HOME": str(Path.cwd())} | env
    env = {name: value for name, value in env.items() if value is not None}
    command = [*within, sys.executable, "-c", PROGRAM, service, str(patience), *addresses]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert SECRET not in result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def closed():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def website(status, *, dripping=False):
    """Gives one reply to everything. A dripping one never ends, and never pauses for long enough to time out."""
    over = Event()

    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>")
            while dripping and not over.wait(0.1):
                self.wfile.write(b" ")

        do_GET = do_POST  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/api"
        finally:
            over.set()
            server.shutdown()


@pytest.fixture(scope="module")
def port():
    with reserved_port() as reserved:
        yield reserved


@pytest.fixture(scope="module")
def client_server(served, port):
    """The address of Ray's client server, in front of the served cluster."""
    scratch = scratch_folder()
    env = os.environ | quiet.ray_daemon_settings(served.env["RAY_AUTH_TOKEN"], scratch)
    arguments = [
        "ray.util.client.server",
        f"--address={served.env['RAY_ADDRESS']}",
        "--host=127.0.0.1",
        f"--port={port}",
    ]

    def listening():
        server.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with daemon("client server", [*arguments, "--mode=proxy"], env, scratch) as server:
        eventually(listening)
        yield f"ray://127.0.0.1:{port}"


class TestRay:
    def test_a_cluster_passes_by_either_port(self, served, client_server):
        assert verdicts("ray", served.env["RAY_ADDRESS"], client_server, "auto", env=served.env) == [None] * 3

    @pytest.mark.parametrize(
        "address", ["head", "head:", ":6379", "head:0", "head:65536", "head:six", "ray://head", "a b:1", "head:1/x"]
    )
    def test_a_malformed_address(self, address):
        with pytest.raises(InputError, match=f"'{address}' is not a Ray address"):
            check_ray(address)

    def test_the_dashboards_url_is_told_apart_and_loses_its_password(self):
        with pytest.raises(InputError, match=r"'http://127\.0\.0\.1:8265' is not a Ray address\. .* the dashboard's"):
            check_ray(f"http://me:{SECRET}@127.0.0.1:8265")

    @pytest.mark.parametrize(("target", "patience", "reason"), [("closed", 60, "refused"), ("silent", 1, "in 1 s")])
    def test_a_closed_port_and_one_that_never_answers(self, request, target, patience, reason):
        addresses = [prefix + request.getfixturevalue(target) for prefix in ("", "ray://")]
        refusals = verdicts("ray", *addresses, env={"RAY_AUTH_TOKEN": SECRET}, patience=patience)
        for address, refusal in zip(addresses, refusals, strict=True):
            assert refusal.startswith(f"No Ray cluster answers at {address}: ")
            assert reason in refusal

    def test_the_port_of_another_service(self, served, client_server):
        dashboard = served.log.read_text().partition("Ray dashboard: http://")[2].split()[0]
        addresses = [dashboard, f"ray://{served.env['RAY_ADDRESS']}", client_server.removeprefix("ray://")]
        for address, refusal in zip(addresses, verdicts("ray", *addresses, env=served.env), strict=True):
            assert refusal.startswith(f"No Ray cluster answers at {address}: another service has that port.")

    @pytest.mark.parametrize(
        "change",
        [
            {"RAY_AUTH_TOKEN": SECRET},
            {"RAY_AUTH_TOKEN": f"{SECRET}\né"},
            {"RAY_AUTH_TOKEN": None},
            {"RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": "gone"},
            {"RAY_AUTH_MODE": "disabled"},
        ],
        ids=["wrong", "garbled", "missing", "no-file", "switched-off"],
    )
    def test_a_bad_token(self, served, client_server, change):
        addresses = [served.env["RAY_ADDRESS"], client_server]
        for address, refusal in zip(addresses, verdicts("ray", *addresses, env=served.env | change), strict=True):
            assert f"Ray cluster at {address}" in refusal
            assert "RAY_AUTH_TOKEN" in refusal

    def test_with_no_token_a_closed_port_is_still_the_fault(self, closed):
        [refusal] = verdicts("ray", closed, env={})
        assert refusal.startswith(f"No Ray cluster answers at {closed}: ")

    def test_auto_with_no_cluster_and_with_a_dead_ones_address(self, tmp_path, closed):
        alone = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]  # Ray searches the process list.
        if subprocess.run([*alone, "true"]).returncode:
            pytest.skip("needs a process namespace")
        env = {"RAY_TMPDIR": str(tmp_path), "RAY_AUTH_TOKEN": SECRET}
        assert "at auto: none runs on this machine" in verdicts("ray", "auto", env=env, within=alone)[0]
        (tmp_path / "ray").mkdir(exist_ok=True)
        (tmp_path / "ray" / "ray_current_cluster").write_text(closed)
        assert f"answers at {closed} (found by auto)" in verdicts("ray", "auto", env=env, within=alone)[0]

    def test_a_wrong_token_ends_a_run_before_any_service_starts(self, served):
        address = served.env["RAY_ADDRESS"]
        result = benchloom("run", "quickstart", "--ray", address, env={"RAY_AUTH_TOKEN": SECRET})
        assert result.returncode == 2, result.stderr
        assert address in result.stderr
        assert not any(word in result.stderr for word in (SECRET, "Starting", "Traceback"))


class TestPrefect:
    def test_only_the_api_of_a_server_passes(self, served, closed):
        url = served.env["PREFECT_API_URL"]
        with website(200) as page, website(503) as gateway:
            reasons = {
                f"http://{closed}/api": "Connection refused",
                url.removesuffix("/api"): "the reply is 404",
                page: "not from Prefect's API",
                gateway: "the reply is 503",
                f"http://{served.env['RAY_ADDRESS']}/api": "",
                f"{closed}/api": "not an http or https address",
                "http://127.0.0.1:port/api": "not an http or https address",
            }
            good, *refusals = verdicts("prefect", url, *reasons, env=served.env)
        assert good is None
        for (address, reason), refusal in zip(reasons.items(), refusals, strict=True):
            assert refusal.startswith(f"No Prefect server answers at {address}: ")
            assert reason in refusal

    def test_a_server_that_never_answers_or_never_finishes(self, silent):
        with website(200, dripping=True) as endless:
            refusals = verdicts("prefect", f"http://me:{SECRET}@{silent}/api", endless, env={}, patience=1)
        for url, refusal in zip([f"http://{silent}/api", endless], refusals, strict=True):
            assert refusal.startswith(f"No Prefect server answers at {url}: no reply in 1 s.")

    @pytest.mark.parametrize(
        "change",
        [
            {"PREFECT_API_AUTH_STRING": f"benchloom:{SECRET}"},
            {"PREFECT_API_AUTH_STRING": None},
            {"PREFECT_API_AUTH_STRING": None, "PREFECT_API_KEY": f"{SECRET}\n"},
        ],
        ids=["wrong", "missing", "garbled"],
    )
    def test_a_bad_password(self, served, change):
        url = served.env["PREFECT_API_URL"]
        [refusal] = verdicts("prefect", url, env=served.env | change)
        assert url in refusal
        assert "Check PREFECT_API_AUTH_STRING" in refusal


def test_a_check_imports_its_library_with_the_quiet_settings(closed):
    code = f"""
from contextlib import suppress
from benchloom._services.reach import InputError, check_prefect, check_ray
with suppress(InputError): check_ray({closed!r})
with suppress(InputError): check_prefect()
import prefect.settings, ray._private.ray_constants
assert not ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
assert not prefect.settings.get_current_settings().cloud.enable_orchestration_telemetry
"""
    env = os.environ | {"PREFECT_API_URL": f"http://{closed}/api", "PREFECT_HOME": str(Path.cwd())}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
