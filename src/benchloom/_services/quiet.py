"""The settings that keep Ray and Prefect from calling out. Both read them when they are imported."""

import os
import site
from pathlib import Path

from benchloom._core.user_home import USER_HOME
from benchloom._services.daemon import START_SECONDS
from benchloom._services.ports import LOOPBACK

QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Else `uv run` builds a new environment for the workers, and they hang.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # A head can post a report even with statistics off.
}

# Ray gives each of its parts 30 or 60 s to start, which a busy machine overruns.
PATIENCE = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": str(START_SECONDS),
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(START_SECONDS),
    "RAY_agent_register_timeout_ms": str(START_SECONDS * 1000),
    "RAY_gcs_server_port_wait_time_s": str(START_SECONDS),
    "RAY_worker_register_timeout_seconds": str(START_SECONDS),
}
# Ray's parts wake many times a second by default, and each time they hold up a trial that uses every core.
_RESTFUL = {
    "RAY_core_worker_internal_heartbeat_ms": "5000",
    "RAY_debug_dump_period_milliseconds": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "5000",
    "RAY_DASHBOARD_AGGREGATOR_AGENT_CHECK_MAIN_THREAD_LIVENESS_INTERVAL_SECONDS": "5",
    "RAY_DASHBOARD_AGGREGATOR_AGENT_PUBLISHER_MAX_BUFFER_SEND_INTERVAL_SECONDS": "2",
    "METRICS_RECORD_INTERVAL_S": "600",
    "REPORTER_UPDATE_INTERVAL_MS": "10000",
    "SCAN_EVENT_DIR_INTERVAL_SECONDS": "10",
}


def loopback_settings() -> dict[str, str]:
    """The variables of every process that runs or calls an embedded service."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    no_proxy = ",".join(dict.fromkeys(filter(None, [*exempt.split(","), LOOPBACK])))  # No proxy may see the token.
    return {**QUIET, "no_proxy": no_proxy, "NO_PROXY": no_proxy}


def ray_client_settings(token: str) -> dict[str, str]:
    return {
        **loopback_settings(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds Ray to loopback on Linux too.
    }


def ray_daemon_settings(token: str, scratch: Path) -> dict[str, str]:
    """The variables of a process that starts Ray.

    A head asks the cloud metadata addresses who its provider is unless `~/ray_bootstrap_config.yaml` exists. There is
    no other switch, so the daemons get a home that has this file, and each trial takes the user's home back.
    """
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **ray_client_settings(token),
        **PATIENCE,
        **{name: os.environ.get(name, value) for name, value in _RESTFUL.items()},
        "HOME": str(scratch),
        USER_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(scratch),
        "RAY_num_workers_soft_limit": "2",  # By default, Ray ends its idle workers while a run holds the node.
        "RAY_worker_niceness": "0",  # By default a trial would give way to every other process on the machine.
    }
