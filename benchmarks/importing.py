"""Trace and convert the networks of `zoo.py`, and count how many keep nothing in PyTorch. Nothing is downloaded.

    python -m benchmarks.importing                  # all 140
    python -m benchmarks.importing timm             # one library's
    python -m benchmarks.importing resnet18 bert    # some
    python -m benchmarks.importing --sources FOLDER # also write each config there

Beside the conversion's own checks, each model is compared with its module here, on a new batch of another size.
"""

from __future__ import annotations

import argparse
import collections
import re
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from hndl import HNDLError
from hndl.torch import Conversion, from_module, trace
from hndl.torch.example_inputs import read_inputs
from hndl.tracing.tensors import all_tensors

from .zoo import LIBRARIES, Specimen

FEWEST_WHOLE = {"torchvision": 17, "timm": 70, "transformers": 0}
"""How many of each library's networks must convert with nothing kept."""
TOLERANCE = 1e-3
"""The largest difference that counts as the same result, as a share of the largest value."""


class Outcome(NamedTuple):
    traces: bool
    conversion: Conversion | None
    reasons: frozenset[str]
    """Why parts are kept, or why the whole is refused."""
    agrees: bool = True


def attempt(specimen: Specimen) -> Outcome:
    module, inputs, keywords = specimen
    traces = trace(module, *inputs, **keywords).output_shape is not None
    try:
        conversion = from_module(module, *inputs, **keywords)
    except HNDLError as error:
        return Outcome(traces, None, frozenset([error.message]))
    reasons = frozenset(map(_without_its_place, conversion.reasons.values()))
    return Outcome(traces, conversion, reasons, agrees(specimen, conversion))


def _without_its_place(reason: str) -> str:
    return re.sub(r"^its \S+|^it\b| \(\S+, line \d+\)$", "", reason).strip()


def agrees(specimen: Specimen, conversion: Conversion) -> bool:
    """Whether both give the same results in eval mode, on one example that the conversion has not seen."""
    module, inputs, keywords = specimen
    examples = read_inputs(module, inputs, keywords)
    args, kwargs = examples.make({**examples.sizes, "B": 1}, torch.device("cpu"))
    tensors = list(all_tensors((args, kwargs)))
    for tensor in tensors:
        tensor.normal_() if tensor.is_floating_point() else tensor.random_(2, 100)
    with torch.no_grad():
        expected = list(all_tensors(module.eval()(*args, **kwargs)))
        found = list(all_tensors(conversion.model.eval()(*tensors)))
    return len(found) == len(expected) and all(
        ours.shape == theirs.shape and (ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max()
        for ours, theirs in zip(found, expected)
    )


def _verdict(outcome: Outcome) -> str:
    if outcome.conversion is None:
        return "refused"
    lines = len(outcome.conversion.source.splitlines())
    return f"{lines} lines, {len(outcome.conversion.kept)} kept" if outcome.agrees else "DIFFERS"


def sweep(library: str, names: Sequence[str], sources: Path | None) -> bool:
    every_name, make = LIBRARIES[library]
    counts: collections.Counter[str] = collections.Counter()
    reasons: collections.Counter[str] = collections.Counter()
    for name in names:
        torch.manual_seed(0)
        specimen = make(name)
        start = time.process_time()
        outcome = attempt(specimen)
        seconds = time.process_time() - start
        verdict = _verdict(outcome) + ("" if outcome.traces else ", DOES NOT TRACE")
        print(f"{name:32}{seconds:6.1f} s  {verdict:22}{'; '.join(sorted(outcome.reasons))}", flush=True)
        counts["trace"] += outcome.traces
        counts["convert"] += outcome.conversion is not None
        counts["keep nothing"] += not outcome.reasons
        counts["differ"] += not outcome.agrees
        reasons.update(outcome.reasons)
        if sources and outcome.conversion:
            (sources / f"{library}-{name}.hndl").write_text(outcome.conversion.source)

    print(f"\nOf {len(names)} from {library}, {', '.join(f'{number} {what}' for what, number in counts.items())}.")
    for reason, number in reasons.most_common(8):
        print(f"{number:4}  {reason}")
    print()
    has_enough = counts["keep nothing"] >= FEWEST_WHOLE[library] or len(names) < len(every_name)
    return has_enough and counts["trace"] == len(names) and not counts["differ"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a library or a network")
    parser.add_argument("--sources", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    known = {*LIBRARIES, *(name for names, _ in LIBRARIES.values() for name in names)}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"zoo.py has nothing called {unknown[0]}")
    warnings.simplefilter("ignore")  # those of the libraries' constructors would fall between the rows

    passed = True
    for library, (names, _) in LIBRARIES.items():
        is_whole = not options.names or library in options.names
        if chosen := [name for name in names if is_whole or name in options.names]:
            passed &= sweep(library, chosen, options.sources)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
