"""Writes the campaign that runs a project's suites."""

import io
import os
import re
from collections import Counter
from pathlib import Path

from ruamel.yaml import YAML

from benchloom._formats.suites import CAMPAIGN
from benchloom._formats.suites.finding import Suite

_ABOUT = """\
# Each benchmark of a suite is a series of its step. To run only some, give the step a `select`:
# for asv a regular expression, as with --bench, and for pytest an expression, as with -k.
"""


def campaign_text(suites: list[Suite], folder: Path) -> str:
    """The campaign for a file in `folder`, from which its paths start."""
    steps = {
        name: {"kind": suite.kind, "suite": os.path.relpath(suite.path.resolve(), folder.resolve())}
        for name, suite in zip(_step_names(suites), suites, strict=True)
    }
    YAML().dump({"name": CAMPAIGN, "steps": steps}, text := io.StringIO())
    return _ABOUT + text.getvalue()


def _step_names(suites: list[Suite]) -> list[str]:
    """A step is named for its kind, as imported results are. Several of one kind also get their paths."""
    of_kind, names = Counter(suite.kind for suite in suites), []
    for number, suite in enumerate(suites, 1):
        words = re.findall(r"[A-Za-z0-9_]+", str(suite.path).removesuffix(".py")) if of_kind[suite.kind] > 1 else []
        name = "-".join([suite.kind, *words])
        names.append(f"{name}-{number}" if name in names else name)
    return names
