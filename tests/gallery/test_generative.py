"""The VAE against plain PyTorch, and DDPM's U-Net against diffusers."""

import pytest
import torch
from diffusers import UNet2DModel
from support.twins import assert_same, dropout_rates, fill, macs, parameter_count, seeded, shake, weights
from torch import nn

from hndl import gallery, resolve
from hndl.torch import network


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(784, 400), nn.ReLU())
        self.mu = nn.Linear(400, 20)
        self.logvar = nn.Linear(400, 20)
        self.decoder = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())

    def forward(self, x):
        h = self.hidden(x)
        mu = self.mu(h)
        logvar = self.logvar(h)
        z = torch.distributions.Normal(mu, logvar.exp().sqrt()).rsample()
        return {"image": self.decoder(z), "mu": mu, "logvar": logvar}


def test_the_vae_whole_and_in_halves():
    ours = network(gallery.source("vae"), device="cpu")
    theirs = VAE()
    fill(ours, weights(theirs))
    x = torch.rand(2, 784)
    wanted = seeded(theirs, x)
    torch.testing.assert_close(seeded(ours, x), wanted)
    torch.testing.assert_close(ours["encoder"](x), (wanted["mu"], wanted["logvar"]))
    z = torch.randn(3, 20)
    torch.testing.assert_close(ours["decoder"](z), theirs.decoder(z))
    assert ours.plan.profile().macs == macs(theirs, x[:1])


def ddpm(widths=(128, 256, 256, 256), groups=32):
    return UNet2DModel(
        block_out_channels=widths,
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,  # one head
        downsample_padding=0,  # which pads below and on the right
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_num_groups=groups,
        norm_eps=1e-6,
        dropout=0.1,
    )


def layers_in_order_of_use(model, *inputs):
    used = []
    leaves = [module for module in model.modules() if not list(module.children())]
    hooks = [leaf.register_forward_hook(lambda module, *_: used.append(module)) for leaf in leaves]
    model(*inputs)
    for hook in hooks:
        hook.remove()
    return used


def test_ddpms_parameters_macs_and_dropout():
    ours = network(gallery.source("ddpm_unet"), device="meta")
    profile = ours.plan.profile()
    with torch.device("meta"):
        theirs = ddpm()
        assert profile.macs == macs(theirs, torch.empty(1, 3, 32, 32), torch.zeros(1))
    assert profile.parameters == parameter_count(theirs)
    assert dropout_rates(ours) == dropout_rates(theirs) == [0.1] * 22


@pytest.mark.parametrize(("declared", "size"), [((32, 32), (32, 32)), (("H", "W"), (16, 24))])
@torch.no_grad()
def test_ddpms_outputs_with_the_same_weights(declared, size):
    constants = {"widths": (8, 16, 16, 24), "groups": 4}
    ours = network(
        gallery.source("ddpm_unet"), {"x": ("B", 3, *declared), "t": ("B",)}, constants=constants, device="cpu"
    )
    theirs = shake(ddpm(**constants))
    inputs = (torch.randn(2, 3, *size), torch.tensor([3, 999]))
    fill(ours, weights(*layers_in_order_of_use(theirs, *inputs)))
    assert_same(ours.eval()(*inputs), theirs.eval()(*inputs).sample)


def test_ddpms_imported_blocks_are_its_middle():
    source = """
from gallery.ddpm_unet import attend, residual
time = silu(t)
residual(x, time, 8, groups=2); h = attend(groups=2)
residual(h, time, 8, groups=2)
"""
    ours = network(source, {"x": ("B", 8, 3, 5), "t": ("B", 32)}, device="cpu").eval()
    theirs = shake(ddpm((8, 8, 8, 8), groups=2).mid_block).eval()
    inputs = (torch.randn(2, 8, 3, 5), torch.randn(2, 32))
    fill(ours, weights(*layers_in_order_of_use(theirs, *inputs)))
    assert_same(ours(*inputs), theirs(*inputs))


def test_ddpm_attends_at_16_by_16_and_in_the_middle():
    plan = resolve(gallery.source("ddpm_unet"))
    pixels = [node.output_shapes["out"][1] for node in plan.nodes if node.id.endswith("_attn")]
    assert pixels == [256, 256, 16, 256, 256, 256]
