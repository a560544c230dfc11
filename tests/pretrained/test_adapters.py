"""Adapters that come with a checkpoint, and those that `lora=` adds, against peft and transformers."""

import copy
import json
import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from hndl import ResolvedPlan, resolve
from hndl.pretrained.checkpoint import forget
from hndl.torch import build, load, network, preprocess, save

IDS = torch.tensor([[5, 6, 7]])
IMAGE = torch.linspace(-1, 1, 3 * 32 * 32).reshape(1, 3, 32, 32)


def adapt(model, folder, config=None, base=None):
    """Save a trained adapter, and give the adapted model."""
    model = copy.deepcopy(model)
    adapted = peft.get_peft_model(model, config or peft.LoraConfig(r=2, lora_alpha=6)).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    settings = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"base_model_name_or_path": base and str(base)}))
    return adapted


@pytest.mark.parametrize(
    ("name", "config", "x"),
    [
        ("BertModel", None, IDS),
        ("BertForMaskedLM", None, IDS),
        ("T5Model", None, IDS),
        ("BertModel", peft.LoraConfig(r=2, target_modules=["word_embeddings", "query"], bias="all"), IDS),
        ("LlamaForCausalLM", peft.LoraConfig(r=2, use_dora=True, use_rslora=True, task_type="CAUSAL_LM"), IDS),
        ("GPT2Model", peft.IA3Config(fan_in_fan_out=True), IDS),
        ("ViTModel", peft.LoraConfig(r=2, target_modules="all-linear"), IMAGE),
    ],
)
@pytest.mark.parametrize("beside", [True, False])
def test_an_adapter_applies(tiny, tmp_path, survives, name, config, x, beside):
    saved = tiny(name)
    folder = tmp_path / "adapter"
    if beside:
        shutil.copytree(saved.path, folder)
    adapted = adapt(saved.model, folder, copy.deepcopy(config), base=None if beside else saved.path).get_base_model()
    expected = (adapted.encoder if name == "T5Model" else adapted.base_model)(x)[0]
    model = network(f'pretrained(r"{folder}")', ("B", *x.shape[1:]), input_dtype=x.dtype)
    assert_close(model(x), expected)
    assert not torch.allclose(
        expected, network(f'pretrained(r"{saved.path}")', ("B", *x.shape[1:]), input_dtype=x.dtype)(x), atol=1e-3
    )
    assert "adapter=" in str(model.plan)
    survives(model, x)


def test_as_automodel_and_in_the_table(tiny, tmp_path):
    saved = tiny("BertModel")
    adapt(saved.model, folder := shutil.copytree(saved.path, tmp_path / "both"))
    model = network(f'pretrained(r"{folder}")')
    assert_close(model(IDS), transformers.AutoModel.from_pretrained(folder)(IDS)[0])
    assert 'adapter="LoRA, rank 2, on query and value"' in " ".join(str(model.plan).split())
    save(model, tmp_path / "saved")
    shutil.rmtree(folder)
    forget()
    assert_close(load(tmp_path / "saved")(IDS), model(IDS))


@pytest.mark.parametrize("name", ["BertForMaskedLM", "RobertaModel", "DistilBertModel"])
def test_an_adapter_brings_its_own_head(tiny, tmp_path, survives, name):
    saved = tiny(name, **{"pad_token_id": 1} if name == "RobertaModel" else {})
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(saved.path, num_labels=3)
    saved_too = ["pooler"] if name == "BertForMaskedLM" else None
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query", "q_lin"], modules_to_save=saved_too)
    adapted = adapt(classifier, tmp_path / "adapter", config, base=saved.path)
    model = network(f'pretrained(r"{tmp_path}/adapter", output="logits")', ("B", 3), input_dtype="int64")
    assert_close(model(IDS), adapted(IDS).logits)
    survives(model, IDS)


