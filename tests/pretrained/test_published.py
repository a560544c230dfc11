"""Published checkpoints against transformers and timm, one of each kind."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from hndl import HNDLWarning, Registry, resolve
from hndl.pretrained.checkpoint import find
from hndl.pretrained.request import Request
from hndl.torch import network, preprocess

pytestmark = pytest.mark.network

RESNET, GPT2, VIT = "timm/resnet18.a1_in1k", "openai-community/gpt2", "google/vit-base-patch16-224"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
DINO, DETR, RESNET50 = "facebook/dinov2-small", "facebook/detr-resnet-50", "microsoft/resnet-50"
IMAGE = (3, 224, 224)
IDS = torch.tensor([[101, 2023, 2003, 1037, 4460, 3793, 102]])
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def load(name, repo):
    return getattr(transformers, name).from_pretrained(repo, dtype=torch.float32)


def test_resnet18(device):
    model = network(f'pretrained("hf://{RESNET}", output="logits")', ("B", *IMAGE), ("B", 1000), device=device)
    reference = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    x = timm.data.create_transform(**timm.data.resolve_data_config(model=reference))(PICTURE)[None]
    torch.testing.assert_close(preprocess(model, PICTURE), {"x": x.to(device)})
    torch.testing.assert_close(model(x.to(device)).cpu(), reference(x), rtol=1e-4, atol=1e-4)
    profile = model.plan.profile()
    assert (profile.parameters, profile.trainable_parameters, round(profile.macs, -7)) == (11_689_512, 0, 1.81e9)


def test_resnet18_taps_survive_its_in_place_relu():
    text = f'a, b = pretrained("hf://{RESNET}", layers=("bn1", "layer1"))'
    result = network(text, ("B", *IMAGE), {"a": ("B", 64, 112, 112), "b": ("B", 64, 56, 56)})(torch.randn(1, *IMAGE))
    assert result["a"].min() < 0 <= result["b"].min()


def test_gpt2(notebook):
    reference = load("AutoModelForCausalLM", GPT2)
    expected = reference(IDS, output_hidden_states=True)
    model = notebook.ok(f'%%hndl lm -i B,7:int64 --device cpu\npretrained("hf://{GPT2}", output="logits")').variables[
        "lm"
    ]
    assert "[B, 7, 50257]" in notebook.shown and "124,439,808 parameters" in notebook.shown
    torch.testing.assert_close(model(IDS), expected.logits, rtol=1e-4, atol=1e-4)
    with pytest.warns(HNDLWarning, match="padded to 7 tokens"):  # its tokenizer has no padding token
        assert preprocess(model, "Hello world")["x"].tolist() == [[15496, 995, *[50256] * 5]]
    text = f'pretrained("hf://{GPT2}", name="gpt2")\nlinear(name="head")'
    model = network(text, ("B", 7), ("B", 7, 2), input_dtype="int64")
    torch.testing.assert_close(model(IDS), model["head"](expected.hidden_states[-1]))


@pytest.mark.parametrize(
    ("repo", "output", "shape", "name", "field"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "logits", (7, 49152), "AutoModelForCausalLM", "logits"),
        ("dslim/bert-base-NER", "logits", (7, 9), "AutoModelForTokenClassification", "logits"),
        ("google-t5/t5-small", "features", (7, 512), "T5EncoderModel", "last_hidden_state"),
    ],
)
def test_text(repo, output, shape, name, field):
    model = network(f'pretrained("hf://{repo}", output="{output}")', ("B", 7), input_dtype="int64")
    assert model.plan.output_shape == ("B", *shape)
    torch.testing.assert_close(model(IDS), load(name, repo)(IDS)[field], rtol=1e-4, atol=1e-4)


def test_sentiment_from_text():
    shapes, texts = {"ids": ("B", "T"), "mask": ("B", "T")}, ["Wonderful.", "A dull film that never seems to end."]
    model = network(f'pretrained(ids, "hf://{SST2}", mask=mask, output="logits")', shapes, input_dtype="int64")
    expected = transformers.AutoTokenizer.from_pretrained(SST2)(texts, padding=True, return_tensors="pt")
    inputs = preprocess(model, texts)
    torch.testing.assert_close(inputs, {"ids": expected["input_ids"], "mask": expected["attention_mask"]})
    logits = model(**inputs)
    torch.testing.assert_close(logits, load("AutoModelForSequenceClassification", SST2)(**expected).logits)
    assert model.plan.output_shape == ("B", 2) and logits.argmax(1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("repo", "more", "given", "shape", "name", "field"),
    [
        (VIT, 'output="logits"', IMAGE, (1000,), "AutoModelForImageClassification", "logits"),
        (DINO, 'output="pooled"', (3, 518, 518), (384,), "AutoModel", "pooler_output"),
        (DINO, "native_size=False", IMAGE, (257, 384), "AutoModel", "last_hidden_state"),
        (RESNET50, 'output="pooled"', (3, 64, 96), (2048, 1, 1), "AutoModel", "pooler_output"),
        (DETR, 'output="pred_boxes"', (3, 96, 128), (100, 4), "AutoModelForObjectDetection", "pred_boxes"),
    ],
)
def test_images(repo, more, given, shape, name, field):
    model = network(f'pretrained("hf://{repo}", {more})', ("B", *given))
    x = preprocess(model, [PICTURE])["x"]
    assert (x.shape, model.plan.output_shape) == ((1, *given), ("B", *shape))
    if given == IMAGE:
        processor = transformers.AutoImageProcessor.from_pretrained(repo)
        torch.testing.assert_close(x, processor(PICTURE, return_tensors="pt")["pixel_values"])
    torch.testing.assert_close(model(x), load(name, repo)(x)[field], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [None, ("B", *IMAGE)])
def test_images_as_resnets_processor_makes_them(tmp_path, shape):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    processor = transformers.AutoImageProcessor.from_pretrained(RESNET50)
    for part in (transformers.ResNetModel(config), processor):
        part.save_pretrained(tmp_path)
    model, expected = network(f'pretrained(r"{tmp_path}")', shape), processor(PICTURE, return_tensors="pt")
    torch.testing.assert_close(preprocess(model, PICTURE), {"x": expected["pixel_values"]})


@pytest.mark.parametrize(
    ("repo", "output", "given", "shape", "reference"),
    [
        (WHISPER, "features", (80, 3000), (1500, 384), lambda repo: load("AutoModel", repo).encoder),
        ("facebook/wav2vec2-base-960h", "logits", (16000,), (49, 32), lambda repo: load("AutoModelForCTC", repo)),
    ],
)
def test_audio(repo, output, given, shape, reference):
    model = network(f'pretrained("hf://{repo}", output="{output}")', ("B", *given))
    assert model.plan.output_shape == ("B", *shape)
    waves = np.random.default_rng(0).normal(size=(2, 16000)).astype("f")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repo)
    x = extractor(list(waves), sampling_rate=16000, return_tensors="pt")[extractor.model_input_names[0]]
    torch.testing.assert_close(preprocess(model, waves), {"x": x})
    torch.testing.assert_close(model(**preprocess(model, waves[0])), reference(repo)(x[:1])[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("repo", "output", "expected", "exist"),
    [
        (VIT, "pooled", "lacks pooler.dense.bias and pooler.dense.weight", '"features" and "logits"'),
        (DINO, "logits", "declares no head", '"features" and "pooled"'),
        (WHISPER, "logits", "comes from its decoder", '"features"'),
    ],
)
def test_outputs_without_weights(refusal, repo, output, expected, exist):
    problem = refusal("E_PRETRAINED", resolve, f'pretrained("hf://{repo}", output="{output}")')
    assert expected in problem.message and problem.help.endswith(f"the outputs that it has: {exist}")


@pytest.mark.parametrize(("repo", "most"), [(GPT2, 1024), ("FacebookAI/roberta-base", 512)])
def test_the_longest_text(repo, most):
    assert find(Request(f"hf://{repo}"), Registry()).description.max_length == most
