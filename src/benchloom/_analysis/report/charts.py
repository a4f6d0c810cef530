"""What the page's script draws, and how that and plotly.js get into one file."""

import base64
import gzip
import hashlib
import json
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, Literal

from benchloom._analysis.report.axes import with_units

COLOURS = 10  # As many as page.css has, and so the most groups in one chart.


@dataclass(frozen=True)
class Chart:
    """Shows one of its views at a time. A view has a `name`, a `note`, and what `kind` in charts.js draws."""

    kind: Literal["iterations", "serving", "frontier", "bandwidth", "heat", "history"]
    title: str
    views: list[dict[str, Any]]

    @property
    def packed(self) -> str:
        return _packed(json.dumps(list(map(with_units, self.views)), separators=(",", ":"), allow_nan=False))


@cache
def library() -> tuple[str, str]:
    """plotly.js, packed to 40% of its size, and the hash by which the page lets it run."""
    script = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return _packed(script), script_hash(script)


def script_hash(script: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _packed(text: str) -> str:
    """Base64 has no character that could end the element that holds it."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
