import pytest
import torch

from hndl import resolve
from tests.operators import sequence_checks as checks


@pytest.mark.parametrize("bias", [False, True])
def test_matches_llama(bias, device):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    checks.assert_matches(
        checks.built(f"swiglu(24, bias={bias})", device=device)["n0"],
        llama.LlamaMLP(llama.LlamaConfig(hidden_size=16, num_attention_heads=2, intermediate_size=24, mlp_bias=bias)),
        lambda own: {name.replace(".", "_proj."): p for name, p in own.items()},
        [torch.randn(2, 5, 16, device=device)],
    )


def test_macs_and_backward_inference():
    profile = resolve("linear()\nswiglu(24)", ("B", 5, 3), ("B", 5, 16)).profile()["n1"]
    assert (profile.parameters, profile.macs) == (3 * 16 * 24, 3 * 5 * 16 * 24)


def test_the_hidden_width_is_required():
    checks.assert_refused("swiglu()", ("B", 4), "E_ARGUMENT", "swiglu needs hidden")
