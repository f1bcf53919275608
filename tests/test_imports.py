"""Imports point down the table in docs/architecture.md, never up and never in a circle."""

import ast
import graphlib
import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (REPOSITORY / "stylegan").rglob("*.py")
    if path.parent.name != "stylegan" or not path.name.startswith("__")
}


def imported_by(node):
    """Also inside functions, but not for type checkers alone."""
    if isinstance(node, ast.ImportFrom):
        yield from (name if (name := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


IMPORTS = {name: FILES.keys() & set(imported_by(ast.parse(path.read_bytes()))) for name, path in FILES.items()}
EDGES = [(importer, imported) for importer, modules in IMPORTS.items() for imported in modules]


def part_of(module):
    return module.split(".")[1]


def test_imports_point_down_the_table_of_the_manual():
    page = (REPOSITORY / "docs" / "architecture.md").read_text(encoding="utf-8")
    order = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", page, re.MULTILINE)
    assert sorted(order) == sorted({part_of(module) for module in FILES})
    assert [(a, b) for a, b in EDGES if order.index(part_of(a)) > order.index(part_of(b))] == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_the_modules_of_the_checkpoint_package_are_its_own():
    assert [(a, b) for a, b in EDGES if b.startswith("stylegan.checkpoint.") and part_of(a) != "checkpoint"] == []


def test_only_the_parallel_package_knows_pmap_and_hosts():
    knowing = [name for name, path in FILES.items() if re.search(rb"jax\.(pmap|distributed)", path.read_bytes())]
    assert {part_of(name) for name in knowing} == {"parallel"}
