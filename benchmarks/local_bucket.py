"""A MinIO server on loopback, for the tests and the benchmark of `push` and `pull`."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

BUCKET, KEY, SECRET = "team", "benchloom-key", "s3cr3t/with+signs"


@contextmanager
def local_bucket(folder: Path) -> Iterator[dict[str, str]]:
    """Serve an empty `BUCKET`, and yield the variables with which a client reaches it and asks no other address."""
    (folder / "data" / BUCKET).mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "data"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=env | {"PATH": os.environ["PATH"], "HOME": str(folder)}, stderr=log)
    try:
        while not _is_ready(address):
            if server.poll() is not None:
                raise RuntimeError(f"MinIO did not start: {(folder / 'log').read_text()}")
            time.sleep(0.1)
        yield {
            "AWS_ENDPOINT_URL_S3": f"http://{address}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
    finally:
        server.kill()
        server.wait()


def _is_ready(address: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{address}/minio/health/cluster", trust_env=False).is_success
    return False
