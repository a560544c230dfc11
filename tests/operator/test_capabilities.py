"""A user's operator gets what a built-in one gets, by declaring it."""

import importlib
import textwrap

import pytest
import torch
from torch import nn

from hndl import Capabilities, Example, HNDLError, Registry, analyze, resolve
from hndl.editor.requests import EditorRequest, complete
from hndl.operator import Arg, CheckpointSupport
from hndl.testing import check_operator
from hndl.torch import network


def declare(registry, capabilities, forward=lambda self, x: x, shape="x[B, D] -> out[B, D]", **fields):
    module = type("Own", (nn.Module,), {"forward": forward})
    return registry.operator("own", summary="Mine.", shape=shape, capabilities=capabilities, **fields)(module)


@pytest.mark.parametrize("pure", [False, True])
def test_only_a_pure_relation_is_run_once_for_equal_nodes(registry, pure):
    runs = []
    declare(registry, Capabilities(pure=pure), relation=lambda s: runs.append(s.axis("x", 1)))
    plan = resolve("for _ in range(50): own()", ("B", 4), registry=registry)
    assert plan.output_shape == ("B", 4)
    assert len(runs) < 5 if pure else len(runs) >= 50


def test_outputs_are_checked_unless_they_are_declared_exact():
    def model(capabilities):
        registry = Registry.builtins()
        declare(registry, capabilities, forward=lambda self, x: x[:, :2])
        return network("own()", ("B", 4), registry=registry, device="cpu")

    with pytest.raises(HNDLError, match="E_RUNTIME"):
        model(Capabilities())(torch.zeros(3, 4))
    assert model(Capabilities(exact_outputs=True))(torch.zeros(3, 4)).shape == (3, 2)


@pytest.mark.parametrize("declared", [False, True])
def test_a_mask_port_may_have_any_name(registry, declared):
    declare(
        registry,
        Capabilities(mask_ports=("keep",) if declared else ()),
        forward=lambda self, x, keep: x * keep[..., None],
        shape="x[B, T, D], keep[B, T]:any -> out[B, T, D]",
    )
    model = network("own(x, m)", {"x": ("B", 3, 4), "m": ("B", 3)}, registry=registry, device="cpu")
    additive = torch.tensor([[0, 0, -torch.inf]])
    if declared:
        with pytest.raises(HNDLError, match="additive"):
            model(x=torch.ones(1, 3, 4), m=additive)
    else:
        assert model(x=torch.ones(1, 3, 4), m=additive).isinf().any()


@pytest.mark.parametrize("standard", [False, True])
def test_standard_names_bring_the_warning_about_tokens_read_as_channels(registry, standard):
    declare(registry, Capabilities(standard_names=standard), shape="x[B, C, L] -> out[B, C, L]")
    analysis = analyze("attention(2); own()", ("B", 6, 8), registry=registry)
    assert [diagnostic.severity for diagnostic in analysis.diagnostics] == (["warning"] if standard else [])


def test_a_portable_operator_is_copied_into_exported_source(tmp_path, monkeypatch):
    source = """
        import torch
        from torch import nn

        import hndl

        def _doubled(x):
            return 2 * x

        @hndl.operator(
            "gain", summary="Mine.", shape="x[B, D] -> out[B, D]", capabilities=hndl.Capabilities(portable=True)
        )
        class Gain(nn.Module):
            def __init__(self, *, D):
                super().__init__()
                self.weight = nn.Parameter(torch.randn(D))

            def forward(self, x):
                return _doubled(x) * self.weight
    """
    (tmp_path / "portable_layers.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry.builtins()
    registry.add(importlib.import_module("portable_layers").Gain)
    model = network("linear(3); gain()", ("B", 4), registry=registry, device="cpu")

    exported = model.plan.to_python_source()
    assert "portable_layers" not in exported and "import hndl" not in exported
    namespace = {}
    exec(exported, namespace)
    copy = namespace["Model"]()
    copy.load_state_dict(model.state_dict())
    x = torch.randn(2, 4)
    assert torch.equal(copy(x), model(x))


def test_the_editor_offers_what_any_checkpoint_operator_lists(registry):
    class Shelf(CheckpointSupport):
        def completions(self, argument, given, registry):
            return [(f"{given['size']}-a", "the first")] if argument == "variant" else None

    args = {"size": Arg(str, help="Which."), "variant": Arg(str, "", help="Which.")}
    module = type(
        "Own",
        (nn.Module,),
        {"__init__": lambda self, size, variant: nn.Module.__init__(self), "forward": lambda self, x: x},
    )
    capabilities = Capabilities(checkpoint=Shelf())
    registry.operator("own", summary="Mine.", shape="x[B, D] -> out[B, D]", args=args, capabilities=capabilities)(
        module
    )
    request = EditorRequest('%%hndl -i B,4 --registry mine\nown("small", variant="', namespace={"mine": registry})
    assert [(item.text, item.detail) for item in complete(request).value.items] == [("small-a", "the first")]


@pytest.mark.parametrize(
    ("capabilities", "words"),
    [
        ({"pure": True}, "write capabilities=hndl.Capabilities"),
        (Capabilities(mask_ports="x"), "mask_ports is one string"),
        (Capabilities(mask_ports=("padding",)), "padding"),
        (Capabilities(checkpoint=object()), "CheckpointSupport"),
    ],
)
def test_a_wrong_declaration_is_refused(registry, capabilities, words):
    with pytest.raises(HNDLError, match=words):
        declare(registry, capabilities)


def test_an_operator_needs_no_reference(registry):
    declare(registry, Capabilities(pure=True), examples=[Example("own()", ("B", 4))])
    assert registry["own"].reference is None
    check_operator(registry, "own", devices=["cpu"])
