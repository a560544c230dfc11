"""Imports point one way, and heavy libraries load only when they are needed."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

import pytest
from support.helpers import ROOT

LAYERS = [
    "_version",
    "spelling",
    "text",
    "errors",
    "caching",
    "deferral",
    "working_folder",
    "stack_room",
    "atomic_write",
    "module_paths",
    "values",
    "limits",
    "isolation",
    "shapes",
    "operator",
    "registry",
    "graph",
    "supplied",
    "language",
    "solver",
    "plan",
    "description",
    "size_reasons",
    "render",
    "tracing",
    "pretrained",
    "operators",
    "repairs",
    "supplying",
    "api",
    "torch",
    "standalone",
    "docs",
    "gallery",
    "editor",
    "lsp",
    "notebook",
    "testing",
    "__init__",
    "cli",
    "__main__",
    "_old_paths",
]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in sorted((ROOT / "hndl").rglob("*.py"))}

# `plan.profile()` and the like call the layers above, through imports inside the method.
WITH_CONVENIENCE_METHODS = ("hndl.plan.network", "hndl.plan.plan")


def tree_of(module):
    return ast.parse(FILES[module].read_text(encoding="utf-8"))


def imported_by(module):
    """The modules that it imports anywhere: in functions too, and where only a type checker looks."""
    tree = tree_of(module)
    package = module_name(FILES[module].parent)
    found = set()
    for node in tree.body if module in WITH_CONVENIENCE_METHODS else ast.walk(tree):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
            found.update(name if name in FILES else base for name in names)
    return found - {module}


IMPORTS = {module: imported_by(module) for module in FILES}


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


def height(module):
    return LAYERS.index("__init__" if module == "hndl" else module.split(".")[1])


def test_each_layer_imports_only_from_those_before_it():
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if other in FILES and height(other) > height(module)
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())  # its error lists a circle
    assert order.index("hndl.errors") < order.index("hndl.notebook.widgets.browse.widget")


def test_no_sibling_folders_import_each_other_in_a_circle():
    between_folders = {}
    for module, others in IMPORTS.items():
        folder = FILES[module].parent
        for other in (FILES[name].parent for name in others if name in FILES):
            if not folder.is_relative_to(other) and not other.is_relative_to(folder):
                between_folders.setdefault(folder, set()).add(other)
    order = list(graphlib.TopologicalSorter(between_folders).static_order())
    assert order.index(ROOT / "hndl/torch/state") < order.index(ROOT / "hndl/notebook/widgets/explore")


@pytest.mark.parametrize(
    ("package", "strangers"),
    [
        ("hndl.editor", ["IPython", "ipykernel", "comm"]),
        ("hndl.render", ["torch", "hndl.plan", "hndl.solver", "IPython"]),
        ("hndl.solver", ["torch"]),
    ],
)
def test_a_package_does_without(package, strangers):
    imported = {other for module, others in IMPORTS.items() if within(module, package) for other in others}
    assert imported
    assert [other for other in imported if any(within(other, stranger) for stranger in strangers)] == []


SCRIPTS = {
    path: re.findall(r'(?m)(?:^import| from) "([^"]+)";$', path.read_text(encoding="utf-8"))
    for path in (ROOT / "extension/src").rglob("*.ts")
}


def scripts_imported_by(path):
    targets = [(path.parent / name).resolve() for name in SCRIPTS[path] if name.startswith(".")]
    candidates = [file for target in targets for file in (target.with_suffix(".ts"), target / "index.ts")]
    return {file for file in candidates if file in SCRIPTS}


def test_no_scripts_import_each_other_in_a_circle():
    graph = {path: scripts_imported_by(path) for path in SCRIPTS}
    order = [path.name for path in graphlib.TopologicalSorter(graph).static_order()]
    assert order.index("keyboard.ts") < order.index("explorer.ts")


def test_the_viewer_imports_nothing_of_jupyterlab():
    reached = [ROOT / "extension/src/viewer/index.ts"]
    for path in reached:
        reached += scripts_imported_by(path) - set(reached)
    libraries = {name for path in reached for name in SCRIPTS[path] if not name.startswith(".")}
    assert libraries == {"dompurify"}


def test_the_solver_the_builder_and_the_exporter_name_no_operator():
    for module in FILES:
        if not any(within(module, package) for package in ("hndl.solver", "hndl.torch", "hndl.standalone")):
            continue
        if within(module, "hndl.torch.convert"):  # its job is to write calls of operators
            continue
        for node in ast.walk(tree_of(module)):
            if isinstance(node, ast.Compare):
                named = isinstance(node.left, ast.Attribute) and node.left.attr in ("alias", "op", "identity")
                assert not (named and isinstance(node.comparators[0], ast.Constant | ast.Tuple)), (module, node.lineno)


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


def test_no_cached_property_takes_a_lock_that_all_instances_share():
    standard = re.compile(r"functools\.cached_property|from functools import .*cached_property")
    assert [name for name, path in FILES.items() if standard.search(path.read_text("utf-8"))] == ["hndl.caching"]
