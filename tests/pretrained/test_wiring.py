"""A diagram wires each input of a checkpoint to it, whether the node is open or closed."""

import pytest

from hndl import resolve
from hndl.graph import Ref
from hndl.render.opening import opened
from hndl.torch.describe import describe

PORTS = {"mask": "B,T:bool", "token_type_ids": "B,T:int64", "decoder_input_ids": "B,U:int64"}


def drawn(path, ports, arguments=""):
    flags = " ".join(f"-i {port}={PORTS[port]}" for port in ports)
    connected = "".join(f", {port}={port}" for port in ports)
    source = f'# hndl: -i ids=B,T:int64 {flags}\npretrained(ids, "{path.as_posix()}"{connected}{arguments})'
    return opened(describe(resolve(source)))


def inputs_behind(description, ref):
    nodes = {node.id: node for node in description.nodes}
    found, waiting, seen = set(), [ref], set()
    while waiting:
        ref = waiting.pop()
        if ref and ref not in seen:
            seen.add(ref)
            if ref.node is None:
                found.add(ref.port)
            else:
                waiting += nodes[ref.node].inputs.values()
    return found


@pytest.mark.parametrize(
    ("architecture", "ports", "must_open"),
    [
        ("BertModel", ("mask", "token_type_ids"), True),
        ("GPT2Model", ("mask",), True),
        ("T5Model", ("mask", "decoder_input_ids"), True),
        ("LongformerModel", ("mask",), False),
    ],
)
def test_the_output_depends_on_every_input(tiny, architecture, ports, must_open):
    description = drawn(tiny(architecture).path, ports)
    assert len(description.nodes) > 1 or not must_open
    assert inputs_behind(description, description.outputs[0].source) == {"ids", *ports}


@pytest.mark.parametrize("ports", [("mask",), ()])
def test_pooling_reads_the_mask_and_never_the_ids(tiny, ports):
    description = drawn(tiny("BertModel").path, ports, ', output="sentence"')
    readers = [node.id for node in description.nodes if Ref(None, "ids") in node.inputs.values()]
    assert readers and all("embedding" in reader for reader in readers)
    assert inputs_behind(description, description.outputs[0].source) == {"ids", *ports}
