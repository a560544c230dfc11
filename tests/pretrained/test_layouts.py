"""Folders and repositories as people have them, against what their own library loads from each."""

import hashlib
import json
import os
import shutil
import time

import pytest
import safetensors.torch
import timm
import torch
import transformers
from support.helpers import link
from torch import nn
from torch.testing import assert_close

from hndl import ResolvedPlan, resolve
from hndl.editor.requests import EditorRequest, annotate
from hndl.pretrained.checkpoint import forget
from hndl.torch import build, load, network, preprocess, save

IDS = torch.tensor([[5, 6, 7]])
IMAGE = torch.linspace(-1, 1, 3 * 160 * 160).reshape(1, 3, 160, 160)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def negated(model):
    return {name: -tensor for name, tensor in model.state_dict().items()}


def only_bin(model, folder):
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    torch.save({"lr": 1}, folder / "training_args.bin")


def sharded_bin(model, folder):
    from huggingface_hub import save_torch_state_dict

    (folder / "model.safetensors").unlink()
    save_torch_state_dict(model.state_dict(), folder, max_shard_size="40KB", safe_serialization=False)


def variant_beside_bin(model, folder):
    only_bin(model, folder)
    safetensors.torch.save_file(negated(model), folder / "model.fp16.safetensors")


def named_in_the_config(model, folder):
    safetensors.torch.save_file(negated(model), folder / "other.safetensors", {"format": "pt"})
    edit_json(folder / "config.json", transformers_weights="other.safetensors")


def sharded_variant(model, folder):
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, variant="fp16", max_shard_size="40KB")
    return {"variant": "fp16"}


def config_for_this_version(model, folder):
    shutil.copy(folder / "config.json", folder / "config.4.0.0.json")
    edit_json(folder / "config.4.0.0.json", hidden_act="relu")
    edit_json(folder / "config.json", configuration_files=["config.4.0.0.json"])


@pytest.mark.parametrize(
    "change", [only_bin, sharded_bin, variant_beside_bin, named_in_the_config, sharded_variant, config_for_this_version]
)
def test_the_same_files_as_transformers(tiny, tmp_path, hub, survives, change):
    saved = tiny("BertModel")
    folder = shutil.copytree(saved.path, tmp_path / "folder")
    options = change(saved.model, folder) or {}
    expected = transformers.AutoModel.from_pretrained(folder, **options)(IDS)[0]
    hub.publish("acme/bert", folder)
    for source in (folder, "hf://acme/bert"):
        model = network(f'pretrained(r"{source}")', ("B", 3), input_dtype="int64")
        assert_close(model(IDS), expected)
        survives(model, IDS)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda folder: edit_json(folder / "config.json", transformers_weights="../x.safetensors"), "no such file"),
        (lambda folder: [(folder / f"model.{n}.safetensors").touch() for n in ("fp16", "bf16")], "bf16 and fp16"),
        (lambda folder: (folder / "model-00001-of-00002.safetensors").touch(), "no index for model-00001"),
        (lambda folder: (folder / "__0_0.distcp").touch(), "is a distributed checkpoint"),
        (lambda folder: (folder / "tf_model.h5").touch(), "only for TensorFlow"),
        (lambda folder: torch.save(nn.Linear(1, 1), folder / "pytorch_model.bin"), "is a pickled module"),
        (lambda folder: torch.save(nn.Linear(1, 1).state_dict(), folder / "pytorch_model.bin"), "random weights"),
        (lambda folder: link(folder / "model.safetensors", "gone"), "is missing"),
    ],
)
def test_weights_that_cannot_be_used(tiny, tmp_path, refusal, change, expected):
    (folder := tmp_path / "folder").mkdir()
    shutil.copy(tiny("BertModel").path / "config.json", folder)
    change(folder)
    assert (
        expected in refusal("E_PRETRAINED", network, f'pretrained(r"{folder}")', ("B", 3), input_dtype="int64").message
    )


def test_a_plan_of_the_first_release_opens_on_a_folder_that_it_misread(tiny, tmp_path):
    saved = tiny("BertModel")
    folder = shutil.copytree(saved.path, tmp_path / "folder")
    variant_beside_bin(saved.model, folder)
    digests = [
        hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in ("config.json", "model.fp16.safetensors")
    ]
    revision = hashlib.sha256(" ".join(digests).encode()).hexdigest()
    plan = ResolvedPlan.from_json(resolve(f'pretrained(r"{folder}", revision="{revision}")').to_json())
    assert plan.nodes[0].args["revision"] == revision
    assert_close(build(plan)(IDS), saved.model(IDS)[0])


