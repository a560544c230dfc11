"""A flow has a run's calls, and the tensors between them."""

import gc
import weakref

import torch
from torch import nn

from hndl.tracing.flow import Value
from hndl.tracing.flow_recorder import record_flow
from hndl.tracing.macs import MacCounter


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.layer = nn.Linear(4, 4)
        self.register_buffer("mean", torch.ones(4))

    def forward(self, x):
        return self.function(self, x)


def flow_of(function, **options):
    return record_flow(Calling(function), [torch.randn(2, 4)], **options)


def wiring(flow):
    def name(value):
        return value.producer.index if value.producer else f"{value.source} {value.name}"

    return [(operation.name, *map(name, operation.inputs)) for operation in flow.operations]


def test_each_operand_has_its_source_and_each_call_its_scope():
    flow = flow_of(lambda self, x: x + self.layer(x - self.mean) * x.size(0), counter=MacCounter())
    assert wiring(flow) == [
        ("sub", "input x", "buffer mean"),
        ("linear", 0, "parameter layer.weight", "parameter layer.bias"),
        ("mul", 1),
        ("add", "input x", 2),
    ]
    assert [(operation.scope.path, operation.macs) for operation in flow.operations[:2]] == [("", 0), ("layer", 32)]
    assert {operation.place.file for operation in flow.operations} == {__file__}


def test_a_write_in_place_makes_a_new_value():
    def function(self, x):
        h = x * 2
        before = h + 1
        h[:, 0].zero_()
        return before, h + 1

    flow = flow_of(function)
    assert wiring(flow)[1:] == [("add", 0), ("getitem", 0), ("zero", 2), ("add", 3)]
    assert flow.operations[-1].inputs[0].before_write is flow.operations[0].result


def test_a_call_that_returns_its_input_leaves_other_readers_alone():
    assert wiring(flow_of(lambda self, x: x.contiguous() + x))[-1] == ("add", 0, "input x")


def test_an_error_ends_the_flow_and_the_hooks():
    flow = flow_of(lambda self, x: self.layer(x[:, :3]))
    assert flow.failed_operation.name == "linear" and isinstance(flow.error, RuntimeError)
    assert [scope.returned for scope in flow.scopes] == [False, False]
    assert not flow.root.module.layer._forward_hooks and not flow.root.module.layer._forward_pre_hooks


def test_an_error_that_the_module_catches_leaves_the_nesting_right():
    def function(self, x):
        try:
            return self.layer(x[:, :3])
        except RuntimeError:
            return x.relu()

    flow = flow_of(function)
    assert flow.error is None and flow.operations[-1].scope is flow.root


def test_no_activation_is_kept():
    made = []

    def function(self, x):
        h = self.layer(x)
        made.append(weakref.ref(h))
        return h.relu()

    flow = flow_of(function)
    gc.collect()
    assert made[0]() is None and isinstance(flow.root.result, Value)
