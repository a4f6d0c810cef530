"""Every call of Ray's private interface. Ray has no public one for these, and each function says why."""

import inspect
import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from subprocess import Popen
from typing import Any


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """Each node's free resources. `ray.available_resources` adds all nodes up, and the state API needs a dashboard."""
    from ray._private.state import available_resources_per_node

    return dict(available_resources_per_node())


def job_settings(name: str, runtime_env: dict[str, Any]) -> dict[str, str]:
    """The variable that gives a child's `ray.init` a name and a runtime environment. Ray's job server sets it too."""
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

    return {RAY_JOB_CONFIG_JSON_ENV_VAR: json.dumps({"runtime_env": runtime_env, "metadata": {"job_name": name}})}


def latest_cluster() -> str:
    """The address that `auto` stands for. `ray.init` finds it too, but retries for minutes if that cluster is dead."""
    from ray._private.services import get_ray_address_from_environment

    return str(get_ray_address_from_environment("auto", None))


@contextmanager
def preset_agent_ports(*, grpc: int, http: int, runtime_env: int, export: int) -> Iterator[list[Popen[bytes]]]:
    """Give these ports to the agents of a node that starts in the block. The yielded list gains the node's process.

    A node that must learn the ports from its agents dies unless they report within 15 s. No setting changes that
    limit, and on a busy machine the agents' imports take longer. `ray.init` has no arguments for the ports.
    """
    core: Any = import_module("ray._raylet")
    services: Any = import_module("ray._private.services")
    ports = {
        "metrics_agent_port": grpc,
        "dashboard_agent_listen_port": http,
        "runtime_env_agent_port": runtime_env,
        "metrics_export_port": export,
    }
    original = services.start_raylet
    raylets: list[Popen[bytes]] = []

    def start_raylet(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **keywords).arguments
        # The node is never told this one port, and looks for the agent's report of it.
        core.persist_port(given["session_dir"], given["node_id"], core.DASHBOARD_AGENT_LISTEN_PORT_NAME, http)
        started = original(**given | ports)
        raylets.append(started.process)
        return started

    services.start_raylet = start_raylet
    try:
        yield raylets
    finally:
        services.start_raylet = original


@contextmanager
def lean_start() -> Iterator[None]:
    """Make a `ray.init` in the block start its dashboard beside its node, and no monitors. It has no arguments for it.

    Ray would wait some seconds for the dashboard before it starts the node. One monitor serves an autoscaler, and the
    other streams logs to drivers. Neither has work here, and both poll.
    """
    node: Any = import_module("ray._private.node").Node
    start_dashboard = node.start_api_server
    with ThreadPoolExecutor(1) as pool:
        dashboards: list[Future[None]] = []

        def start_api_server(self: Any, **settings: Any) -> None:
            self._webui_url = ""
            self.kernel_fate_share = False  # Or the kernel would end the dashboard with the thread that started it.
            dashboards.append(pool.submit(start_dashboard, self, **settings))

        node.start_api_server = start_api_server
        node.start_monitor = node.start_log_monitor = lambda _: None
        yield
        dashboards[0].result()


def ping(target: str, seconds: float, *, as_client: bool) -> None:
    """Call Ray once, with its own token and TLS settings. `ray.init` takes no timeout, and retries for minutes."""
    from ray._private.grpc_utils import init_grpc_channel
    from ray._private.ray_constants import GLOBAL_GRPC_OPTIONS
    from ray.core.generated import ray_client_pb2

    method, request = "NodeInfoGcsService/CheckAlive", b""
    if as_client:
        messages: Any = ray_client_pb2
        method, request = "RayletDriver/ClusterInfo", messages.ClusterInfoRequest(type="PING").SerializeToString()
    with init_grpc_channel(target, GLOBAL_GRPC_OPTIONS) as channel:
        channel.unary_unary(f"/ray.rpc.{method}")(request, timeout=seconds)
