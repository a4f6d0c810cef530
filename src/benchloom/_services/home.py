"""Benchloom's private folder: the token, the locks, and the history of a served Prefect."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from benchloom._core.errors import InputError
from benchloom._core.paths import local_path


def home() -> Path:
    folder = local_path(os.environ.get("BENCHLOOM_HOME") or "~/.benchloom", "BENCHLOOM_HOME")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def token_file() -> Path:
    return home() / "token"


def token() -> str:
    """The secret of both services, made on first use."""
    path = token_file()
    if not path.exists():
        # A link appears whole and never replaces, so two first runs agree on one token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.link(draft.name, path)
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path}: other users can reach this token. Delete the file, and a new one is made.")
    if not (secret := path.read_text().strip()):
        raise InputError(f"{path}: the token is empty. Delete the file, and a new one is made.")
    return secret
