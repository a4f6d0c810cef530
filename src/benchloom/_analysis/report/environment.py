"""The hardware and software that a run had."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Cell, Link, Paragraph, Section
from benchloom._analysis.sorting import grouped
from benchloom._analysis.words import some
from benchloom._core.tables import Table
from benchloom._core.units import counted
from benchloom._store.typed import JsonObject, fetch, fetch_map

_Owners = dict[str, dict[str, list[str]]]  # By fact and value, the nodes or steps that have it.

_MOST_VALUES = 6
_FACTS = {
    "Processor": ("cpu", "model"),
    "Usable threads": ("cpu", "usable_threads"),
    "CPU governor": ("cpu", "governor"),
    "GPU driver": ("accelerators", "driver"),
    "Machine": ("system", "product"),
    "Operating system": ("system", "os"),
    "Kernel": ("system", "kernel"),
    "Python": ("python",),
}
# A step's `runtime_env` can give its trials other packages than their node has.
_VERSIONS = """
    with used as (select distinct step, versions from trials where json_type(versions) = 'OBJECT')
    select key as name, value ->> '$' as version, list(distinct step order by step) as steps
    from used, json_each(versions) where version is not null group by name, version order by name, version
"""


class _Version(NamedTuple):
    name: str
    version: str
    steps: list[str]


def environment(connection: DuckDBPyConnection, campaign_link: str | None) -> list[Block]:
    nodes = fetch_map(connection, str, JsonObject, "select node, info from nodes order by node")
    facts: _Owners = defaultdict(lambda: defaultdict(list))
    packages: _Owners = defaultdict(lambda: defaultdict(list))
    for node, info in nodes.items():
        for name, value in _facts(info):
            facts[name][value].append(node)
        for name, value in ((_at(info, "packages") or {}) | (_at(info, "libraries") or {})).items():
            if value:
                packages[name][value].append(node)
    for versions in grouped(fetch(connection, _Version, _VERSIONS), lambda each: each.name):
        if {each.version for each in versions} != packages[versions[0].name].keys():
            packages[versions[0].name] = {each.version: [f"step {step}" for step in each.steps] for each in versions}
    blocks: list[Block] = []
    if nodes:
        links = [Link("Every setting is in campaign.yaml.", campaign_link)] if campaign_link else []
        blocks.append(Paragraph(f"The run had {counted(len(nodes), 'node')}: {some(nodes, 8)}.", "aside", links=links))
    listings = {"Hardware and system": facts, "Packages": packages}
    return [*blocks, *(Section(title, [_table(owners)]) for title, owners in listings.items() if owners)]


def _table(facts: _Owners) -> Table:
    """Each fact's values, the commonest first. Where there are several, each says who has it."""
    rows: list[tuple[str, str | Cell]] = []
    for name, values in facts.items():
        for value, owners in sorted(values.items(), key=lambda item: -len(item[1]))[:_MOST_VALUES]:
            rows.append((name, Cell(str(value), note=some(owners, 3) if len(values) > 1 else "")))
        if len(values) > _MOST_VALUES:
            rows.append((name, f"and {counted(len(values) - _MOST_VALUES, 'other value')}"))
    return Table(["", ""], rows)


def _facts(info: Any) -> Iterator[tuple[str, str]]:
    if gpus := Counter(gpu.get("name", "unknown") for gpu in _at(info, "accelerators", "gpus") or []):
        yield "GPUs", ", ".join(f"{count} x {name}" for name, count in gpus.items())
    for name, path in _FACTS.items():
        if (value := _at(info, *path)) is not None:
            yield name, str(value)
    if isinstance(memory := _at(info, "memory_bytes"), int):
        yield "Memory", f"{memory / 2**30:,.0f} GiB"


def _at(info: Any, *path: str) -> Any:
    for key in path:
        info = info.get(key) if isinstance(info, dict) else None
    return info
