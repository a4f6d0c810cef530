"""Keeps the values of environment variables out of a push, since nothing tells a secret under a harmless name.

They are hidden in `env`, in errors and in notes. Other settings and figures' names stay, as comparisons use them.
"""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from benchloom._core.inputs import strings
from benchloom._core.masking import HIDDEN, has_mark
from benchloom._core.secret_shapes import is_distinctive
from benchloom._core.tables import escaped
from benchloom._sharing.parts import Edits, Part
from benchloom._sharing.snapshot import RefusedError, Snapshot
from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS

_SHORTEST = 6  # A shorter value is a setting, such as 4 or false.
_WITH_SETTINGS = ("trials", run_paths.UNFINISHED)
_WITH_ERRORS = {*_WITH_SETTINGS, *(table for table, columns in COLUMNS.items() if "error" in columns)}
_SUMMARIES_WITH_ERRORS = {(run_paths.SUMMARY, "trials"), (run_paths.SUMMARY, "_benchmarks")}


def without_variables(run: Snapshot) -> Edits:
    """The edits that hide the variables in a run's rows."""
    hiding, edits = _Hiding.of(run), Edits()
    for name in run.files[Part.rows]:
        path = run.folder / name
        if path.name == run_paths.PLAN:
            if hiding.given:  # Only a resume reads it, which needs the values.
                edits[name] = None
        elif path.suffix == ".parquet":
            edits |= hiding.in_table(name, path)
        elif not name.endswith((run_paths.CHECKSUMS, run_paths.BASELINE)):
            text = path.read_text("utf-8", errors="surrogateescape")
            if (safe := hiding.in_campaign(path) if path.name == run_paths.CAMPAIGN else hiding.in_text(text)) != text:
                edits[name] = safe.encode(errors="surrogateescape")
    return edits


@dataclass(frozen=True)
class _Hiding:
    given: set[str]  # The values that the campaign gave its trials.
    quoted: re.Pattern[str]  # Those and the inherited ones, as a text may have them.

    @classmethod
    def of(cls, run: Snapshot) -> Self:
        settings, params = [], []
        for path in (run.folder / name for name in run.files[Part.rows]):
            if path.name == run_paths.CAMPAIGN:
                settings.append(_campaign(path))
            elif path.parent.name in _WITH_SETTINGS:
                for row in pq.ParquetFile(path).read(["config", "params"], use_threads=False).to_pylist():
                    settings.append(json.loads(row.get("config") or "{}"))
                    params.append(json.loads(row.get("params") or "{}"))
        in_matrix = set(strings(params))  # They name the cases.
        values = {str(value) for each in settings for variables in _variables_in(each) for value in variables.values()}
        given = {value for value in values - in_matrix if len(value) >= _SHORTEST and not has_mark(value)}
        inherited = {value for value in os.environ.values() if is_distinctive(value) and not value.startswith("/")}
        return cls(given, _pattern(given | (inherited - in_matrix)))

    def in_text(self, text: str) -> str:
        return self.quoted.sub(HIDDEN, text)

    def in_config(self, text: str) -> str:
        return json.dumps(config, ensure_ascii=False) if self._hide(config := json.loads(text)) else text

    def in_campaign(self, path: Path) -> str:
        if not self._hide(campaign := _campaign(path)):
            return path.read_text("utf-8", errors="surrogateescape")
        YAML(pure=True).dump(campaign, text := io.StringIO())
        return text.getvalue()

    def in_table(self, name: str, path: Path) -> Edits:
        if path.parent.name not in _WITH_ERRORS and (path.parent.name, path.stem) not in _SUMMARIES_WITH_ERRORS:
            return {}
        try:
            table = pq.ParquetFile(path).read(use_threads=False)
        except (OSError, pa.ArrowException):  # Only a summary, which readers compute again. The rest has been checked.
            return {name: None}
        safe = _edited(_edited(table, "config", self.in_config), "error", self.in_text)
        if safe is table:
            return {}
        pq.write_table(safe, file := io.BytesIO(), compression="zstd", write_statistics=False)
        return {name: file.getvalue()}

    def _hide(self, settings: object) -> bool:
        """Hide the given values in place, and say whether there were any."""
        found = [(each, name) for each in _variables_in(settings) for name in each if str(each[name]) in self.given]
        for variables, name in found:
            variables[name] = HIDDEN
        return bool(found)


def _variables_in(settings: object) -> Iterator[dict[str, Any]]:
    """Each mapping of variables in a campaign or a step. An `env` elsewhere, as in `args`, is an ordinary setting."""
    if isinstance(settings, dict):
        yield _mapping(settings, "env")
        yield _mapping(_mapping(settings, "runtime_env"), "env_vars")
        for inner in [settings.get("without_gpus"), *_mapping(settings, "steps").values()]:
            yield from _variables_in(inner)


def _mapping(settings: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := settings.get(key), dict) else {}


def _campaign(path: Path) -> Any:
    try:
        return YAML(pure=True).load(path)
    except YAMLError:
        raise RefusedError(f"{path} is damaged. Restore it, or delete it.") from None


def _pattern(values: set[str]) -> re.Pattern[str]:
    """It finds each value as it is, and as Python, JSON or Markdown writes it."""
    forms = {form for value in values for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1])}
    forms |= set(map(escaped, forms))
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")


def _edited(table: pa.Table, column: str, edit: Callable[[str], str]) -> pa.Table:
    texts = table[column].to_pylist() if column in table.column_names else []
    if (safe := [text and edit(text) for text in texts]) == texts:
        return table
    field = table.field(column)
    return table.set_column(table.column_names.index(column), field, pa.array(safe, field.type))
