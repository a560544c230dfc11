"""Each limit is refused before the work or the memory that it guards against is spent."""

import tracemalloc

import pytest
from support.helpers import raised, refusal
from support.runaways import RUNAWAYS

from hndl import resolve
from hndl.torch import build, network


@pytest.mark.parametrize(("source", "text"), RUNAWAYS.values(), ids=RUNAWAYS)
def test_is_refused_in_little_memory(source, text):
    network("linear(4); reshape(1, 2, 2); upsample(); relu(); flatten()", ("B", 4))
    tracemalloc.start()
    try:
        error = raised(network, source, ("B", 4))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert error.code == "E_RESOURCE" and text in str(error)
    assert peak < 16 * 2**20


@pytest.mark.parametrize(
    ("name", "value", "source"),
    [
        ("max_source_bytes", 6, "relu()"),
        ("max_bracket_depth", 3, "relu(relu(relu()))"),
        ("max_block_depth", 2, "def f(h): relu()\nfor _ in range(1): f()"),
        ("max_nodes", 60, "for i in range(4):\n    for _ in range(6 * (4 - i)): relu()"),
        ("max_dimension", 9, "linear(9)"),
    ],
)
def test_limits_are_exact_and_can_be_changed(name, value, source):
    resolve(source, ("B", 4), limits={name: value})
    assert name in str(refusal(source, limits={name: value - 1}))


def test_the_state_limit_counts_the_plans_dtype_and_buffers():
    plan = resolve("linear(8); batch_norm()", ("B", 4), dtype="float16")
    size = sum(tensor.numel() * tensor.element_size() for tensor in build(plan).state_dict().values())
    build(plan, limits={"max_state_bytes": size})
    assert raised(build, plan, limits={"max_state_bytes": size - 1}).code == "E_RESOURCE"
