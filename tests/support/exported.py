"""Hold exported source to what the model did. Run as a script, this does so where hndl cannot be imported."""

import copy
import importlib.util
import pickle
import sys
import traceback
from pathlib import Path

import torch
from torch import nn


class Gate(nn.Module):
    """A host's operator with two outputs, which it returns by name and out of order."""

    def __init__(self, label, *, D):
        super().__init__()
        self.label, self.weight = label, nn.Parameter(torch.randn(D))

    def forward(self, x):
        return {"shut": x * len(self.label), "open": x * self.weight}


def small_net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 5, 1))


def halfway(model, x):
    return model[1](model[0](x)).mean((2, 3))


def record(model, batches):
    """All that the two models must agree on: values, gradients, what trains, what is shared and what is in eval."""
    seen = {}
    for mode in ("eval", "train"):
        getattr(model, mode)()
        for number, inputs in enumerate(batches):
            torch.manual_seed(1)
            seen[f"{mode} output {number}"] = result = model(**inputs)
    results = result.values() if isinstance(result, dict) else [result]
    if losses := [(out.float() * torch.randn(out.shape)).sum() for out in results if out.requires_grad]:
        sum(losses).backward()
    seen["gradients"] = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    seen["state after training"] = model.state_dict()
    seen["trains"] = {name: p.requires_grad for name, p in model.named_parameters()}  # a tied one is listed once
    seen["modes"] = {name: m.training for name, m in model.named_modules() if [*m.parameters(), *m.buffers()] and name}
    return seen


def assert_same(mine, theirs):
    torch.testing.assert_close(mine, theirs, rtol=0, atol=0)


def check(path):
    case = torch.load(path.with_suffix(".pt"), weights_only=False)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(sys.modules.setdefault(path.stem, importlib.util.module_from_spec(spec)))
    cls = getattr(sys.modules[path.stem], case["class_name"])
    arguments = {name: globals()[value] for name, value in case["arguments"].items()}
    torch.manual_seed(0)
    model = cls(**arguments)
    assert_same({name: model.state_dict()[name] for name in case["initial"]}, case["initial"])
    if case["pretrained"]:
        model = cls(**arguments, pretrained=False)
    model.load_state_dict(case["state"], strict=True)
    model = pickle.loads(pickle.dumps(model)) if case["pickles"] else copy.deepcopy(model)
    assert_same(record(model, case["batches"]), case["record"])


if __name__ == "__main__":
    sys.modules["hndl"] = None
    torch.set_num_threads(1)
    for file in sorted(Path(sys.argv[1]).glob("*.py")):
        try:
            check(file)
            print("equal", file.stem)
        except Exception:
            print("differs", file.stem, traceback.format_exc(limit=-3))
