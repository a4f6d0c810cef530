"""The rules that keep `_analysis` checkable."""

import ast
from graphlib import TopologicalSorter

from commands import ROOT

SOURCE = ROOT / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_text())
    for path in (SOURCE / "benchloom/_analysis").rglob("*.py")
}
UNTYPED = {"SimpleNamespace", "fetchall", "fetchone", "fetchmany", "fetchdf", "fetchnumpy"}


def imports(tree):
    """Also those inside a function, or behind TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))


def test_no_module_imports_itself_through_others():
    graph = {name: MODULES.keys() & set(imports(tree)) for name, tree in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) > 30  # It raises on a circle, and names it.


def test_every_row_is_read_with_a_type():
    names = (
        (module, getattr(node, "attr", None) or getattr(node, "id", None))
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
    )
    assert [each for each in names if each[1] in UNTYPED] == []
