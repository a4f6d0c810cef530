"""The embedded services start on a slow machine and beside each other, or fail in one line."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchloom._core.errors import ServiceError
from benchloom._services import daemon
from benchloom._services.embedded import embedded
from benchloom._services.ports import LOOPBACK, is_listening, reserved_port

ONE_TASK = """
from benchloom._services.embedded import embedded
with embedded(ray=True, prefect=False) as [service]:
    import os, ray
    ray.init()
    print(ray.get(ray.remote(lambda: os.environ["WORD"]).options(runtime_env={"env_vars": {"WORD": "ran"}}).remote()))
    print(service.directions.split()[2])
    ray.shutdown()
"""


@pytest.mark.slow
def test_two_rays_start_at_once_though_their_agents_overrun_rays_own_limit(at_start_of, tmp_path):
    at_start_of("dashboard/agent.py", "open(os.environ['BENCHLOOM_HOME'] + '/slowed', 'w'); time.sleep(17)")
    homes = [tmp_path / "one", tmp_path / "other"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    starts = [
        subprocess.Popen([sys.executable, "-c", ONE_TASK], env=os.environ | {"BENCHLOOM_HOME": str(home)}, **pipes)
        for home in homes
    ]
    (one, _), (other, _) = said = [start.communicate() for start in starts]
    assert [start.returncode for start in starts] == [0, 0], said
    assert one.split()[0] == other.split()[0] == "ran"
    assert one.split()[1] != other.split()[1]
    assert [((home / "slowed").exists(), (home / "ray-failure.log").exists()) for home in homes] == [(True, False)] * 2


def test_a_ray_that_stops_is_started_once_more_and_then_fails_in_one_line(at_start_of):
    crash = "print('x', file=open('starts', 'a')); print('a long trace\\nNo room', flush=True); os._exit(1)"
    at_start_of("-m benchloom._services.ray_head", f"exec({crash!r})")
    line = r'\AThe embedded Ray has stopped: "No room"\. Its output is in .* load is \d+ .* with --ray\.\Z'
    with pytest.raises(ServiceError, match=line), embedded(ray=True, prefect=False):
        pass
    assert Path("starts").read_text().split() == ["x", "x"]
    assert Path("home/ray-failure.log").read_text() == "a long trace\nNo room\n"


def test_a_ray_that_hangs_is_given_up(at_start_of, monkeypatch):
    at_start_of("ray_head", "time.sleep(600)")
    monkeypatch.setattr(daemon, "START_SECONDS", 0.2)
    with (
        pytest.raises(ServiceError, match=r"\AThe embedded Ray did not start within 0.2 s.* with --ray\.\Z"),
        embedded(ray=True, prefect=False),
    ):
        pass


def test_a_reserved_port_goes_to_its_service_and_to_no_other_reservation():
    with reserved_port() as usual:
        pass
    with ExitStack() as stack:
        ports = [stack.enter_context(reserved_port(usual)) for _ in range(300)]
        assert (ports[0], len(set(ports)), is_listening(usual)) == (usual, 300, False)
        with socket.create_server((LOOPBACK, usual)):
            assert is_listening(usual)


def test_a_port_on_which_another_program_listens_is_not_reserved():
    with socket.create_server((LOOPBACK, 0)) as other, reserved_port(taken := other.getsockname()[1]) as port:
        assert port != taken
