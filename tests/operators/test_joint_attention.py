import torch
from torch import nn

from hndl import resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built

SHAPES = {"x": TOKENS, "text": ("B", "S", 10)}
SOURCE = "a, b = joint_attention(x, text, {})\nconcat(a, linear(b))"


def test_matches_multihead_attention_over_the_projected_streams(device):
    module = built(SOURCE.format(4), SHAPES, device)["n0"]
    mixer = nn.MultiheadAttention(16, 4, bias=False, batch_first=True).to(device).requires_grad_(False)
    mixer.in_proj_weight.copy_(torch.eye(16).repeat(3, 1))
    mixer.out_proj.weight.copy_(torch.eye(16))

    def theirs(x, text):
        layers = [(getattr(module, f"x_{part}_proj"), getattr(module, f"c_{part}_proj")) for part in "qkv"]
        out = mixer(*(torch.cat([for_text(text), for_x(x)], 1) for for_x, for_text in layers))[0]
        return joined(module.x_out_proj(out[:, 3:]), module.c_out_proj(out[:, :3]))

    def joined(a, b):
        return torch.cat([a.flatten(), b.flatten()])

    inputs = [torch.randn(2, 5, 16, device=device), torch.randn(2, 3, 10, device=device)]
    checks.assert_same_function(lambda *inputs: joined(*module(*inputs)), theirs, inputs, list(module.parameters()))


def test_dropout_acts_in_training_only(device):
    model = built(SOURCE.format("4, dropout=0.5"), SHAPES, device)
    inputs = torch.randn(2, 5, 16, device=device), torch.randn(2, 3, 10, device=device)
    assert torch.equal(model(*inputs), model(*inputs))
    assert not torch.equal(model.train()(*inputs), model(*inputs))


def test_macs_and_backward_inference():
    source = "a, b = joint_attention(linear(x), linear(text), 3, head_dim=4)"
    plan = resolve(source, {"x": ("B", 5, 2), "text": ("B", 3, 2)}, {"a": ("B", 5, 16), "b": ("B", 3, 10)})
    assert plan.profile()["n2"].macs == 4 * 12 * (5 * 16 + 3 * 10) + 2 * 8 * 8 * 12


def test_traces():
    checks.assert_traces(SOURCE.format(2), SHAPES)


def test_heads_must_divide_the_first_width():
    checks.assert_refused(SOURCE.format(5), SHAPES, "E_CONSTRAINT", "16 features", "use 4 heads")
