"""Small saved transformers models against the models that were saved."""

import copy
import json
import pickle
import shutil
import warnings

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from hndl import ResolvedPlan, analyze, resolve
from hndl.pretrained import checkpoint, tracing
from hndl.torch import build, copy_weights, network, parameter_counts

IDS = torch.tensor([[5, 6, 7, 8, 99], [9, 3, 4, 99, 2]])
FIVE = {"input_shape": ("B", 5), "input_dtype": "int64"}


def copy_of(saved, tmp_path, **settings):
    path = shutil.copytree(saved.path, tmp_path / "copy")
    (path / "config.json").write_text(json.dumps(json.loads((path / "config.json").read_text()) | settings))
    return path


@pytest.mark.parametrize(
    ("name", "output", "reference"),
    [
        ("BertModel", "features", lambda m, x: m(x).last_hidden_state),
        ("BertModel", "pooled", lambda m, x: m(x).pooler_output),
        ("BertModel", "pooler_output", lambda m, x: m(x).pooler_output),
        ("BertForTokenClassification", "logits", lambda m, x: m(x).logits),
        ("BertForQuestionAnswering", "end_logits", lambda m, x: m(x).end_logits),
        ("GPT2LMHeadModel", "features", lambda m, x: m.transformer(x)[0]),
        ("GPT2LMHeadModel", "logits", lambda m, x: m(x).logits),
        ("GPT2ForSequenceClassification", "logits", lambda m, x: torch.cat([m(row[None]).logits for row in x])),
        ("MixtralForCausalLM", "logits", lambda m, x: m(x).logits),
        ("T5ForConditionalGeneration", "features", lambda m, x: m.encoder(x)[0]),
        ("T5EncoderModel", "features", lambda m, x: m(x)[0]),
    ],
)
def test_text_outputs(tiny, device, name, output, reference):
    saved = tiny(name)
    model = network(f'pretrained(r"{saved.path}", output="{output}")', ("B", 5), input_dtype="int64", device=device)
    expected = reference(saved.model, IDS)
    assert model.plan.output_shape == ("B", *expected.shape[1:]) and model.plan.profile().macs > 0
    torch.testing.assert_close(model(IDS.to(device)).cpu(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["CLIPModel", "SiglipModel"])
@pytest.mark.parametrize("component", ["vision", "text"])
def test_towers(tiny, name, component):
    saved = tiny(name)
    x = torch.randn(2, 3, 32, 32) if component == "vision" else IDS
    tower = getattr(saved.model, f"{component}_model")
    embed = saved.model.get_image_features if component == "vision" else saved.model.get_text_features
    for output, expected in (("features", tower(x)[0]), ("pooled", tower(x)[1]), ("embeds", embed(x).pooler_output)):
        text = f'pretrained(r"{saved.path}", component="{component}", output="{output}")'
        model = network(text, ("B", *x.shape[1:]), input_dtype=x.dtype)
        torch.testing.assert_close(model(x), expected)
    assert not any(("text" if component == "vision" else "vis") in key for key in model.state_dict())
    tapped = network(
        f'pretrained(r"{saved.path}", component="{component}", layer="encoder.layers.0")',
        ("B", *x.shape[1:]),
        input_dtype=x.dtype,
    )
    caught = []  # a SigLIP tower of transformers 5.4 gives no hidden_states
    with tower.encoder.layers[0].register_forward_hook(lambda module, args, result: caught.append(result)):
        tower(x)
    torch.testing.assert_close([tapped(x)], caught)


def test_embeds_equal_those_of_the_projection_class(tiny, tmp_path):
    saved, x = tiny("CLIPModel"), torch.randn(2, 3, 32, 32)
    alone = transformers.CLIPVisionModelWithProjection.from_pretrained(saved.path, projection_dim=24)
    alone.save_pretrained(tmp_path)
    for text in (f'r"{saved.path}", component="vision"', f'r"{tmp_path}"'):
        model = network(f'pretrained({text}, output="embeds")')
        assert model.plan.output_shape == ("B", 24)
        torch.testing.assert_close(model(x), alone(x).image_embeds)


def test_video(tiny):
    saved, x = tiny("VideoMAEModel"), torch.randn(1, 4, 3, 32, 32)
    model = network(f'pretrained(r"{saved.path}")')
    assert model.plan.input_shape == ("B", 4, 3, 32, 32)
    torch.testing.assert_close(model(x), saved.model(x)[0])


def test_a_tower_must_be_chosen(tiny, refusal):
    text = f'pretrained(r"{tiny("CLIPModel").path}")'
    problem = refusal("E_PRETRAINED", resolve, text, ("B", 3, 32, 32))
    assert [fix.title for fix in problem.fixes] == ['write component="vision"']
    text = f'pretrained(r"{tiny("BertModel").path}", component="vision")'
    assert "has no vision tower" in refusal("E_PRETRAINED", resolve, text).message


@pytest.mark.parametrize(
    ("name", "output", "expected", "exist"),
    [
        ("BertForMaskedLM", "pooled", "lacks pooler.dense.bias and pooler.dense.weight", '"features" and "logits"'),
        ("BertModel", "logits", "declares no head", '"features" and "pooled"'),
        ("GPT2LMHeadModel", "pooled", 'has no output "pooled"', '"features" and "logits"'),
        ("GPT2LMHeadModel", "logit", 'has no output "logit"', '"features" and "logits"'),
        ("GPT2Model", "hidden_states", "layers= returns", '"features"'),
        ("BertForQuestionAnswering", "logits", "has no output", '"features", "start_logits" and "end_logits"'),
        ("T5ForConditionalGeneration", "logits", "comes from its decoder", '"features"'),
    ],
)
def test_an_output_that_is_not_there(tiny, refusal, name, output, expected, exist):
    text = f'pretrained(r"{tiny(name).path}", output="{output}")'
    given = {} if name.startswith("GPT2") else FIVE
    problem = refusal("E_PRETRAINED", resolve, text, **given)
    assert expected in problem.message and problem.help.endswith(f"the outputs that it has: {exist}")
    assert problem.column == text.index(f'"{output}"') + 1
    if output == "hidden_states":  # no output means the same
        assert problem.fixes == ()
    else:
        assert analyze(problem.fixes[0].apply(text), **given).plan


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("fault", ["unrelated", "one tensor", "other width", "declared head"])
def test_no_random_weights(tiny, tmp_path, refusal, monkeypatch, fault, early):
    settings = {"other width": {"intermediate_size": 40}, "declared head": {"architectures": ["BertForMaskedLM"]}}
    path = copy_of(tiny("BertModel"), tmp_path, **settings.get(fault, {}))
    tensors = {name: tensor.clone() for name, tensor in load_file(path / "model.safetensors").items()}
    if fault == "one tensor":
        del tensors["encoder.layer.1.output.dense.bias"]
    save_file({"w": torch.ones(3)} if fault == "unrelated" else tensors, path / "model.safetensors")
    if not early:
        monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr("hndl.pretrained.sources.source.FolderSource.outline", lambda self: None)
    text = f'pretrained(r"{path}", output="{"logits" if fault == "declared head" else "features"}")'
    problem = (
        refusal("E_PRETRAINED", resolve, text, **FIVE)
        if early
        else refusal("E_PRETRAINED", build, resolve(text, **FIVE))
    )
    named = {"unrelated": "embeddings.", "one tensor": "layer.1.output.dense.bias", "other width": "stored as [48]"}
    assert "would use random weights" in problem.message and named.get(fault, "cls.predictions") in problem.message
    if fault == "one tensor":  # an earlier layer does not need it
        assert network(f'pretrained(r"{path}", layer="encoder.layer.0")', **FIVE)(IDS).shape == (2, 5, 32)


def test_unused_absent_tensors_are_not_random_either(tiny):
    model = network(f'pretrained(r"{tiny("BertForMaskedLM").path}", name="bert")')
    assert not model["bert"].model.pooler.dense.weight.any()


def test_a_configuration_with_too_few_layers(tiny, tmp_path, refusal):
    path = copy_of(tiny("BertForMaskedLM"), tmp_path, num_hidden_layers=1)
    assert "encoder.layer.1." in refusal("E_PRETRAINED", network, f'pretrained(r"{path}")', **FIVE).message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model_type": "mine", "auto_map": {"AutoModel": "code.Mine"}}, "a checkpoint's code is never run"),
        ({"model_type": "mine"}, 'does not know the model type "mine"'),
        ({"model_type": ["bert"]}, "does not know the model type"),
        ({"quantization_config": {"quant_method": "gptq"}}, "is quantized"),
        ({"num_attention_heads": 5}, "transformers cannot"),
        ({"hidden_size": "wide"}, "transformers cannot"),
    ],
)
def test_configurations_that_are_refused(tiny, tmp_path, refusal, settings, expected):
    path = copy_of(tiny("BertModel"), tmp_path, **settings)
    assert expected in refusal("E_PRETRAINED", resolve, f'pretrained(r"{path}")').message


