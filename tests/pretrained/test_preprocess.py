"""`preprocess`, with tokenizers and image settings that are saved beside small models."""

import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from hndl import HNDLWarning
from hndl.torch import network, preprocess

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue"]
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
TEXT = {"ids": ("B", "T"), "mask": ("B", "T")}
KINDS = {"ids": "int64", "mask": "bool"}


@pytest.fixture
def equipped(tiny, tmp_path):
    def copy(name):
        path = shutil.copytree(tiny(name).path, tmp_path / name)
        transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)}).save_pretrained(path)
        settings = {"size": {"shortest_edge": 36}, "crop_size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
        transformers.CLIPImageProcessor(**settings).save_pretrained(path)
        return path

    return copy


def test_texts_with_their_mask(equipped, device):
    text = f'pretrained(ids, r"{equipped("BertModel")}", mask=mask)\npool_tokens(mask=mask)'
    model = pickle.loads(pickle.dumps(network(text, TEXT, input_dtype=KINDS, device=device)))
    inputs = preprocess(model, ["red", "green blue red"])
    assert inputs["ids"].tolist() == [[2, 5, 3, 0, 0], [2, 6, 7, 5, 3]]
    assert inputs["mask"].tolist() == [[True] * 3 + [False] * 2, [True] * 5]
    assert {tensor.device for tensor in inputs.values()} == {device}
    torch.testing.assert_close(model(**inputs)[:1], model(**preprocess(model, "red")))


def test_cutting_and_unmasked_padding_are_told(equipped):
    path = equipped("BertModel")
    model = network(f'pretrained(r"{path}")', ("B", 4), input_dtype="int64")
    with pytest.warns(HNDLWarning, match="1 text had to be cut to 4 tokens"):
        assert preprocess(model, ["red green blue", "red red"])["x"].tolist() == [[2, 5, 6, 3], [2, 5, 5, 3]]
    with pytest.warns(HNDLWarning, match="cut to 64 tokens"):
        assert preprocess(network(f'pretrained(r"{path}")'), "red " * 99)["x"].shape == (1, 64)
    model = network(f'pretrained(ids, r"{path}")\npool_tokens(mask=mask)', TEXT, input_dtype=KINDS)
    with pytest.warns(HNDLWarning, match="n0 has no mask"):
        assert preprocess(model, ["red", "red red"]).keys() == {"ids", "mask"}


def test_every_form_of_an_image(equipped, tmp_path):
    path = equipped("ViTModel")
    model, picture = network(f'pretrained(r"{path}")'), Image.fromarray(PIXELS)
    picture.save(tmp_path / "a.png")
    expected = transformers.CLIPImageProcessor.from_pretrained(path)(picture, return_tensors="pt")["pixel_values"]
    tensor = torch.tensor(PIXELS)
    forms = [
        picture,
        picture.convert("RGBA"),
        tmp_path / "a.png",
        f"{tmp_path}/a.png",
        PIXELS,
        tensor,
        tensor.permute(2, 0, 1),
    ]
    for form in [*forms, PIXELS[None]]:
        torch.testing.assert_close(preprocess(model, form), {"x": expected})
    torch.testing.assert_close(preprocess(model, iter(forms))["x"], expected.expand(len(forms), -1, -1, -1))
    assert preprocess(model, PIXELS[..., 0])["x"].shape == (1, 3, 32, 32)
    assert model.bfloat16()(**preprocess(model, picture)).dtype == torch.bfloat16


def test_a_deep_image_is_never_clipped(equipped, tmp_path, refusal):
    model, grey = network(f'pretrained(r"{equipped("ViTModel")}")'), PIXELS[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "scan.png")
    for deep in (tmp_path / "scan.png", *map(Image.fromarray, (grey / np.float32(255), grey.astype(np.int32) - 9))):
        assert "8 bits cannot hold" in refusal("E_ARGUMENT", preprocess, model, deep).message
    torch.testing.assert_close(preprocess(model, Image.fromarray(grey.astype(np.int32))), preprocess(model, grey))


def test_images_take_the_size_of_the_input(equipped, tiny_timm):
    for path in (equipped("ViTModel"), tiny_timm("test_resnet").path):
        model = network(f'pretrained(r"{path}", native_size=False)', ("B", 3, 48, 64))
        assert preprocess(model, [PIXELS, PIXELS[:20]])["x"].shape == (2, 3, 48, 64)


def test_two_towers(equipped, refusal):
    call = f'pretrained({{}}, "{equipped("CLIPModel")}", component="{{}}", output="embeds")'
    text = f"mul({call.format('image', 'vision')}, {call.format('ids', 'text')})"
    model = network(text, {"image": ("B", 3, 32, 32), "ids": ("B", "T")}, input_dtype={"ids": "int64"})
    assert model(**preprocess(model, {"image": PIXELS, "ids": "red"})).shape == (1, 24)
    assert '{"image": ..., "ids": ...}' in refusal("E_ARGUMENT", preprocess, model, "red").help
    refusal("E_ARGUMENT", preprocess, model, {"text": "red"})


def test_what_cannot_be_prepared(equipped, tiny, refusal):
    text, image = (network(f'pretrained(r"{equipped(name)}")') for name in ("BertModel", "ViTModel"))
    for model, data in (
        (text, []),
        (text, PIXELS),
        (text, None),
        (image, "red"),
        (image, PIXELS / 255),
        (text.plan, "a"),
    ):
        refusal("E_ARGUMENT", preprocess, model, data)
    for name, data, expected in (("BertModel", "red", "no tokenizer"), ("ViTModel", PIXELS, "no image settings")):
        assert (
            expected in refusal("E_PRETRAINED", preprocess, network(f'pretrained(r"{tiny(name).path}")'), data).message
        )
    behind = network(f'relu()\npretrained(r"{tiny("ViTModel").path}")')
    assert "goes straight into" in refusal("E_PRETRAINED", preprocess, behind, PIXELS).message