def test_checkpoints_one_level_down(tiny, tmp_path, hub, refusal, survives):
    models = {"checkpoint-500": tiny("BertModel"), "checkpoint-1000": tiny("BertModel", hidden_size=16)}
    for name, saved in models.items():
        shutil.copytree(saved.path, tmp_path / "run" / name)
    hub.publish("acme/run", tmp_path / "run")
    for source in (tmp_path / "run", "hf://acme/run"):
        text = f'pretrained(r"{source}")'
        problem = refusal("E_PRETRAINED", resolve, text)
        assert problem.message.endswith("holds checkpoints further down: checkpoint-1000 and checkpoint-500")
        assert_close(network(problem.fixes[0].apply(text))(IDS), models["checkpoint-1000"].model(IDS)[0])
        misspelt = f'pretrained(r"{source}", subfolder="checkpont-500")'
        assert "checkpoint-500" in refusal("E_PRETRAINED", resolve, misspelt).fixes[0].apply(misspelt)
        both = "".join(f'{out} = pretrained(x, r"{source}", subfolder="{name}")\n' for out, name in zip("ab", models))
        survives(network(both + "concat(a, b, axis=2)", ("B", 3), input_dtype="int64"), IDS)


@pytest.mark.parametrize("subfolder", ["../other", "/etc", "a\\\\b", "C:x"])
def test_a_subfolder_stays_inside(refusal, subfolder):
    assert "is not inside" in refusal("E_PRETRAINED", resolve, f'pretrained(".", subfolder="{subfolder}")').message


def test_a_pipelines_text_encoder_offline_too(with_words, tmp_path, hub, monkeypatch):
    saved = with_words("BertModel")
    saved.model.save_pretrained(tmp_path / "pipeline" / "text_encoder_2")
    saved.tokenizer.save_pretrained(tmp_path / "pipeline" / "tokenizer_2")
    hub.publish("acme/pipeline", tmp_path / "pipeline")
    expected = saved.model(**saved.tokenizer(["red blue"], return_tensors="pt"))[0]
    for offline in (False, True):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
        shutil.rmtree(tmp_path / "traces", ignore_errors=True)
        forget()
        model = network('pretrained("hf://acme/pipeline", subfolder="text_encoder_2")')
        assert_close(model(**preprocess(model, "red blue")), expected)


@pytest.mark.parametrize(
    "name", ["BertForSequenceClassification", "LlamaForSequenceClassification", "ViTForImageClassification"]
)
def test_a_training_loops_file_with_a_config(tiny, tmp_path, refusal, survives, name):
    saved = tiny(name)
    x = IMAGE[..., :32, :32] if "ViT" in name else IDS
    state = {f"model.{key}": tensor for key, tensor in torch.compile(saved.model).state_dict().items()}
    torch.save({"epoch": 1, "state_dict": state, "ema": negated(saved.model)}, path := tmp_path / "last.ckpt")
    text = f'pretrained(r"{path}", config=r"{saved.path}/config.json", output="logits")'
    problem = refusal("E_PRETRAINED", resolve, text)
    assert '"state_dict.model" and "ema"' in problem.message
    model = network(problem.fixes[0].apply(text), ("B", *x.shape[1:]), input_dtype=x.dtype)
    assert_close(model(x), saved.model(x).logits)
    survives(model, x)


@pytest.mark.parametrize("file", ["pytorch_model.bin", "model.pth", "model_best.pth.tar"])
def test_timms_other_files(tiny_timm, tmp_path, survives, file):
    saved = tiny_timm("test_resnet")
    folder = shutil.copytree(saved.path, tmp_path / "folder")
    (folder / "model.safetensors").unlink()
    torch.save({"epoch": 1, "state_dict": nn.DataParallel(saved.model).state_dict()}, folder / file)
    model = network(f'pretrained(r"{folder}", output="logits")')
    assert_close(model(IMAGE), timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(IMAGE))
    survives(model, IMAGE)


@pytest.mark.parametrize(
    ("name", "output", "field"),
    [
        ("TimmWrapperModel", "features", "last_hidden_state"),
        ("TimmWrapperModel", "pooled", "pooler_output"),
        ("TimmWrapperForImageClassification", "logits", "logits"),
    ],
)
def test_a_saved_timm_wrapper(tmp_path, survives, name, output, field):
    cls = getattr(transformers, name)
    cls(transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=3)).save_pretrained(tmp_path / "saved")
    model = network(f'pretrained(r"{tmp_path}/saved", output="{output}")', ("B", 3, 160, 160))
    assert_close(model(IMAGE), cls.from_pretrained(tmp_path / "saved")(IMAGE)[field])
    survives(model, IMAGE)


@pytest.fixture
def bert(hub, with_words):
    saved = with_words("BertModel")
    hub.publish("acme/bert", saved.path)
    return saved


