"""Downloads from the hub ahead of the trials, so that no timeout or timed span includes it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from benchloom._core.errors import InputError
from benchloom._core.hub import HubModel, model_files

if TYPE_CHECKING:
    from benchloom._core.data_source import Hub


def fetch(wanted: HubModel | Hub) -> str | None:
    """Return what tells its versions apart: a model's commit, or the digest of a data set's files."""
    if not isinstance(wanted, HubModel):
        from benchloom._core.bundle import digest_of
        from benchloom.tasks.data.reader import Reader

        return digest_of(Reader(wanted).digest())
    from huggingface_hub import constants, model_info, snapshot_download

    if not constants.HF_HUB_OFFLINE:
        names = [file.rfilename for file in model_info(wanted.name, timeout=30).siblings or ()]
        files = model_files(names, weights=wanted.weights, consolidated=wanted.consolidated)
        snapshot_download(wanted.name, allow_patterns=files)
    return _cached_commit(wanted.name)


def check_commits(commits: Mapping[str, str]) -> None:
    """After a trial. Loading a model by name takes whatever has been pushed since it was fetched."""
    for name, commit in commits.items():
        if (loaded := _cached_commit(name)) not in (None, commit):
            raise InputError(moved_on(name, str(loaded), commit))


def moved_on(name: str, version: str, first: str) -> str:
    return f"{name} is now at version {version}, but this run began with {first}. Start a new run."


def _cached_commit(model: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    cached = (try_to_load_from_cache(model, name) for name in ("config.json", "tokenizer_config.json"))
    return next((Path(path).parent.name for path in cached if isinstance(path, str)), None)
