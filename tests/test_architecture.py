"""Imports point one way, down the table in docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "slstd_agents").rglob("*.py")
}


def imported_by(module):
    """Every module that it names, within functions and for typing too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


IMPORTS = {module: set(imported_by(module)) for module in MODULES}


def test_no_modules_import_in_a_circle():
    order = graphlib.TopologicalSorter({m: found & MODULES.keys() for m, found in IMPORTS.items()})
    assert len(list(order.static_order())) == len(MODULES)


def test_each_folder_imports_only_from_those_below_it():
    table = (ROOT / "docs" / "architecture.md").read_text().split("## ")[1]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("| `")]
    layers = [name for cell in cells for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)]
    folders = {module: module.split(".")[1] for module in MODULES if "." in module}
    assert set(layers) == set(folders.values()) - {"__main__"}
    upward = [
        (module, other)
        for module, folder in folders.items()
        for other in IMPORTS[module] & folders.keys()
        if folder in layers and layers.index(folders[other]) < layers.index(folder)
    ]
    assert upward == []


def test_only_one_folder_touches_numba():
    users = {
        m
        for m, found in IMPORTS.items()
        if {"numba", "llvmlite"} & {n.split(".")[0] for n in found}
    }
    assert {module.split(".")[1] for module in users} == {"compiled"}