@pytest.fixture
def pauses(monkeypatch):
    """How long the Hub's client would have slept."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def test_a_damaged_download_is_refused_once_and_not_kept(hub, bert, refusal, tmp_path):
    plan = resolve('pretrained("hf://acme/bert")')
    hub.flips_a_bit = True
    assert "arrived damaged" in refusal("E_PRETRAINED", build, plan).message
    size = (bert.path / "model.safetensors").stat().st_size
    assert not [path for path in (tmp_path / "hub").rglob("*") if path.is_symlink() and not path.exists()]
    assert size not in [path.stat().st_size for path in (tmp_path / "hub").rglob("*")]
    hub.flips_a_bit = False
    assert_close(build(plan)(IDS), bert.model(IDS)[0])


def test_a_damaged_file_that_another_client_cached(hub, bert, refusal):
    from huggingface_hub import hf_hub_download

    hub.flips_a_bit = True
    if not os.path.islink(hf_hub_download("acme/bert", "model.safetensors")):
        pytest.skip("without links, the Hub's cache does not keep a file's digest")
    assert "hf cache rm model/acme/bert" in refusal("E_INTEGRITY", network, 'pretrained("hf://acme/bert")').help


def test_training_changes_neither_the_cache_nor_another_model(hub, bert):
    first, second = (network('pretrained("hf://acme/bert")') for _ in range(2))
    for parameter in first.parameters():
        parameter.data += 1
    for model in (second, build(first.plan)):
        assert_close(model(IDS), bert.model(IDS)[0])


@pytest.mark.parametrize("statuses", [[429], [503], [502, 503, 429]])
def test_a_busy_hub_is_asked_again(hub, bert, pauses, statuses):
    hub.busy += statuses
    plan = resolve('pretrained("hf://acme/bert")')
    hub.busy += statuses
    assert_close(build(plan)(IDS), bert.model(IDS)[0])
    assert not hub.busy


def test_a_hub_that_stays_busy(hub, bert, pauses, refusal):
    hub.refusals["acme/bert"] = 503, ""
    problem = refusal("E_PRETRAINED", resolve, 'pretrained("hf://acme/bert")')
    assert problem.message == "the Hub cannot serve acme/bert at the moment (HTTP 503)" and pauses == [1, 2, 4, 8, 8]


def test_typing_does_not_wait_for_a_busy_hub(hub, bert, pauses):
    hub.refusals["acme/bert"] = 429, ""
    reply = annotate(EditorRequest('%%hndl\npretrained("hf://acme/bert")', patient=True))
    assert "HTTP 429" in reply.value.problems[0].message and not pauses
    hub.refusals.clear()
    assert resolve('pretrained("hf://acme/bert")').output_shape == ("B", "T", 32)


def test_files_are_asked_for_by_name_where_there_is_no_list(hub, bert, tmp_path):
    only_bin(bert.model, bert.path)
    hub.publish("acme/bert", bert.path)
    hub.listing_status = 403
    model = network('pretrained("hf://acme/bert")')
    assert_close(model(**preprocess(model, "red")), bert.model(torch.tensor([[2, 5, 3]]))[0])


def test_a_list_that_fails_is_the_error(hub, tiny, tmp_path, refusal, pauses):
    saved = tiny("BertModel")
    hub.publish("acme/plain", saved.path)
    sharded_variant(saved.model, folder := shutil.copytree(saved.path, tmp_path / "folder"))
    hub.publish("acme/variant", folder)
    hub.listing_status = 500
    problem = refusal("E_PRETRAINED", network, 'pretrained("hf://acme/variant")')
    assert problem.message == "the list of the files of acme/variant cannot be had (HTTP 500)"
    assert "(HTTP 500)" in refusal("E_PRETRAINED", preprocess, network('pretrained("hf://acme/plain")'), "red").message


def test_a_saved_model_fetches_a_bin_file_from_its_subfolder(hub, tiny, tmp_path):
    saved = tiny("BertModel")
    only_bin(saved.model, shutil.copytree(saved.path, tmp_path / "repo" / "inner"))
    hub.publish("acme/repo", tmp_path / "repo")
    save(network('pretrained("hf://acme/repo", subfolder="inner")'), tmp_path / "small", hub_weights=False)
    assert (tmp_path / "small").stat().st_size < (saved.path / "model.safetensors").stat().st_size / 4
    assert_close(load(tmp_path / "small")(IDS), saved.model(IDS)[0])


@pytest.mark.skipif(os.name == "nt", reason="there the path is right")
def test_a_path_that_was_written_on_windows_gets_its_fix(tiny, refusal, monkeypatch):
    folder = tiny("BertModel").path
    monkeypatch.chdir(folder.parent)
    text = f'pretrained(r".\\{folder.name}")'
    problem = refusal("E_PRETRAINED", resolve, text, ("B", 3), input_dtype="int64")
    assert problem.fixes[0].apply(text) == f'pretrained("./{folder.name}")'
