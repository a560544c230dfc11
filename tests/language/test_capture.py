"""The Python front end."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.helpers import ROOT, raised
from torch import nn

from hndl import Registry, ops, resolve, resolve_callable, resolve_file
from hndl.torch import network, network_from_callable

X = ("B", 4)


def test_gives_the_same_plan_as_the_same_text():
    def stage(h, channels, name, **options):
        with ops.scope(name, **options):
            ops.conv(
                h, channels, policy="same3", name="conv", init={"weight": ops.kaiming_normal(mode="fan_out"), "bias": 0}
            )
            return ops.relu()

    def net(ids, image):
        top = stage(image, 8, "top")
        h = ops.max_pool(2)
        for index, channels in enumerate((16, 8)):
            h = stage(h, channels, f"stage_{index}", trainable=False)
        ops.concat(top, ops.upsample(2))
        picture = ops.conv(kernel_size=1)
        ops.embedding(ids, 50, 8, name="embed")
        ops.pos_embed(16)
        a, b = ops.split(3, dim=-1)
        ops.concat([b, a], axis=-1)
        return {"picture": picture, "logits": ops.linear(tie={"weight": "embed.weight"}, trainable={"bias": False})}

    text = resolve_file(ROOT / "tests/formats/language.hndl")
    plan = resolve_callable(net, text.input_shape, text.output_shape, input_dtype={"ids": "int64"})
    assert plan.semantic_digest == text.semantic_digest and plan.nodes == text.nodes


def test_builds_the_same_model(device):
    def net():
        ops.linear(8)
        ops.tanh()

    options = {"device": device, "initialization_seed": 1}
    first, second = network_from_callable(net, X, **options), network("linear(8); tanh()", X, **options)
    x = torch.randn(2, 4, device=device)
    assert type(first) is type(second) and torch.equal(first(x), second(x))


@pytest.mark.parametrize("alias", Registry.builtins().aliases)
def test_each_function_has_a_signature_and_a_docstring(alias, registry):
    function, operator = getattr(ops, alias), registry[alias]
    assert set(operator.args) - {"input_count"} <= set(inspect.signature(function).parameters)
    assert function.__doc__.startswith(operator.summary) and alias in dir(ops)


def test_threads_keep_their_own_networks_and_registries():
    barrier = threading.Barrier(4, timeout=60)

    def work(width):
        registry = Registry.builtins()
        registry.operator("mine", summary="For tests.", shape=f"x[B, D] -> out[B, {width}]")(
            type("M", (nn.Identity,), {})
        )

        def net(x):
            for _ in range(5):
                barrier.wait()
                ops.linear(width)
            ops.mine()

        return resolve_callable(net, X, registry=registry) == resolve(
            f"linear({width});" * 5 + "mine()", X, registry=registry
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 5)))


def test_errors_quote_the_python_line():
    def net(x):
        ops.linear(8)
        ops.rleu()
        ops.linear(2, bais=False)

    error = raised(resolve_callable, net, X)
    assert [d.code for d in error.diagnostics] == ["E_OPERATOR", "E_ARGUMENT"]
    assert error.line == net.__code__.co_firstlineno + 2 and "ops.rleu()" in str(error)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.relu(x),
        lambda x: nn.ReLU()(x),
        lambda x: x.view(-1),
        lambda x: 1 if x else 0,
        lambda a, b: a,
        "relu()",
    ],
)
def test_what_cannot_be_captured(function):
    assert raised(resolve_callable, function, X).code == "E_CAPTURE"


def test_ops_and_tensors_belong_to_one_capture():
    leaked = []
    resolve_callable(lambda x: leaked.append(ops.relu()), X)
    assert raised(ops.relu).code == "E_CAPTURE"
    assert raised(resolve_callable, lambda x: ops.add(x, leaked[0]), X).code == "E_CAPTURE"


def test_inputs_are_matched_by_name():
    plan = resolve_callable(lambda b, a: ops.sub(a, b), {"a": X, "b": X})
    assert plan == resolve("sub(a, b)", {"a": X, "b": X})
    assert raised(resolve_callable, lambda b, c: ops.sub(b, c), {"a": X, "b": X}).code == "E_CAPTURE"


def test_the_functions_own_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        resolve_callable(lambda x: ops.linear(1 // 0), X)
