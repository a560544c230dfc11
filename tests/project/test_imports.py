"""Imports point one way, and heavy libraries load only when they are needed."""

import ast
import importlib.util
import subprocess
import sys

import pytest
from support.helpers import ROOT

LAYERS = [
    "_version",
    "spelling",
    "text",
    "errors",
    "deferral",
    "atomic_write",
    "values",
    "limits",
    "isolation",
    "shapes",
    "operator",
    "registry",
    "graph",
    "language",
    "solver",
    "plan",
    "description",
    "tracing",
    "pretrained",
    "operators",
    "repairs",
    "api",
    "torch",
    "standalone",
    "render",
    "docs",
    "gallery",
    "editor",
    "notebook",
    "testing",
    "__init__",
    "cli",
    "__main__",
    "_old_paths",
]
FILES = sorted((ROOT / "hndl").rglob("*.py"))


def imports(tree):
    """Import statements anywhere, functions included, except those that only a type checker sees."""
    if isinstance(tree, ast.Import | ast.ImportFrom):
        yield tree
    elif not (isinstance(tree, ast.If) and "TYPE_CHECKING" in ast.unparse(tree.test)):
        for child in ast.iter_child_nodes(tree):
            yield from imports(child)


def test_each_layer_imports_only_from_those_before_it():
    upward = []
    for path in FILES:
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in imports(ast.parse(path.read_text(encoding="utf-8"))):
            base = ""
            if isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])) + "."
            for name in (f"{base}{alias.name}".split(".") for alias in node.names):
                layer = name[1] if name[1:] and name[1] in LAYERS else "__init__"
                if name[0] == "hndl" and LAYERS.index(layer) > LAYERS.index(parts[1]):
                    upward.append(f"{'/'.join(parts)} imports {'.'.join(name)}")
    assert upward == []


def test_the_solver_and_the_builder_name_no_operator():
    folders = (ROOT / "hndl/solver", ROOT / "hndl/torch")
    for path in (path for path in FILES if any(map(path.is_relative_to, folders)) and path.stem != "preprocessing"):
        comparisons = [
            node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, ast.Compare)
        ]
        for node in comparisons:
            named = isinstance(node.left, ast.Attribute) and node.left.attr in ("alias", "op", "identity")
            assert not (named and isinstance(node.comparators[0], ast.Constant | ast.Tuple)), (path, node.lineno)


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("import hndl", "torch IPython transformers timm"),
        (
            "import IPython; IPython.InteractiveShell.instance().run_line_magic('load_ext', 'hndl')",
            "torch transformers timm",
        ),
        (
            "import hndl; hndl.analyze('rleu()', ('B', 4)); hndl.torch.network('relu()', ('B', 4))",
            "IPython transformers timm",
        ),
    ],
)
def test_what_is_not_loaded(script, absent):
    check = f"; import sys; print([name for name in {absent.split()} if name in sys.modules])"
    done = subprocess.run([sys.executable, "-c", script + check], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