def test_code_and_kernels_that_a_configuration_names_are_left_alone(tiny, tmp_path, hub):
    saved = tiny("BertModel")
    named = {"auto_map": {"AutoModel": "mine.Mine", "AutoConfig": "mine.Config"}, "attn_implementation": "acme/kernel"}
    path = copy_of(saved, tmp_path, return_dict=False, **named)
    (path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    torch.testing.assert_close(network(f'pretrained(r"{path}", output="pooled")')(IDS), saved.model(IDS)[1])
    assert not (tmp_path / "ran").exists() and hub.requests == []


def test_a_bare_file_with_its_configuration(tiny, tmp_path, refusal):
    saved, x = tiny("ViTForImageClassification"), torch.randn(2, 3, 32, 32)
    shutil.copy(saved.path / "model.safetensors", tmp_path / "w.safetensors")
    text = f'pretrained(r"{tmp_path}/w.safetensors", config=r"{saved.path}/config.json", output="logits")'
    torch.testing.assert_close(network(text)(x), saved.model(x).logits)
    assert "config=" in refusal("E_PRETRAINED", resolve, f'pretrained(r"{tmp_path}/w.safetensors")').help
    assert refusal("E_PRETRAINED", resolve, f'pretrained(r"{saved.path}/model.safetensors")').fixes


@pytest.mark.parametrize(
    ("file", "change", "expected"),
    [
        ("model.safetensors", lambda data: data[:-1], "is truncated: it has"),
        ("model.safetensors", lambda data: data[:100], "is truncated: it ends inside its header"),
        ("model.safetensors", lambda data: b"", "is empty"),
        ("model.safetensors", lambda data: b"<html>Sign in</html>", "is a web page"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "Git LFS pointer"),
        ("model.safetensors", None, "has no weights"),
        ("config.json", lambda data: data[:50], "is not valid JSON at line"),
        ("config.json", lambda data: b"{}", "no model_type (transformers) and no architecture (timm)"),
        ("config.json", None, "has no config.json"),
    ],
)
def test_damaged_folders(tiny, tmp_path, refusal, file, change, expected):
    path = copy_of(tiny("BertModel"), tmp_path) / file
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    problem = refusal("E_PRETRAINED", network, f'pretrained(r"{path.parent}")')
    assert expected in problem.message and problem.line == 1


def test_the_revision_follows_the_weights(tiny, tmp_path, refusal):
    saved = tiny("BertModel")
    path = copy_of(saved, tmp_path)
    old = network(f'pretrained(r"{path}")', **FIVE)
    with open(path / "model.safetensors", "r+b") as file:  # in place, as a mapped model would notice
        file.seek(-20_000, 2)
        file.write(bytes(20_000))
    assert "has changed" in refusal("E_CONSTRAINT", ResolvedPlan.from_json, old.plan.to_json()).message
    refusal("E_CONSTRAINT", build, old.plan)
    torch.testing.assert_close(old["n0"].model.state_dict(), saved.model.state_dict())
    assert copy_weights(network(f'pretrained(r"{path}")', **FIVE), old).kept == ()


@pytest.mark.parametrize(("name", "most"), [("GPT2Model", 64), ("RobertaModel", 62)])
def test_the_longest_text(tiny, refusal, name, most):
    saved = tiny(name)
    model = network(f'pretrained(r"{saved.path}")')
    assert (model.plan.input_shape, model.plan.output_shape) == (("B", "T"), ("B", "T", 32))
    assert model.plan.conditions == (f"T <= {most}",) and model(torch.full((1, most), 5)).shape == (1, most, 32)
    with pytest.raises((IndexError, RuntimeError)):
        saved.model(torch.full((1, most + 1), 5))
    refusal("E_RUNTIME", model, torch.full((1, most + 1), 5))
    refusal("E_CONSTRAINT", resolve, f'pretrained(r"{saved.path}")', ("B", most + 1), input_dtype="int64")


def test_a_recurrent_model_is_traced_on_short_texts(tiny, monkeypatch):
    saved, lengths, ids = tiny("MambaForCausalLM"), set(), torch.randint(3, 99, (2, 300))
    monkeypatch.setattr(checkpoint, "trace", lambda *args: lengths.add(args[1][1]) or tracing.trace(*args))
    for more, expected in (('output="logits"', saved.model(ids).logits), ("", saved.model.backbone(ids)[0])):
        model = network(f'pretrained(r"{saved.path}", {more})', ("B", 300), input_dtype="int64")
        assert model.plan.output_shape == ("B", *expected.shape[1:])
        torch.testing.assert_close(model(ids), expected)
    assert resolve(f'pretrained(r"{saved.path}", layer="layers.0")').output_shape == ("B", "T", 32)
    assert lengths == {3, 5}


def test_inputs_of_the_wrong_kind(tiny, refusal):
    text, image = (f'pretrained(r"{tiny(name).path}")' for name in ("BertModel", "ViTModel"))
    assert 'input_dtype="int64"' in refusal("E_DTYPE", resolve, text, ("B", 8)).help
    assert "reads token ids [B, T], but gets [B, 8, 4]" in refusal("E_CONSTRAINT", resolve, text, ("B", 8, 4)).message
    assert "[B, 3, 32, 32], but gets" in refusal("E_CONSTRAINT", resolve, image, ("B", 1, 32, 32)).message
    fixes = refusal("E_CONSTRAINT", resolve, image, ("B", 32, 32, 3)).fixes
    assert [fix.apply(image) for fix in fixes] == [f"permute(3, 1, 2)\n{image}"]


@pytest.mark.parametrize("shape", [("B", 3, 48, 64), ("B", 3, "H", "W")])
def test_another_image_size(tiny, refusal, shape):
    saved, x = tiny("ViTForImageClassification"), torch.randn(2, 3, 48, 64)
    text = f'pretrained(r"{saved.path}", output="logits")'
    fixed = refusal("E_CONSTRAINT", resolve, text, shape).fixes[0].apply(text)
    assert fixed == text[:-1] + ", native_size=False)"
    torch.testing.assert_close(network(fixed, shape)(x), saved.model(x, interpolate_pos_encoding=True).logits)


def test_the_native_size_is_inferred_backwards(tiny):
    plan = resolve(f'linear()\nreshape(3, 32, 32)\npretrained(r"{tiny("ViTModel").path}")', ("B", 8))
    assert plan.nodes[0].args["out_features"] == 3072


def test_a_checkpoint_with_no_size_takes_any(tiny, tmp_path, refusal):
    saved = tiny("SegformerForSemanticSegmentation")
    text = f'pretrained(r"{copy_of(saved, tmp_path, image_size=224)}", output="logits")'
    model, x = network(text), torch.randn(1, 3, 40, 72)
    assert model.plan.input_shape == ("B", 3, "H", "W")
    torch.testing.assert_close(model(x), saved.model(x).logits)
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x), model(x))
    assert "cannot take the input [B, 3, 8, 8]" in refusal("E_CONSTRAINT", resolve, text, ("B", 3, 8, 8)).message


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_reduced_precision_equals_the_librarys(tiny, dtype):
    saved = tiny("LlamaForCausalLM")
    model = network(f'pretrained(r"{saved.path}", output="logits")', dtype=dtype, **FIVE)
    expected = transformers.LlamaForCausalLM.from_pretrained(saved.path, dtype=getattr(torch, dtype))(IDS).logits
    torch.testing.assert_close(model(IDS), expected, rtol=0, atol=0)
    assert model["n0"].model.model.rotary_emb.inv_freq.dtype == torch.float32


