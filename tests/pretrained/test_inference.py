"""What later layers and the declared output say about a checkpoint whose input has free axes."""

import pytest
import torch

from hndl import analyze, resolve
from hndl.deferral import deferring_slow_work
from hndl.pretrained import checkpoint, tracing
from hndl.torch import network


@pytest.mark.parametrize(("more", "output"), [("", ("B", 9, 32)), ("\nlinear()", ("B", 9, 2)), ("", ("B", "N", 32))])
def test_the_length_is_inferred_backwards(tiny, more, output):
    model = network(f'pretrained(r"{tiny("GPT2Model").path}"){more}', None, output)
    assert model.plan.input_shape == output[:2]
    assert model(torch.full((1, 9), 5)).shape == (1, 9, output[2])


def test_an_inferred_length_has_the_maximum_too(tiny, refusal):
    problem = refusal("E_CONSTRAINT", resolve, f'pretrained(r"{tiny("GPT2Model").path}")', None, ("B", 65, 32))
    assert "has positions for 64 tokens, but gets [B, 65]" in problem.message


def test_a_pooled_output_leaves_the_length_free(tiny):
    plan = resolve(f'pretrained(r"{tiny("BertModel").path}", output="pooled")', None, ("B", 32))
    assert plan.input_shape == ("B", "T")


@pytest.mark.parametrize(
    ("kind", "output", "expected"),
    [
        ("text", ("B", 5), "gives 3 axes, but output_shape needs 2"),
        ("text", ("B", None, 5), "gives 32 on axis 2"),
        ("image", ("B", 5), "gives 4 axes, but output_shape needs 2"),
        ("image", ("B", 5, None, None), "gives the channel count 96"),
        ("image", ("B", 96, 3, 3), "gives varies with [B, 3, H, W], but must be 3"),
        ("image", ("B", 96, 5, 5), "gives varies with [B, 3, H, W], but must be 5"),
    ],
)
def test_a_conflict_takes_few_traces(tiny, tiny_timm, tmp_path, monkeypatch, refusal, kind, output, expected):
    saved, traced = tiny("GPT2Model") if kind == "text" else tiny_timm("test_resnet"), []
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(checkpoint, "trace", lambda *args: traced.append(args[1]) or tracing.trace(*args))
    text = f'pretrained(r"{saved.path}", native_size=False)'
    problem = refusal("E_CONSTRAINT", resolve, text, None, output)
    assert expected in problem.message and not any("seen at" in note for note in problem.notes)
    assert 1 <= len(traced) <= 2
    with deferring_slow_work() as put_off:
        assert analyze(text, None, output).errors[0].message == problem.message and put_off == []


@pytest.mark.parametrize("wrong", [100, -1])
def test_an_id_outside_the_vocabulary(tiny, wrong):
    model = network(f'pretrained(r"{tiny("GPT2Model").path}")')
    with pytest.raises(IndexError, match=f"has ids 0 to 99, but gets the id {wrong}; the tokenizer is another's"):
        model(torch.tensor([[99, wrong]]))


def test_a_checkpoints_tokens_are_not_taken_for_channels(tiny):
    text = f'pretrained(r"{tiny("BertModel").path}"'
    assert (
        "the tokens of pretrained"
        in analyze(f"{text}); conv1d(4, 3)", ("B", 9), input_dtype="int64").diagnostics[0].message
    )
    assert not analyze(f'{text}, output="pooled"); batch_norm()', ("B", 32), input_dtype="int64").diagnostics
