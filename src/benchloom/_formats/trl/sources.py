"""Finds a measured case's model and data again, and proves that they are what the run read."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from benchloom._campaign.inputs import Inputs, hub_inputs
from benchloom._core.data_source import Hub
from benchloom._core.errors import InputError
from benchloom._core.references import referenced_step
from benchloom._formats.trl.cases import Measured
from benchloom._formats.trl.keys import IN_CONFIG, IN_DATA
from benchloom._store.run_paths import output_folder
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.worker.hub import fetch

_OF_THE_CLUSTER = ("nodes", "gpus", "ranks", "env", "runtime_env")


class Tokenizing(NamedTuple):
    """How the data's text became tokens."""

    tokenizer: str
    commit: str | None  # If it is on the hub.
    chat_template: str | None
    is_known: bool = True  # A packed folder does not say.


def restored(run: Path, case: Measured, cases: list[Measured]) -> tuple[Train, Tokenizing]:
    """The case's config, with the batch size that it found, and with a folder in place of a pack step."""
    settings = {key: case.config[key] for key in (*IN_DATA, *IN_CONFIG) if key in case.config.keys() - _OF_THE_CLUSTER}
    if settings["batch_size"] == "auto":
        settings["batch_size"] = case.details["batch_size"]
    if pack := _pack_step(case, cases):
        settings["data"] = str(output_folder(run, pack.step, pack.case_id).absolute())
    config = _checked(settings | {"threads": os.cpu_count()})  # They tokenize.
    _check_unchanged(config, case)
    source = pack or case
    key = "tokenizer" if source.config.get("tokenizer") else "model"
    name, template = source.config[key], source.config.get("chat_template")
    return config, Tokenizing(name, commit_of(source, key), template, bool(pack) or config.raw)


def commit_of(case: Measured, key: str) -> str | None:
    """The commit at which the run read a model or tokenizer from the hub, if it stored one."""
    return None if Path(case.config[key]).is_absolute() else case.inputs.get(key)


def _pack_step(case: Measured, cases: list[Measured]) -> Measured | None:
    """The case whose packs this one trained on. Its axes are among this one's, as STEP.AXIS."""
    if not (step := referenced_step(case.config["data"])):
        return None
    for pack in (each for each in cases if each.step == step and each.kind == "pack"):
        if all(case.axes.get(f"{step}.{axis}") == value for axis, value in pack.axes.items()):
            return pack
    raise InputError(f"data: TRL needs to know the tokenizer, and only a pack step stores it. {step} is none.")


def _checked(settings: dict[str, Any]) -> Train:
    try:
        return Train(**settings)
    except ValidationError as error:
        fault = error.errors()[0]
        key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        cause = message.partition(". Give ")[0]
        raise InputError(f"The export needs the run's files where they were. {key and f'{key}: '}{cause}.") from None


def _check_unchanged(config: Train, case: Measured) -> None:
    digests = Inputs().digests(config)
    digests |= {key: str(fetch(each)) for key, each in hub_inputs(config) if isinstance(each, Hub)}
    for key, digest in digests.items():
        if case.inputs.get(key, digest) != digest:
            raise InputError(changed(key))


def changed(key: str) -> str:
    return (
        f"{key} has changed since the run, so TRL would not train as measured. Restore it, or run the campaign again."
    )
