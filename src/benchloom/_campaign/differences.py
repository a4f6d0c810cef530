"""The one comparison of settings, for a resume and for the verdicts between two runs."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from benchloom._core.kinds import KINDS


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Each key whose value changed, with both values. One that is absent counts as None."""
    return [(key, before.get(key), after.get(key)) for key in {**before, **after} if before.get(key) != after.get(key)]


def with_defaults(settings: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """A key that stored settings lack came with a later release, so they count as having its default."""
    fields = KINDS[kind].config.model_fields if kind in KINDS else {}
    lacking = {key: field for key, field in fields.items() if key not in settings and not field.is_required()}
    defaults = {key: to_jsonable_python(field.get_default(call_default_factory=True)) for key, field in lacking.items()}
    return {**settings, **defaults}
