"""Published checkpoints against transformers and timm, one of each kind."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from hndl import HNDLWarning, resolve
from hndl.torch import network, preprocess

pytestmark = pytest.mark.network

RESNET, GPT2, VIT = "timm/resnet18.a1_in1k", "openai-community/gpt2", "google/vit-base-patch16-224"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE = (3, 224, 224)
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), dtype=np.uint8))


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


def test_a_head_on_gpt2():
    text = f'pretrained("hf://{GPT2}", name="gpt2")\nlinear(2, name="head")'
    model, ids = network(text, ("B", 128), ("B", 128, 2), input_dtype="int64"), torch.randint(50257, (1, 128))
    torch.testing.assert_close(model(ids), model["head"](load("AutoModel", GPT2)(ids).last_hidden_state))
    assert resolve(f'pretrained("hf://{GPT2}", output="logits")').profile(T=1).parameters == 124_439_808


@pytest.mark.parametrize(
    ("repo", "more", "given", "shape", "name", "field"),
    [
        (GPT2, 'output="logits"', (7,), (7, 50257), "AutoModelForCausalLM", "logits"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 'output="logits"', (7,), (7, 49152), "AutoModelForCausalLM", "logits"),
        (SST2, 'output="logits"', (7,), (2,), "AutoModelForSequenceClassification", "logits"),
        ("dslim/bert-base-NER", 'output="logits"', (7,), (7, 9), "AutoModelForTokenClassification", "logits"),
        (MINILM, 'output="pooled"', (7,), (384,), "AutoModel", "pooler_output"),
        ("google-t5/t5-small", "", (7,), (7, 512), "T5EncoderModel", "last_hidden_state"),
        (VIT, 'output="logits"', IMAGE, (1000,), "AutoModelForImageClassification", "logits"),
        ("facebook/dinov2-small", 'output="pooled"', (3, 518, 518), (384,), "AutoModel", "pooler_output"),
        ("facebook/dinov2-small", "native_size=False", IMAGE, (257, 384), "AutoModel", "last_hidden_state"),
        ("microsoft/resnet-50", 'output="pooled"', IMAGE, (2048, 1, 1), "AutoModel", "pooler_output"),
        (
            "facebook/detr-resnet-50",
            'output="pred_boxes"',
            IMAGE,
            (100, 4),
            "AutoModelForObjectDetection",
            "pred_boxes",
        ),
        ("openai/whisper-tiny", "", (80, 3000), (1500, 384), "AutoModel", "last_hidden_state"),
        ("facebook/wav2vec2-base-960h", 'output="logits"', (16000,), (49, 32), "AutoModelForCTC", "logits"),
    ],
)
@torch.no_grad()
def test_equals_transformers(repo, more, given, shape, name, field):
    x = torch.randint(1000, 5000, (1, 7)) if given == (7,) else torch.randn(1, *given)
    model = network(f'pretrained("hf://{repo}", {more})', ("B", *given), input_dtype=x.dtype)
    assert model.plan.output_shape == ("B", *shape) and model.plan.profile().macs > 0
    reference = load(name, repo)
    expected = (reference.encoder if "whisper" in repo else reference)(x)[field]
    torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("repo", "output", "expected", "exist"),
    [
        (VIT, "pooled", "lacks pooler.dense.bias and pooler.dense.weight", '"features" and "logits"'),
        ("FacebookAI/roberta-base", "pooled", "lacks pooler.dense.bias", '"features" and "logits"'),
        ("facebook/dinov2-small", "logits", "declares no head", '"features" and "pooled"'),
        ("openai/whisper-tiny", "logits", "comes from its decoder", '"features"'),
    ],
)
def test_outputs_without_weights(refusal, repo, output, expected, exist):
    problem = refusal("E_PRETRAINED", resolve, f'pretrained("hf://{repo}", output="{output}")')
    assert expected in problem.message and problem.help == f"the outputs that it has: {exist}"


def test_roberta_has_two_positions_fewer_than_configured():
    assert resolve('pretrained("hf://FacebookAI/roberta-base")').conditions == ("T <= 512",)


def test_sentiment_from_text():
    shapes, texts = {"ids": ("B", "T"), "mask": ("B", "T")}, ["Wonderful.", "A dull film that never seems to end."]
    model = network(f'pretrained(ids, "hf://{SST2}", mask=mask, output="logits")', shapes, input_dtype="int64")
    expected = transformers.AutoTokenizer.from_pretrained(SST2)(texts, padding=True, return_tensors="pt")
    inputs = preprocess(model, texts)
    torch.testing.assert_close(inputs, {"ids": expected["input_ids"], "mask": expected["attention_mask"]})
    assert model(**inputs).argmax(1).tolist() == [1, 0]


def test_a_tokenizer_without_a_padding_token():
    model = network(f'pretrained("hf://{GPT2}", layer="h.0")', ("B", 4), input_dtype="int64")
    with pytest.warns(HNDLWarning, match="padded to 4 tokens"):
        assert preprocess(model, "Hello world")["x"].tolist() == [[15496, 995, 50256, 50256]]


@pytest.mark.parametrize(
    ("repo", "more", "shape"),
    [
        (VIT, "", None),
        ("facebook/dinov2-small", "native_size=False", ("B", *IMAGE)),
        ("microsoft/resnet-50", "", ("B", *IMAGE)),
        ("microsoft/resnet-50", "", None),
    ],
)
def test_images_as_their_processor_makes_them(repo, more, shape):
    model = network(f'pretrained("hf://{repo}", {more})', shape)
    expected = transformers.AutoImageProcessor.from_pretrained(repo)(PICTURE, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(preprocess(model, [PICTURE]), {"x": expected})


@pytest.mark.parametrize(
    ("repo", "shape"),
    [("facebook/dinov2-small", (518, 518)), ("facebook/detr-resnet-50", (96, 128)), ("microsoft/resnet-50", (64, 96))],
)
def test_images_at_the_models_size(repo, shape):
    model = network(f'pretrained("hf://{repo}")', ("B", 3, *shape))
    assert preprocess(model, PICTURE)["x"].shape == (1, 3, *shape)


@pytest.mark.parametrize("repo", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_audio(repo):
    model, waves = network(f'pretrained("hf://{repo}")'), np.random.default_rng(0).normal(size=(2, 8000)).astype("f")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repo)
    expected = extractor(list(waves), sampling_rate=16000, return_tensors="pt")[extractor.model_input_names[0]]
    torch.testing.assert_close(preprocess(model, waves), {"x": expected})
    assert model(**preprocess(model, waves[0])).shape[1:] == ((1500, 384) if "whisper" in repo else (24, 768))