def test_weights_stored_in_bfloat16_compute_in_float32(tiny, tmp_path):
    copy.deepcopy(tiny("LlamaForCausalLM").model).bfloat16().save_pretrained(tmp_path)
    assert {parameter.dtype for parameter in network(f'pretrained(r"{tmp_path}")').parameters()} == {torch.float32}


def test_tied_weights_stay_tied_and_count_once(tiny):
    saved = tiny("GPT2LMHeadModel")
    model = network(f'pretrained(r"{saved.path}", output="logits", name="lm")')
    assert model["lm"].model.lm_head.weight is model["lm"].model.transformer.wte.weight
    assert parameter_counts(model.plan) == {"lm": saved.model.num_parameters()}
    assert list(model.state_dict()) == [f"nodes.n_lm.model.{key}" for key in saved.model.state_dict()]


def test_nothing_global_changes(tiny):
    def state():
        logs = transformers.logging
        return torch.get_rng_state().tolist(), [*warnings.filters], logs.get_verbosity(), logs.is_progress_bar_enabled()

    text = f'pretrained(r"{tiny("BertForMaskedLM", hidden_size=24).path}")'
    before = state()
    with torch.inference_mode():
        model = network(text + "\nrelu()")
    assert state() == before and not any(parameter.is_inference() for parameter in model.parameters())


@pytest.mark.parametrize(("word", "fixes"), [("poolde", ['write output="pooled"']), ("attentions", []), ("cls", [])])
def test_an_unknown_output_is_only_guessed_from_a_slip(tiny, refusal, word, fixes):
    error = refusal("E_PRETRAINED", resolve, f'pretrained(r"{tiny("BertModel").path}", output="{word}")')
    assert [fix.title for fix in error.fixes] == fixes and '"features" and "pooled"' in error.help
