"""What a run was started from: all that a resume must find unchanged."""

import json
import threading
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from benchloom._campaign.fingerprint import without_secrets
from benchloom._campaign.placement import Node
from benchloom._campaign.secrets import masked_pairs
from benchloom._core.errors import InputError
from benchloom._core.masking import masked
from benchloom._store.files import write_text
from benchloom._store.run_paths import PLAN

_saving = threading.Lock()


@dataclass(frozen=True)
class Order:
    """The campaign and options of a run, as the user gave them."""

    campaign: str
    settings: list[str]
    folder: str  # Where relative paths start.
    ray: str | None
    revisions: list[str] = field(default_factory=list)  # Those that it compares, the baseline first.
    margin: float | None = None
    strict: bool = False
    is_probe: bool = False  # One of a bisection's many runs, which get no report.

    def without_secrets(self) -> Self:
        return replace(self, settings=masked_pairs(self.settings), ray=masked(self.ray))


@dataclass(frozen=True)
class Origin:
    order: Order
    fingerprint: dict[str, Any]
    nodes: list[Node]
    versions: dict[str, str]  # Of packages on the nodes, and of what came from the hub.

    def save(self, run: Path) -> None:
        nodes = [replace(node, info={key: node.info[key] for key in ("cpu", "accelerators")}) for node in self.nodes]
        stored = replace(self, order=self.order.without_secrets(), nodes=nodes)
        with _saving:
            write_text(run / PLAN, json.dumps(asdict(replace(stored, versions=self.versions.copy()))))

    @classmethod
    def load(cls, run: Path) -> Self:
        try:
            stored = json.loads((run / PLAN).read_text("utf-8"))
            # Earlier releases stored secrets.
            stored["fingerprint"] = without_secrets(stored["fingerprint"])
            stored["versions"] = {_masked_subject(subject): version for subject, version in stored["versions"].items()}
            return cls(**stored | {"order": Order(**stored["order"]), "nodes": [Node(**n) for n in stored["nodes"]]})
        except FileNotFoundError:
            raise InputError(
                f"Run {run.name} has no {PLAN}, so it cannot be resumed: it was imported, was a single trial, was "
                "pushed without --env, or is from an earlier Benchloom. Start a new run."
            ) from None
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{run / PLAN} is damaged: {error}. Start a new run.") from None


def _masked_subject(subject: str) -> str:
    """A package's version is kept under a JSON list of the settings that decide it."""
    return json.dumps(masked(json.loads(subject)), sort_keys=True) if subject.startswith("[") else subject
