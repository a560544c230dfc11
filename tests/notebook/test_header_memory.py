"""What the kernel answers to the memory control in an output's header."""

import gc
import weakref

from hndl.notebook.editor_protocol import answer
from hndl.render import MIME_TYPE


def ask(bundle, **settings):
    request = {"kind": "memory", "batch": 8, "optimizer": "adam", "autocast": None, "device": None, **settings}
    return answer({**request, "network": bundle[MIME_TYPE]["network"]}, {})


def test_a_model_is_estimated_as_it_is_now_and_is_not_kept_alive(notebook):
    [bundle] = notebook.ok("%%hndl model -i B,T,4 --device cpu\nlinear(16); linear(2)").bundles
    plan = notebook.variables["model"].plan
    estimate = ask(bundle)["estimate"]
    assert (estimate["peak"], estimate["sizes"]) == (plan.memory(B=8, T=128).peak, "B=8, T=128")
    notebook.ok("model[0].requires_grad_(False);")
    assert ask(bundle)["estimate"]["gradients"] == 4 * (16 * 2 + 2)

    [unnamed] = notebook.ok("%%hndl -i B,5\nlinear(3)").bundles
    notebook.ok("del model")
    gc.collect()
    assert "Run the cell again" in ask(bundle)["problem"]
    assert ask(unnamed, optimizer=None)["estimate"]["peak"] == 4 * (5 * 3 + 3 + 8 * 5 + 8 * 3)


def test_a_shown_module_and_its_errors(notebook):
    notebook.ok("from torch import nn; net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6))")
    [bundle] = notebook.ok("%hndl show net -i B,4").bundles
    assert ask(bundle, device="cuda")["estimate"]["device"] == "cuda"
    assert "batch normalization cannot train on one example" in ask(bundle, batch=1)["problem"]
    module = weakref.ref(notebook.variables.pop("net"))
    gc.collect()
    assert module() is None
