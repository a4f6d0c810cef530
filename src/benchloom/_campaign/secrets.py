"""A campaign's secrets: the key `secrets`, and those that stand in its matrix or its options."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from benchloom._campaign.parsing import parse_yaml
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import KeyPath, Source
from benchloom._core.errors import InputError
from benchloom._core.masking import HIDDEN, has_mark, masked, numbered, remember_names, remember_values

Params = dict[str, Any]


def with_secrets(campaign: Campaign, source: Source) -> Campaign:
    """Check that each variable in `secrets` is set, and add the campaign's own to its `env`."""
    lists: dict[KeyPath, list[str]] = {("secrets",): campaign.secrets}
    lists |= {("steps", name, "secrets"): entry.secrets for name, entry in campaign.steps.items()}
    for key, names in lists.items():
        for name in (name for name in names if not os.environ.get(name)):
            raise source.error(key, f"the variable {name} is not set. Export it where you run Benchloom.")
        remember_names(names)
        remember_values(values_of(names).values())
    return campaign.model_copy(update={"env": campaign.env | values_of(campaign.secrets)})


def values_of(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names}


def masking_axes(cases: Sequence[Params]) -> Callable[[Params], Params]:
    """A function that masks the params of these cases, so that no label and no case id is made from a secret.

    Values of an axis that differ only in a secret are numbered in their order, and so stay separate cases.
    """
    shown: dict[tuple[str, str], Any] = {}
    alike: dict[tuple[str, str], int] = defaultdict(int)
    for axis, value in (each for params in cases for each in params.items()):
        if (key := (axis, _text(value))) not in shown:
            plain = masked({axis: value})[axis]
            alike[axis, _text(plain)] += 1
            shown[key] = numbered(plain, number) if (number := alike[axis, _text(plain)]) > 1 else plain
    return lambda params: {axis: shown.get((axis, _text(value)), value) for axis, value in params.items()}


def masked_pairs(texts: Iterable[str]) -> list[str]:
    """Mask the values of `--set` or `--tag`."""
    return [f"{key}={_masked_yaml(key, text)}" for key, _, text in (each.partition("=") for each in texts)]


def with_secrets_again(stored: Sequence[str], given: Sequence[str]) -> list[str]:
    """A resume's `--set`: the run's own, with the secrets that it did not store, and then the new ones."""
    renewed, settings = {text.partition("=")[0] for text in given}, []
    for text in stored:
        key = text.partition("=")[0]
        *parents, name = key.split(".")
        if not has_mark(text):
            settings.append(text)
        elif key not in renewed and parents[-1:] in (["env"], ["env_vars"]) and name in os.environ:
            settings.append(f"{key}={os.environ[name]}")
        elif key not in renewed:
            raise InputError(f"The run's --set {key} had a secret, which is not stored. Give that --set again.")
    return [*settings, *given]


def without_secret_variables(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Masked settings without the secrets in `env`, so that a run which lacked a token can be resumed with one."""
    return {**settings, "env": {name: value for name, value in settings.get("env", {}).items() if value != HIDDEN}}


def _masked_yaml(key: str, text: str) -> str:
    if text.lstrip().startswith(("[", "{")):
        with suppress(InputError):  # Then it is a text that only starts like a list.
            value = parse_yaml(text)
            return text if (safe := masked({key: value})[key]) == value else json.dumps(safe, default=str)
    return masked({key: text})[key]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