def test_an_adapter_on_timm(tiny_timm, tmp_path, survives):
    saved = tiny_timm("test_vit")
    adapted = adapt(
        saved.model, tmp_path / "adapter", peft.LoraConfig(target_modules=["qkv"], modules_to_save=["head"]), saved.path
    )
    model = network(f'pretrained(r"{tmp_path}/adapter", output="logits")', ("B", 3, 160, 160))
    x = torch.randn(1, 3, 160, 160)
    assert_close(model(x), adapted(x))
    survives(model, x)


def test_an_adapter_on_the_hub_pins_its_base(hub, with_words, tiny, tmp_path, refusal, survives):
    saved = with_words("BertModel")
    commits = [hub.publish("acme/bert", saved.path)]
    adapted = adapt(saved.model, tmp_path / "adapter", base="acme/bert")
    commits.insert(0, hub.publish("acme/adapter", tmp_path / "adapter"))
    model = network('pretrained("hf://acme/adapter")', ("B", 3), input_dtype="int64")
    assert model.plan.nodes[0].args["revision"] == "+".join(commits)
    assert_close(model(**preprocess(model, "red")), adapted(torch.tensor([[2, 5, 3]]))[0])
    survives(model, IDS)
    hub.publish("acme/bert", tiny("BertModel", hidden_act="relu").path)
    forget()
    assert "belongs on has changed" in refusal("E_CONSTRAINT", ResolvedPlan.from_json, model.plan.to_json()).message
    assert_close(build(model.plan)(IDS), adapted(IDS)[0])


def change_settings(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, change):
    path = folder / "adapter_model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(path.read_bytes())), path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda at: change_settings(at, base_model_name_or_path="/gone/bert"), "which is not here"),
        (lambda at: change_settings(at, base_model_name_or_path=None), "does not say which checkpoint"),
        (lambda at: change_settings(at, base_model_name_or_path=str(at)), "has an adapter itself"),
        (lambda at: change_settings(at, r=3), "stored as [2, 32]"),
        (lambda at: change_settings(at, target_modules=["q_proj"]), "peft cannot put the adapter"),
        (lambda at: change_settings(at, target_modules=["query"]), "has no place for"),
        (lambda at: change_settings(at, megatron_config={"a": 1}, megatron_core="antigravity"), "needs code"),
        (lambda at: change_settings(at, peft_type="PROMPT_TUNING", num_virtual_tokens=4), "adds tokens"),
        (lambda at: change_settings(at, a_later_setting=True), "a_later_setting"),
        (lambda at: change_tensors(at, lambda state: dict(list(state.items())[1:])), "lacks encoder.layer."),
        (lambda at: (at / "adapter_model.safetensors").unlink(), "but no adapter_model.safetensors"),
    ],
)
def test_an_adapter_that_cannot_apply(tiny, tmp_path, refusal, change, expected):
    saved = tiny("BertModel")
    adapt(saved.model, tmp_path / "adapter", base=saved.path)
    change(tmp_path / "adapter")
    assert (
        expected
        in refusal("E_PRETRAINED", network, f'pretrained(r"{tmp_path}/adapter")', ("B", 3), input_dtype="int64").message
    )


def trained_names(module):
    return {name for name, parameter in module.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        ("4", {"r": 4}),
        (
            '{"r": 2, "alpha": 16, "dropout": 0.1, "targets": ("key", "intermediate.dense")}',
            {"r": 2, "lora_alpha": 16, "lora_dropout": 0.1, "target_modules": ["key", "intermediate.dense"]},
        ),
    ],
)
def test_lora_is_pefts(tiny, device, written, settings):
    saved = tiny("BertModel", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    model = network(f'pretrained(r"{saved.path}", lora={written})', ("B", 3), input_dtype="int64", device=device)
    reference = peft.inject_adapter_in_model(peft.LoraConfig(**settings), copy.deepcopy(saved.model)).to(device)
    ids = IDS.to(device)
    assert_close(model.eval()(ids).cpu(), saved.model(IDS)[0], atol=1e-4, rtol=1e-4)
    assert trained_names(model["n0"].model) == trained_names(reference)
    assert f"lora={written[0]}" in str(model.plan)

    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad
    reference.load_state_dict(model["n0"].model.state_dict())
    results = []
    for module, call in ((model, model), (reference, lambda ids: reference(ids)[0])):
        module.train()
        torch.manual_seed(0)
        (result := call(ids)).pow(3).sum().backward()
        results.append([result, *(p.grad for p in module.parameters() if p.requires_grad)])
    assert_close(*results)


def small_net():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))


