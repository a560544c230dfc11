"""Look at each thing that HNDL needs or can use."""

from __future__ import annotations

import importlib
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from ..text import listing, shorten
from .installation import install_command, python_command, rebuild_command, unmet_minimum, version_of

EXTENSION = "jupyterlab-hndl"
_WHY_NOT = "if it is still missing, set HNDL_EXTENSION=require and repeat that, to see why"


class Component(NamedTuple):
    name: str
    ok: bool
    detail: str
    remedy: str = ""
    required: bool = False

    @property
    def state(self) -> str:
        if self.ok:
            return "ok"
        return "BROKEN" if self.required else "missing"

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}" + "".join(f"\n  {line}" for line in self.remedy.splitlines())


def packages(name: str, purpose: str, extra: str, *wanted: str) -> Component:
    versions = {package: version_of(package) for package in wanted}
    absent = [package for package, version in versions.items() if version is None]
    faults = []
    if absent:
        verb = "is" if len(absent) == 1 else "are"
        faults.append(f"{listing(absent)} {verb} not installed")
    for package, version in versions.items():
        if version and (minimum := unmet_minimum(package, version)):
            faults.append(f"{package} {version} is older than {minimum}")
    if faults:
        return Component(name, False, f"{'; '.join(faults)}, so {purpose}", install_command(extra), required=not extra)
    return Component(name, True, ", ".join(f"{package} {v}" for package, v in versions.items()), required=not extra)


def pytorch() -> Component:
    found = packages("PyTorch", "nothing can be resolved or built", "", "torch", "numpy", "safetensors")
    if not found.ok:
        return found
    try:
        torch = importlib.import_module("torch")
        devices = ["cpu", *(f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(torch.cuda.device_count()))]
        if torch.backends.mps.is_available():
            devices.append("mps")
    except Exception as error:
        remedy = python_command("-m", "pip", "install", "--force-reinstall", "torch")
        return found._replace(ok=False, detail=f"torch does not load ({shorten(repr(error), 200)})", remedy=remedy)
    return found._replace(detail=f"{found.detail}; runs on {listing(devices)}")


def graphviz() -> Component:
    try:
        importlib.import_module("graphviz")
        importlib.import_module("hndl.render.graphviz_runner").lay_out("digraph { a -> b }")
    except Exception:
        return Component("Diagrams", False, "Graphviz cannot lay out a graph", install_command(), required=True)
    ways = []
    if program := shutil.which("dot"):
        ways.append(f"dot ({program})")
    if version := version_of("pygraphviz"):
        ways.append(f"pygraphviz {version}")
    return Component("Diagrams", True, f"laid out by {listing(ways, 'or')}", required=True)


def jupyterlab() -> Component:
    return packages("JupyterLab", "hndl lab cannot start", "lab", "jupyterlab", "ipykernel")


def widgets() -> Component:
    return packages("Widgets", "the pickers and controls do not show", "lab", "ipywidgets", "anywidget")


def extension() -> Component:
    name = "Extension"
    loss = "the editor has no live shapes, and outputs are plain HTML"
    if not version_of("jupyterlab"):
        return Component(name, False, "it needs JupyterLab", install_command("lab"))
    paths = importlib.import_module("jupyter_core.paths")
    manifests = (Path(folder, EXTENSION, "package.json") for folder in paths.jupyter_path("labextensions"))
    if (manifest := next(filter(Path.is_file, manifests), None)) is None:
        rebuild = rebuild_command()
        first = "" if shutil.which("npm") else "install Node.js 20 or later, which compiles it, and then run\n"
        return Component(name, False, f"{EXTENSION} is not installed, so {loss}", f"{first}{rebuild}\n{_WHY_NOT}")
    if _is_disabled(paths.jupyter_config_path()):
        enable = python_command("-m", "jupyterlab.labextensions", "enable", EXTENSION)
        return Component(name, False, f"{EXTENSION} is disabled, so {loss}", enable)
    return Component(name, True, f"{EXTENSION} in {manifest.parent.parent}")


def _is_disabled(folders: list[str]) -> bool:
    """The first folder that has a say decides, as in JupyterLab."""
    for folder in folders:
        try:
            disabled = json.loads(Path(folder, "labconfig", "page_config.json").read_bytes())["disabledExtensions"]
            if EXTENSION in disabled:
                return isinstance(disabled, list) or bool(disabled[EXTENSION])
        except (OSError, ValueError, LookupError, TypeError):
            continue
    return False


def kernel() -> Component:
    """A kernel that was registered from another environment is the usual cause of "No module named hndl"."""
    if not (version_of("jupyter-client") and version_of("ipykernel")):
        return Component("Kernel", False, "ipykernel is not installed, so notebooks cannot run", install_command("lab"))
    register = python_command("-m", "ipykernel", "install", "--user", "--name", "hndl")
    try:
        specs = importlib.import_module("jupyter_client.kernelspec").KernelSpecManager().get_all_specs()
    except Exception as error:
        return Component("Kernel", False, f"Jupyter cannot list its kernels ({shorten(repr(error), 200)})", register)
    programs = {name: (entry["spec"].get("argv") or [""])[0] for name, entry in specs.items()}
    # Jupyter runs a bare "python" with its own interpreter. Links are not followed, as a venv's Python is one.
    bare = ("python", "python3", f"python3.{sys.version_info.minor}")
    folder = Path(sys.executable).parent  # on Windows, paths compare without case
    if own := sorted(name for name, path in programs.items() if path in bare or Path(path).parent == folder):
        others = "" if "python3" in own else f"; choose it, since python3 runs {programs.get('python3', 'nothing')}"
        return Component("Kernel", True, f"{listing(own, 'or')} runs this Python{others}")
    detail = f"no kernel runs this Python (python3 runs {programs.get('python3', 'nothing')}), so it may not find hndl"
    return Component("Kernel", False, detail, register)


def checkpoints() -> Component:
    wanted = ("transformers", "timm", "huggingface-hub")
    return packages("Checkpoints", "some checkpoints cannot be read", "pretrained", *wanted)


def figures() -> Component:
    return packages("Figures", "hndl export pdf and png cannot run", "figures", "typst")


def onnx() -> Component:
    return packages("ONNX", "hndl export onnx cannot run", "onnx", "onnx", "onnxscript", "onnxruntime")
