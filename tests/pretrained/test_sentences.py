"""`output="sentence"`, against sentence-transformers' own `encode`."""

import json
import random
import shutil
import warnings

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import nn
from torch.testing import assert_close

from hndl import HNDLWarning, ResolvedPlan, analyze, resolve
from hndl.pretrained.checkpoint import forget
from hndl.torch import load, network, preprocess, save

TEXTS = ["red", " Red green blue red ", "blue green"]
SHAPES = {"ids": ("B", "T"), "mask": ("B", "T")}
MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@pytest.fixture
def write(with_words, tmp_path):
    def saved(*after, name="BertModel", transformer=None, safe=True, **settings):
        first = modules.Transformer(str(with_words(name).path), **transformer or {})
        model = SentenceTransformer(modules=[first, *after], device="cpu", **settings)
        model.save(str(tmp_path / "sentences"), create_model_card=False, safe_serialization=safe)
        return tmp_path / "sentences"

    return saved


def embedder(source, more=""):
    return network(f'pretrained(ids, r"{source}", mask=mask, output="sentence", {more})', SHAPES, input_dtype="int64")


def encoded(folder, texts=TEXTS):
    return SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_stacks_of_modules(write, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    modes = [MODES[seed % 6], *draw.sample(MODES, draw.randrange(2))]
    stack = [modules.Pooling(32, modes, include_prompt=draw.random() < 0.5)]
    width = 32 * len(modes)
    for kind in draw.sample(["dense", "norm", "unit", "dropout"], draw.randrange(5)):
        if kind == "dense":
            activation = draw.choice([nn.Tanh(), nn.Identity(), nn.GELU()])
            stack.append(modules.Dense(width, 16, draw.random() < 0.5, activation, use_residual=draw.random() < 0.5))
            width = 16
        else:
            stack.append(
                {"norm": modules.LayerNorm(width), "unit": modules.Normalize(), "dropout": modules.Dropout()}[kind]
            )
    prompts = {"prompts": {"query": "query : "}, "default_prompt_name": "query"} if seed % 3 else {}
    folder = write(*stack, safe=seed % 2 == 0, truncate_dim=draw.choice([None, 8]), **prompts)
    model = embedder(folder)
    inputs = preprocess(model, TEXTS)
    assert_close(model(**inputs), encoded(folder), atol=1e-5, rtol=1e-4)
    padding_first = {
        name: torch.stack([row.roll(int((mask == 0).sum())) for row, mask in zip(tensor, inputs["mask"])])
        for name, tensor in inputs.items()
    }
    assert_close(model(**padding_first), model(**inputs))


def test_a_dense_module_here_and_on_the_hub(write, hub, survives, tmp_path):
    folder = write(modules.Pooling(32), modules.Dense(32, 16), modules.Normalize())
    hub.publish("acme/sentences", folder)
    expected = encoded(folder)
    for source in ("hf://acme/sentences", folder):
        model = embedder(source)
        inputs = preprocess(model, TEXTS)
        assert model.plan.output_shape == ("B", 16)
        assert_close(model(**inputs), expected)
        survives(model, *inputs.values())
    save(model, tmp_path / "saved")
    shutil.rmtree(folder)
    forget()
    assert_close(load(tmp_path / "saved")(**inputs), expected)


def test_the_old_layout_with_its_own_length_and_lower_case(write):
    folder = write(modules.Pooling(32))
    (folder / "0_Transformer").mkdir()
    for path in [*folder.glob("token*"), folder / "config.json", folder / "model.safetensors"]:
        path.rename(folder / "0_Transformer" / path.name)
    (folder / "sentence_bert_config.json").unlink()
    (folder / "0_Transformer" / "sentence_bert_config.json").write_text('{"max_seq_length": 5, "do_lower_case": true}')
    flags = {"word_embedding_dimension": 32, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    entries = [
        {"name": kind, "path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(["Transformer", "Pooling"])
    ]
    (folder / "modules.json").write_text(json.dumps(entries))
    model = embedder(folder)
    with pytest.warns(HNDLWarning, match="1 text had to be cut to 5 tokens"):
        assert_close(model(**preprocess(model, TEXTS)), encoded(folder))
    with pytest.warns(HNDLWarning, match="gets a text of 6 tokens, but was made for at most 5"):
        model(torch.full((1, 6), 5), torch.ones(1, 6, dtype=torch.int64))


def test_its_length_holds_for_the_tokens_too(write):
    folder = write(modules.Pooling(32), transformer={"max_seq_length": 4})
    text = f'pretrained(ids, r"{folder}", mask=mask)\npool_tokens("mean", mask=mask)'
    model = network(text, {"ids": ("B", 9), "mask": ("B", 9)}, input_dtype="int64")
    with pytest.warns(HNDLWarning, match="cut to 4 tokens"):
        assert_close(model(**preprocess(model, TEXTS)), encoded(folder))


@pytest.mark.parametrize("name", ["BertModel", "LlamaForCausalLM", "T5ForConditionalGeneration"])
def test_any_other_checkpoint_gets_the_librarys_default(with_words, name):
    folder = with_words(name).path
    model = embedder(folder)
    inputs = preprocess(model, TEXTS)
    assert_close(model(**inputs), encoded(folder), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("more", ['output="pooled"', ""])
def test_other_outputs_are_doubted(write, more):
    folder = write(modules.Pooling(32), modules.Dense(32, 16))
    text = f'pretrained(r"{folder}", {more})'
    (warning,) = analyze(text).diagnostics
    assert resolve(warning.fixes[0].apply(text)).output_shape == ("B", 16)
    assert not analyze(f'pretrained(r"{folder}", output="features")').diagnostics


def test_the_revision_follows_the_modules_only_where_they_count(write, refusal):
    folder = write(modules.Pooling(32), modules.Dense(32, 16))
    plans = [resolve(f'pretrained(r"{folder}", output="{output}")') for output in ("features", "sentence")]
    modules.Dense(32, 16).save(str(folder / "2_Dense"))
    assert ResolvedPlan.from_json(plans[0].to_json()) == plans[0]
    assert "has changed" in refusal("E_CONSTRAINT", ResolvedPlan.from_json, plans[1].to_json()).message


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda at: replace_in(at / "modules.json", "dense.Dense", "cnn.CNN"), "no counterpart of its module CNN"),
        (lambda at: replace_in(at / "modules.json", "sentence_transformers.base.modules.dense", "own"), "never run"),
        (lambda at: replace_in(at / "2_Dense/config.json", "torch.nn.modules.activation.Tanh", "os.abort"), "os.abort"),
        (lambda at: replace_in(at / "2_Dense/config.json", "16", "17"), "size mismatch for linear.weight"),
        (
            lambda at: replace_in(at / "sentence_bert_config.json", "feature-extraction", "fill-mask"),
            "transformer_task",
        ),
        (lambda at: (at / "2_Dense/model.safetensors").unlink(), "2_Dense/model.safetensors is missing"),
        (lambda at: shutil.rmtree(at / "1_Pooling"), "lacks 1_Pooling/config.json"),
        (lambda at: (at / "modules.json").write_text("[1, 2]"), "do not have its form"),
    ],
)
def test_what_cannot_be_followed_is_said_and_the_tokens_still_work(write, refusal, change, expected):
    change(folder := write(modules.Pooling(32), modules.Dense(32, 16)))
    assert expected in refusal("E_PRETRAINED", embedder, folder).message
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HNDLWarning)
        assert network(f'pretrained(r"{folder}", output="features")').plan.output_shape == ("B", "T", 32)


def test_it_trains_and_gives_the_tokens_from_the_same_pass(write):
    folder = write(modules.Pooling(32), modules.Dense(32, 16))
    text = f'a, b = pretrained(r"{folder}", outputs=("features", "sentence"), trainable={{"sentence": True}})'
    model = network(text, ("B", 3), {"a": ("B", 3, 32), "b": ("B", 16)}, input_dtype="int64")
    result = model(torch.tensor([[2, 5, 3]]))["b"]
    assert_close(result, encoded(folder, ["red"]))
    result.sum().backward()
    assert sum(parameter.numel() for parameter in model.parameters() if parameter.grad is not None) == 33 * 16
