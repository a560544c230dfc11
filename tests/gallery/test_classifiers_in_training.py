"""DenseNet, EfficientNet and Swin are torchvision's, in training as in evaluation."""

import pytest
import torch
from support.twins import assert_same, dropout_rates, fill, macs, parameter_count, seeded, shake, weights
from torch import nn
from torchvision import models, ops

from hndl import gallery, resolve
from hndl.torch import network

# Swin shifts its windows only where an image is larger than one, as this is in the first two stages.
SIDE = 64
NAMES = ["densenet121", "efficientnet_b0", "swin_t"]


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_macs(name):
    profile = resolve(gallery.source(name)).profile()
    with torch.device("meta"):
        theirs = models.get_model(name).eval()
        assert profile.macs == macs(theirs, torch.empty(1, 3, 224, 224))
    assert profile.parameters == parameter_count(theirs)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_outputs_with_the_same_weights_and_draws(name):
    ours = network(gallery.source(name), ("B", 3, SIDE, SIDE), device="cpu")
    theirs = shake(models.get_model(name))
    fill(ours, weights(theirs))
    # The statistics become those of one batch. With any others, the image fades away in evaluation.
    for module in (*ours.modules(), *theirs.modules()):
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
    images = torch.randn(2, 3, SIDE, SIDE)
    for training in (True, False):
        wanted = seeded(theirs.train(training), images)
        assert_same(seeded(ours.train(training), images), wanted)
        assert (wanted[0] - wanted[1]).abs().max() > 0.05 * wanted.abs().max()


@pytest.mark.parametrize(("name", "branches", "dropouts"), [("efficientnet_b0", 9, [0.2]), ("swin_t", 24, [])])
def test_rates_of_stochastic_depth_and_dropout(name, branches, dropouts):
    ours = network(gallery.source(name), device="meta")
    used = []
    with torch.device("meta"):
        theirs = models.get_model(name).eval()
        for module in theirs.modules():
            if isinstance(module, ops.StochasticDepth):
                module.register_forward_hook(lambda module, *_: used.append(module.p))
        theirs(torch.empty(1, 3, SIDE, SIDE))
    assert len(used) == branches
    assert [module.drop_prob for module in ours.modules() if hasattr(module, "drop_prob")] == pytest.approx(used)
    assert dropout_rates(ours) == dropout_rates(theirs) == dropouts


@pytest.mark.parametrize(
    ("name", "call", "shape", "theirs"),
    [
        ("densenet121", "dense_block(3, 4)", (8, 5, 5), lambda: models.densenet._DenseBlock(3, 8, 4, 4, 0.0)),
        ("densenet121", "transition()", (8, 6, 6), lambda: models.densenet._Transition(8, 4)),
        ("efficientnet_b0", "squeeze_excite(2)", (8, 5, 5), lambda: ops.SqueezeExcitation(8, 2, nn.SiLU)),
        (
            "swin_t",
            "swin_block(2, shift=3)",
            (9, 16, 8),
            lambda: models.swin_transformer.SwinTransformerBlock(8, 2, [7, 7], [3, 3]),
        ),
    ],
)
def test_an_imported_block(name, call, shape, theirs):
    ours = network(f"from gallery.{name} import {call.partition('(')[0]}\n{call}", ("B", *shape), device="cpu")
    theirs = shake(theirs())
    fill(ours, weights(theirs))
    x = torch.randn(2, *shape)
    assert_same(ours(x), theirs(x))
