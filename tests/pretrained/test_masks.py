"""Padding, wherever it is, leaves the real tokens' results as transformers gives them without it."""

import warnings

import pytest
import torch

from hndl import HNDLWarning, resolve
from hndl.torch import network


def masked(saved, more="", length="T", mask="bool"):
    shapes = {"ids": ("B", length), "mask": ("B", length)}
    text = f'pretrained(ids, r"{saved.path}", mask=mask, {more})'
    return network(text, shapes, input_dtype={"ids": "int64", "mask": mask})


@pytest.mark.parametrize("mask", ["bool", "int64", "float32"])
def test_padding_after_the_text(tiny, mask):
    saved = tiny("BertModel")
    real = torch.tensor([[3, 1, 2, 0, 0, 0]]).to(getattr(torch, mask))
    padded = masked(saved, mask=mask)(torch.tensor([[5, 6, 7, 0, 0, 0]]), real)
    torch.testing.assert_close(padded[:, :3], saved.model(torch.tensor([[5, 6, 7]]))[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "more", "reference", "by_token"),
    [
        ("BertModel", "", lambda m, x: m(x)[0], True),
        ("BertModel", 'output="pooled"', lambda m, x: m(x)[1], False),
        ("BertModel", 'layer="encoder.layer.0"', lambda m, x: m(x, output_hidden_states=True).hidden_states[1], True),
        ("BertForQuestionAnswering", 'output="start_logits"', lambda m, x: m(x).start_logits, True),
        ("RobertaForSequenceClassification", 'output="logits"', lambda m, x: m(x).logits, False),
        ("GPT2LMHeadModel", 'output="logits"', lambda m, x: m(x).logits, True),
        ("GPT2ForSequenceClassification", 'output="logits"', lambda m, x: m(x).logits, False),
        ("LlamaForCausalLM", "", lambda m, x: m.model(x)[0], True),
        ("LongformerModel", "", lambda m, x: m(x)[0], True),
        ("BartForSequenceClassification", 'output="logits"', lambda m, x: m(x).logits, False),
        ("T5EncoderModel", "", lambda m, x: m(x)[0], True),
        ("CLIPModel", 'component="text", output="embeds"', lambda m, x: m.get_text_features(x).pooler_output, False),
    ],
)
def test_any_padding_with_any_ids_under_it(tiny, name, more, reference, by_token):
    # As many tokens as features, so that the token axis cannot be told by its size.
    saved, places = tiny(name), torch.arange(32)
    model, ids = masked(saved, more, 32), torch.randint(3, 98, (6, 32))
    mask = torch.stack([places < 9, places >= 20, (places > 4) & (places < 9), places >= 0, places == 31, ids[5] > 50])
    ids[torch.arange(6), (places * mask).argmax(1)] = 99
    for row, real, result in zip(ids, mask, model(ids, mask)):
        expected = reference(saved.model, row[real][None])[0]
        torch.testing.assert_close(result[real] if by_token else result, expected, rtol=1e-4, atol=2e-5)


def test_a_classifier_that_finds_the_last_token_by_its_padding_id(tiny):
    saved = tiny("LlamaForSequenceClassification", pad_token_id=0)
    ids, mask = torch.tensor([[9, 5, 6, 7, 9]]), torch.tensor([[False, True, True, True, False]])
    torch.testing.assert_close(masked(saved, 'output="logits"')(ids, mask), saved.model(ids[:, 1:4]).logits)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("FNetModel", ""),
        ("ConvBertModel", ""),
        ("XLNetForSequenceClassification", 'output="logits"'),
        ("SiglipModel", 'component="text", output="pooled"'),
    ],
)
def test_architectures_that_cannot_ignore_padding_are_refused(tiny, refusal, name, more):
    assert "lets padding change its results" in refusal("E_PRETRAINED", masked, tiny(name), more, 16).message


def test_padding_without_a_mask_warns_once(tiny):
    model = network(f'pretrained(r"{tiny("BertModel").path}")')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = [(model(torch.tensor([ids])), len(caught))[1] for ids in ([5, 6, 7], [5, 6, 0], [5, 0, 0])]
    assert counts == [0, 1, 1] and caught[0].category is HNDLWarning and "padding id 0" in str(caught[0].message)


def test_a_mask_must_fit(tiny, refusal):
    text, kinds = 'pretrained(x, r"{}", mask=mask)', {"x": "int64"}
    refusal("E_PRETRAINED", resolve, text.format(tiny("ViTModel").path), {"x": ("B", 3, 32, 32), "mask": ("B", 3)})
    shapes = {"x": ("B", 8), "mask": ("B", 9)}
    problem = refusal("E_CONSTRAINT", resolve, text.format(tiny("BertModel").path), shapes, input_dtype=kinds)
    assert "[B, 9]" in problem.message
