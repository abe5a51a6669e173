import ast
from pathlib import Path

import flowgraph

SOURCE = Path(flowgraph.__file__).parent
LAYERS = [
    ["ir"],
    ["ops"],
    ["control"],
    ["builder", "viz"],
    ["passes"],
    ["compiler"],
    ["exec"],
    ["autodiff", "formats"],
    ["backend", "capi", "programs"],
    ["standalone"],
    ["cli"],
]
# Each is imported inside the one function that needs it.
UPWARDS = {
    ("builder/__init__.py", "autodiff"),
    ("ir/graph.py", "viz"),
    ("ir/op.py", "ops"),
    ("ir/syntax.py", "builder"),
    ("ir/syntax.py", "programs"),
    ("ops/families/checkpoints.py", "formats"),
    ("ir/trace.py", "viz"),
    ("ops/families/features.py", "formats"),
    ("ops/registry.py", "formats"),
}
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
                top, package, *_ = [*filter(None, parts), None]
                if top == "flowgraph" and package in LEVELS:
                    yield package


def test_imports_point_one_way():
    upwards = []
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            upwards += [
                (path.relative_to(SOURCE).as_posix(), each)
                for each in imported_packages(path)
                if each != own and LEVELS[each] >= LEVELS[own]
            ]
    assert set(upwards) == UPWARDS


def test_no_two_classes_have_one_name():
    homes = {}
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes.setdefault(node.name.lstrip("_"), []).append(str(path.relative_to(SOURCE)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
