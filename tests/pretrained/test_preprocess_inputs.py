"""Pictures, sound and text as people have them, against the libraries' own processors."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import timm
import torch
import transformers
from PIL import Image
from torch.testing import assert_close
from transformers.image_utils import load_image

from hndl import HNDLWarning
from hndl.torch import network, preprocess

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 50, 8), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS[..., :3])
MEAN, STD = [0.2, 0.4, 0.9], [0.1, 0.2, 0.6]


@pytest.fixture
def vit(tiny, tmp_path):
    path = shutil.copytree(tiny("ViTModel").path, tmp_path / "vit")
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=STD).save_pretrained(path)
    return path


def reference(path, picture):
    return transformers.AutoImageProcessor.from_pretrained(path)(picture, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_upright_however_it_is_given(vit, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(path := tmp_path / "photo.jpg", exif=exif)
    model = network(f'pretrained(r"{vit}")')
    with Image.open(path) as opened:
        for given in (path, path.read_bytes(), opened, opened.convert("RGB"), load_image(str(path))):
            assert_close(preprocess(model, given)["x"], reference(vit, load_image(str(path))))
        assert opened.getexif()[0x0112] == orientation


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_each_mode_gives_the_references_tensor(vit, mode):
    picture = PICTURE.convert(mode)
    assert_close(preprocess(network(f'pretrained(r"{vit}")'), picture)["x"], reference(vit, load_image(picture)))


def test_what_a_picture_loses_is_told(vit):
    model = network(f'pretrained(r"{vit}")')
    see_through = Image.fromarray(PIXELS[..., :4])
    with pytest.warns(HNDLWarning, match="transparency was dropped"):
        assert_close(preprocess(model, see_through)["x"], reference(vit, load_image(see_through)))
    PICTURE.save(stack := io.BytesIO(), "TIFF", save_all=True, append_images=[PICTURE.rotate(90)] * 2)
    with pytest.warns(HNDLWarning, match="only the first of a picture's 3 frames"):
        assert_close(preprocess(model, stack.getvalue())["x"], reference(vit, PICTURE))


def resized(band):
    return torch.tensor(np.array(Image.fromarray(band).resize((32, 32), Image.BILINEAR))) / 255


def test_other_channels_in_transformers(vit, refusal):
    grey = preprocess(network(f'pretrained(r"{vit}", in_channels=1)'), PICTURE)["x"]
    assert_close(grey[0, 0], (resized(np.array(PICTURE.convert("L"))) - 0.5) / 0.3, atol=0.02, rtol=0)
    model = network(f'pretrained(r"{vit}", in_channels=8)')
    expected = torch.stack([(resized(PIXELS[..., n]) - MEAN[n % 3]) / STD[n % 3] for n in range(8)])
    for given in (PIXELS, [PIXELS], torch.tensor(PIXELS).permute(2, 0, 1)):
        assert_close(preprocess(model, given)["x"][0], expected, atol=0.05, rtol=0)
    assert (
        "adapted to 8 channels, but gets a picture with 3" in refusal("E_ARGUMENT", preprocess, model, PICTURE).message
    )


def test_one_channel_and_another_size_in_timm(tiny_timm):
    saved = tiny_timm("test_vit")
    model = network(f'pretrained(r"{saved.path}", in_channels=1, options={{"img_size": 48}})')
    settings = timm.data.resolve_data_config(model=saved.model)
    settings |= {"input_size": (1, 48, 48), "mean": [np.mean(settings["mean"])], "std": [np.mean(settings["std"])]}
    assert_close(preprocess(model, PICTURE)["x"][0], timm.data.create_transform(**settings)(PICTURE.convert("L")))


@pytest.fixture
def listener(tiny, tmp_path):
    """An AST that hears one second, and its own extractor."""
    path = shutil.copytree(tiny("ASTModel").path, tmp_path / "ast")
    extractor = transformers.ASTFeatureExtractor(num_mel_bins=32, max_length=100)
    extractor.save_pretrained(path)
    return network(f'pretrained(r"{path}")'), lambda wave: extractor(wave, sampling_rate=16000, return_tensors="pt")[
        "input_values"
    ]


def chirp(rate, seconds=0.5):
    times = np.arange(int(rate * seconds)) / rate
    return (0.5 * np.sin(2000 * times**2)).astype("f")


def test_ast_says_when_it_cuts(listener):
    model, extract = listener
    wave = chirp(16000, 3)
    with pytest.warns(HNDLWarning, match="only the first 1 seconds"):
        assert_close(preprocess(model, wave)["x"], extract(wave))
    assert_close(preprocess(model, wave[:16399])["x"], extract(wave))


def test_recordings(listener, tmp_path, refusal):
    model, extract = listener
    soundfile.write(tmp_path / "plain.wav", chirp(16000), 16000)
    whole_numbers = soundfile.read(tmp_path / "plain.wav", dtype="int16")[0]
    for given in (tmp_path / "plain.wav", [str(tmp_path / "plain.wav")], whole_numbers):
        assert_close(preprocess(model, given)["x"], extract(soundfile.read(tmp_path / "plain.wav", dtype="float32")[0]))
    with pytest.warns(HNDLWarning, match="divide 16-bit ones by 32768"):
        preprocess(model, whole_numbers.astype("f"))

    stereo = np.stack([chirp(44100), chirp(44100) / 2], 1)
    soundfile.write(tmp_path / "stereo.wav", stereo, 44100, "FLOAT")
    expected = extract(soxr.resample(stereo.mean(1), 44100, 16000))
    for given in (tmp_path / "stereo.wav", {"array": stereo.T, "sampling_rate": 44100}):
        with pytest.warns(HNDLWarning, match="2 channels of a recording were averaged"):
            assert_close(preprocess(model, given)["x"], expected)
    assert "cannot be read as that" in refusal("E_ARGUMENT", preprocess, model, __file__).message


def test_a_token_that_the_table_lacks(with_words, refusal):
    saved = with_words("BertModel", vocab_size=11)
    saved.tokenizer.add_tokens(["violet"])
    saved.tokenizer.add_special_tokens({"pad_token": "<filler>"})
    saved.tokenizer.save_pretrained(saved.path)
    model = network(
        f'pretrained(ids, r"{saved.path}", mask=mask)', dict.fromkeys(("ids", "mask"), ("B", "T")), input_dtype="int64"
    )
    assert preprocess(model, ["red", "red blue"])["ids"].tolist() == [[2, 5, 3, 0], [2, 5, 7, 3]]
    problem = refusal("E_PRETRAINED", preprocess, model, "red violet")
    assert (
        'the token "violet" was added to the tokenizer' in problem.message and "resize_token_embeddings" in problem.help
    )


def luke_tokenizer(folder):
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "r", "e", "d", "Ġ"]
    entities = {name: n for n, name in enumerate(["[PAD]", "[UNK]", "[MASK]", "[MASK2]"])}
    transformers.LukeTokenizer({letter: n for n, letter in enumerate(letters)}, [], entities).save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings.pop("entity_vocab", None)  # published ones have it in a file alone
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "entity_vocab.json").write_text(json.dumps(entities))


@pytest.mark.parametrize(
    ("name", "write"),
    [("T5Model", lambda folder: transformers.ByT5Tokenizer().save_pretrained(folder)), ("LukeModel", luke_tokenizer)],
)
def test_tokenizers_with_no_file_or_with_files_of_their_own(tiny, tmp_path, hub, name, write):
    write(folder := shutil.copytree(tiny(name, vocab_size=384).path, tmp_path / "folder"))
    hub.publish("acme/model", folder)
    expected = transformers.AutoTokenizer.from_pretrained(folder)(["red red"], return_tensors="pt")["input_ids"]
    for source in (folder, "hf://acme/model"):
        assert_close(preprocess(network(f'pretrained(r"{source}")'), "red red")["x"], expected)
    assert hub.downloads("entity_vocab.json") == (name == "LukeModel")
