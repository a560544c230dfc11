"""Small saved timm models against the models that were saved."""

import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from hndl import analyze, resolve
from hndl.torch import network, parameter_counts


def rewritten(saved, tmp_path, change):
    path = shutil.copytree(saved.path, tmp_path / "copy")
    save_file(change(load_file(saved.path / "model.safetensors")), path / "model.safetensors")
    return path


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_outputs(tiny_timm, device, name):
    saved, x = tiny_timm(name), torch.randn(2, 3, 160, 160)
    features = saved.model.forward_features(x)
    pooled = saved.model.forward_head(features, pre_logits=True)
    for output, expected in (("features", features), ("pooled", pooled), ("logits", saved.model(x))):
        model = network(f'pretrained(r"{saved.path}", output="{output}")', device=device)
        assert (model.plan.input_shape, model.plan.output_shape) == (("B", 3, 160, 160), ("B", *expected.shape[1:]))
        torch.testing.assert_close(model(x.to(device)).cpu(), expected, rtol=1e-4, atol=1e-4)
    assert parameter_counts(model.plan)["n0"] == sum(parameter.numel() for parameter in saved.model.parameters())


def test_symbolic_tracing(tiny_timm):
    model, x = network(f'pretrained(r"{tiny_timm("test_resnet").path}")'), torch.randn(1, 3, 160, 160)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))


def test_model_args_and_a_bare_file(tiny_timm):
    saved, x = tiny_timm("test_resnet", output_stride=8), torch.randn(1, 3, 160, 160)
    model = network(f'pretrained(r"{saved.path}/model.safetensors", config=r"{saved.path}/config.json")')
    assert model.plan.output_shape[2:] == (20, 20)
    torch.testing.assert_close(model(x), saved.model.forward_features(x))


def test_no_classifier_no_logits(tiny_timm, tmp_path, refusal):
    headless = rewritten(tiny_timm("test_resnet"), tmp_path, lambda t: {k: t[k] for k in t if not k.startswith("fc.")})
    for path, expected in ((tiny_timm("test_resnet", num_classes=0).path, "no output"), (headless, "lacks fc.weight")):
        problem = refusal("E_PRETRAINED", resolve, f'pretrained(r"{path}", output="logits")')
        assert expected in problem.message and problem.help == 'the outputs that it has: "features" and "pooled"'
        assert [fix.title for fix in problem.fixes] == ['write output="features"', 'write output="pooled"']
        assert network(f'pretrained(r"{path}", output="pooled")')(torch.zeros(1, 3, 160, 160)).shape == (1, 96)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda t: {k: t[k] for k in t if k != "bn1.running_var"}, "lacks bn1.running_var"),
        (lambda t: {"other": torch.ones(2)}, "lacks conv1.0.weight"),
        (lambda t: t | {"layer9.weight": torch.ones(2)}, "no place for: layer9.weight"),
        (lambda t: t | {"bn1.bias": torch.ones(2)}, "bn1.bias (stored as [2], not [32])"),
    ],
)
def test_no_random_weights(tiny_timm, tmp_path, refusal, change, expected):
    path = rewritten(tiny_timm("test_resnet"), tmp_path, change)
    assert expected in refusal("E_PRETRAINED", network, f'pretrained(r"{path}")').message


def test_an_older_layout_is_converted_as_timm_does(tiny_timm, tmp_path):
    saved, x = tiny_timm("test_vit"), torch.randn(1, 3, 160, 160)
    key = "patch_embed.proj.weight"
    model = network(f'pretrained(r"{rewritten(saved, tmp_path, lambda t: t | {key: t[key].flatten(1)})}")')
    torch.testing.assert_close(model(x), saved.model.forward_features(x))


@pytest.mark.parametrize(
    ("config", "more", "expected"),
    [
        ({"architecture": "resnet19"}, "", "does not know the architecture resnet19"),
        ({"architecture": "hf-hub:acme/other"}, "", "does not know the architecture"),
        ({"architecture": "resnet18", "pretrained_cfg": 3}, "", "timm cannot build"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, 'component="text"', "is an image model"),
        ({"architecture": "test_resnet", "pretrained_cfg": {}}, 'output="embeds"', 'has no output "embeds"'),
    ],
)
def test_refusals(tmp_path, refusal, config, more, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert expected in refusal("E_PRETRAINED", resolve, f'pretrained(r"{tmp_path}", {more})').message


def test_free_sizes(tiny_timm):
    saved = tiny_timm("test_resnet")
    model = network(f'pretrained(r"{saved.path}", native_size=False)\nglobal_avg_pool()\nlinear(2)')
    assert (model.plan.input_shape, model.plan.nodes[2].args["in_features"]) == (("B", 3, "H", "W"), 96)
    for height, width in torch.randint(8, 100, (4, 2)).tolist():
        x = torch.randn(1, 3, height, width)
        torch.testing.assert_close(model[:2](x), saved.model.forward_features(x).mean((2, 3)))
        assert model(x).shape == (1, 2)


def test_a_transformer_at_other_sizes(tiny_timm, refusal):
    saved, x = tiny_timm("test_vit"), torch.randn(1, 3, 64, 96)
    text = f'pretrained(r"{saved.path}", native_size=False, output="logits")'
    model = network(text)
    assert model.plan.conditions == ("H % 16 == 0", "W % 16 == 0")
    reference = timm.create_model("test_vit", dynamic_img_size=True).eval()
    reference.load_state_dict(saved.model.state_dict())
    torch.testing.assert_close(model(x), reference(x))
    refusal("E_CONSTRAINT", resolve, text, ("B", 3, 70, 70))


def test_an_architecture_with_one_size(tiny_timm, tmp_path, refusal):
    settings = timm.get_pretrained_cfg("mixer_s32_224").to_dict(remove_source=True)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "mixer_s32_224", "pretrained_cfg": settings}))
    problem = refusal("E_CONSTRAINT", resolve, f'pretrained(r"{tmp_path}", native_size=False)', ("B", 3, 64, 64))
    assert "cannot take the input [B, 3, 64, 64]" in problem.message and "[B, 3, 224, 224]" in problem.help


@pytest.mark.parametrize(
    ("more", "shape", "width"),
    [('layer="layers.1"', None, 192), ("native_size=False", ("B", 3, 256, 320), 768)],
)
def test_pooling_channels_last_features_warns(tmp_path, more, shape, width):
    name = "swin_tiny_patch4_window7_224"
    settings = timm.get_pretrained_cfg(name).to_dict(remove_source=True)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": settings}))
    text = f'pretrained(r"{tmp_path}", {more})\nglobal_avg_pool()'
    (warning,) = analyze(text, shape).diagnostics
    fixed = warning.fixes[0].apply(text)
    assert warning.severity == "warning" and fixed.split("\n")[1] == "permute(3, 1, 2)"
    assert resolve(fixed, shape).output_shape == ("B", width)