@pytest.mark.parametrize(
    "kind",
    ["DistilBertModel", "GPT2Model", "T5Model", "ViTModel", "ResNetModel", "test_vit", "test_resnet", "provider"],
)
def test_lora_finds_targets_trains_and_is_saved(tiny, tiny_timm, provide, survives, tmp_path, kind):
    x = IDS if kind in ("DistilBertModel", "GPT2Model", "T5Model") else IMAGE
    registry = None
    if kind == "provider":
        saved = provide(small_net)
        text, registry, x = saved.call("lora=2"), saved.registry, torch.ones(1, 4)
    elif kind.startswith("test_"):
        text = f'pretrained(r"{tiny_timm(kind).path}", lora=2, native_size=False)'
    else:
        text = f'pretrained(r"{tiny(kind).path}", lora=2)'
    model = network(text, ("B", *x.shape[1:]), input_dtype=x.dtype, registry=registry)
    survives(model, x, **{"mine": small_net} if registry else {})
    assert trained_names(model) and all(".lora_" in name for name in trained_names(model))
    before = model(x).detach()
    model.train()(x).pow(3).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert not torch.allclose(model.eval()(x), before)
    save(model, tmp_path / "trained")
    loaded = load(tmp_path / "trained", registry=registry)
    assert_close(loaded(x), model(x))
    assert trained_names(loaded) == trained_names(model)


def test_lora_beside_a_head_that_trains_and_apart_from_the_hubs_weights(hub, tiny, tmp_path):
    hub.publish("acme/bert", tiny("BertForSequenceClassification").path)
    trainable = {"classifier": True, "encoder.layer.0": False}
    text = f'pretrained("hf://acme/bert", output="logits", lora=2, trainable={trainable})'
    model = network(text, ("B", 3), input_dtype="int64", dtype="bfloat16")
    assert model.plan.profile().trainable_parameters == 2 * 2 * 2 * 32 + 33 * 2
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    save(model.eval(), tmp_path / "small", hub_weights=False)
    assert_close(load(tmp_path / "small").state_dict(), model.state_dict())


def test_each_nodes_adapters_start_differently(tiny):
    call = f'pretrained(x, r"{tiny("BertModel").path}", lora=2)'
    model = network(f"a = {call}\nb = {call}\nadd(a, b)", ("B", 3), input_dtype="int64")
    firsts = [next(p for name, p in model[node].named_parameters() if "lora_A" in name) for node in ("n0", "n1")]
    assert not firsts[0].equal(firsts[1])


def test_lora_does_not_hide_absent_weights(tiny, refusal):
    text = f'pretrained(r"{tiny("BertForMaskedLM").path}", output="pooled", lora={{"targets": ("pooler.dense",)}})'
    assert "would use random weights" in refusal("E_PRETRAINED", resolve, text).message


@pytest.mark.parametrize(
    ("lora", "code", "expected"),
    [
        ("0", "E_ARGUMENT", "r of lora must be an integer"),
        ("True", "E_ARGUMENT", 'an integer, or a mapping such as {"r": 8}'),
        ('{"lora_alpha": 8}', "E_ARGUMENT", 'write "alpha"'),
        ('{"dropout": 1.5}', "E_ARGUMENT", "below 1"),
        ('{"targets": ("query", "valeu")}', "E_PRETRAINED", 'write "value"'),
        ('{"targets": "attention"}', "E_PRETRAINED", "peft cannot add these adapters"),
        ('{"targets": "pooler.dense"}', "E_PRETRAINED", "is called on the way to this result"),
    ],
)
def test_wrong_lora(tiny, refusal, lora, code, expected):
    assert expected in str(refusal(code, resolve, f'pretrained(r"{tiny("BertModel").path}", lora={lora})'))
