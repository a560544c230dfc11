"""Models built from published checkpoints, beside the same ones from their own libraries."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch

from .measuring import Pair, Result, timed


class Load(NamedTuple):
    """Scripts that each define `make()`, and one that runs the `model` that it returns."""

    name: str
    ours: str
    theirs: str
    run: str


def _ours(call: str, inputs: str) -> str:
    return f"from hndl.torch import network\ndef make(): return network({call!r}, {inputs}, device='cpu')"


LOADS = (
    Load(
        "BERT-base",
        _ours('pretrained("hf://google-bert/bert-base-uncased")', "('B', 128), input_dtype='int64'"),
        "import transformers\n"
        "transformers.logging.set_verbosity_error()\n"
        "transformers.logging.disable_progress_bar()\n"
        "def make(): return transformers.AutoModel.from_pretrained('google-bert/bert-base-uncased')",
        "model(torch.arange(1000, 1128)[None])",
    ),
    Load(
        "ResNet-50",
        _ours('pretrained("hf://timm/resnet50.a1_in1k", output="logits")', "('B', 3, 224, 224)"),
        "import timm\ndef make(): return timm.create_model('hf-hub:timm/resnet50.a1_in1k', pretrained=True).eval()",
        "model(torch.linspace(-1, 1, 224).expand(1, 3, 224, 224))",
    ),
)
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def _first_result(script: str, load: Load) -> str:
    """Mapped weights are read only when they are used, so a load is not over until the first result."""
    return f"import torch\ntorch.set_num_threads(1)\n{script}\nmodel = make()\nwith torch.no_grad(): {load.run}"


def _in_new_process(script: str) -> tuple[float, int]:
    """Its CPU seconds, and the most bytes that it had resident."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-c", script]
    seconds, resident = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-2:]
    return float(seconds), int(resident) * (1 if sys.platform == "darwin" else 1024)


def _cold(load: Load, rounds: int = 11) -> Iterator[Result]:
    scripts = [_first_result(script, load) for script in (load.ours, load.theirs)]
    _, *runs = [[_in_new_process(script) for script in scripts] for _ in range(rounds + 1)]  # the first warms up
    for index, (work, unit) in enumerate([(f"{load.name}, new process", "s"), ("Its peak memory", "B")]):
        costs = [(ours[index], theirs[index]) for ours, theirs in runs]
        ratio = statistics.median(ours / theirs for ours, theirs in costs)
        ours, theirs = map(statistics.median, zip(*costs))
        yield Result(work, "Its library's loader", 1.1, ratio, (ours, theirs), unit)


def makers(load: Load) -> Pair:
    def defined_by(script: str) -> object:
        names: dict[str, object] = {}
        exec(script, names)
        return names["make"]

    return Pair(defined_by(load.ours), defined_by(load.theirs))


def passes(load: Load) -> Pair:
    run = eval(f"lambda model: {load.run}", {"torch": torch})
    ours, theirs = (make() for make in makers(load))
    return Pair(lambda: run(ours), lambda: run(theirs))


def loading(device: torch.device) -> Iterator[Result]:
    for load in LOADS:
        if sys.platform != "win32":  # it keeps no usage for finished subprocesses
            yield from _cold(load)
        yield Result("Building it again", "Its library's loader", 1.1, *timed(makers(load), 15, collect_first=True))
        with torch.no_grad():
            yield Result("A forward pass", "Its library's module", 1.02, *timed(passes(load), 60))
