"""The ports and arguments that change how a checkpoint runs, against transformers and timm."""

import pytest
import timm
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from hndl import HNDLWarning, analyze, ops, resolve, resolve_callable
from hndl.torch import export, network, preprocess

IDS = torch.tensor([[5, 6, 7, 8]])
PAIRS = [("red", "green blue"), ("blue blue green", "red red")]
TEXT = dict.fromkeys(("ids", "mask", "segments"), ("B", "T"))
KINDS = {"ids": "int64", "mask": "bool", "segments": "int64"}
DECODER = {"so_far": "int64"}


def image(channels=3, side=32):
    return torch.randn(2, channels, side, side, generator=torch.Generator().manual_seed(0))


def from_timm(saved, **options):
    return timm.create_model(f"local-dir:{saved.path}", pretrained=True, **options).eval()


def test_pairs_with_their_token_types(with_words, survives, device):
    saved = with_words("BertForSequenceClassification")
    text = f'pretrained(ids, r"{saved.path}", mask=mask, token_type_ids=segments, output="logits")'
    model = network(text, TEXT, input_dtype=KINDS, device=device)
    encoded = saved.tokenizer(PAIRS, padding=True, return_tensors="pt")
    inputs = preprocess(model, PAIRS)
    assert inputs["segments"].tolist() == encoded["token_type_ids"].tolist()
    assert_close(model(**inputs).cpu(), saved.model(**encoded).logits, atol=1e-4, rtol=1e-4)
    padding_first = saved.tokenizer(PAIRS, padding=True, padding_side="left", return_tensors="pt").to(device)
    moved = model(padding_first["input_ids"], padding_first["attention_mask"] != 0, padding_first["token_type_ids"])
    assert_close(moved, model(**inputs))
    assert model.plan.profile(T=8).macs > 0
    survives(model.cpu(), *(inputs[name].cpu() for name in TEXT))


def test_a_long_pair_is_cut_as_its_tokenizer_cuts_it(with_words):
    saved = with_words("BertModel")
    model = network(
        f'pretrained(ids, r"{saved.path}", token_type_ids=segments)',
        dict.fromkeys(("ids", "segments"), ("B", 6)),
        input_dtype="int64",
    )
    with pytest.warns(HNDLWarning, match="1 text had to be cut to 6"):
        inputs = preprocess(model, PAIRS)
    encoded = saved.tokenizer(PAIRS, truncation=True, max_length=6, return_tensors="pt")
    assert_close(inputs, {"ids": encoded["input_ids"], "segments": encoded["token_type_ids"]})


def test_a_second_text_without_the_port_is_told(with_words, tmp_path):
    from hndl.torch import load, save

    saved = with_words("BertModel")
    model = network(f'pretrained(r"{saved.path}")')
    save(model, tmp_path / "saved")
    model(torch.tensor([[2, 5, 5, 3]]))
    for twin in (model, load(tmp_path / "saved")):
        with pytest.warns(HNDLWarning, match="hold a second text, but the call has no token_type_ids"):
            twin(saved.tokenizer(*PAIRS[0], return_tensors="pt")["input_ids"])
    with pytest.warns(HNDLWarning, match="tells the texts of a pair apart"):
        preprocess(model, PAIRS[:1])


@pytest.mark.parametrize(
    ("name", "port", "expected"),
    [("T5Model", "token_type_ids", "takes no token_type_ids"), ("BertModel", "decoder_input_ids", "has no decoder")],
)
def test_a_port_that_the_checkpoint_lacks(tiny, refusal, name, port, expected):
    text = f'pretrained(x, r"{tiny(name).path}", {port}=x)'
    assert expected in refusal("E_PRETRAINED", resolve, text, ("B", 4), input_dtype="int64").message


@pytest.mark.parametrize("name", ["T5ForConditionalGeneration", "BartForConditionalGeneration"])
@pytest.mark.parametrize("output", ["logits", "features"])
def test_a_text_decoder(tiny, survives, name, output):
    saved = tiny(name)
    text = f'pretrained(ids, r"{saved.path}", mask=mask, decoder_input_ids=so_far, output="{output}")'
    model = network(text, {"ids": ("B", "T"), "mask": ("B", "T"), "so_far": ("B", "U")}, input_dtype="int64")
    assert model.plan.output_shape == ("B", "U", 100 if output == "logits" else 32)
    ids, mask, so_far = torch.tensor([[5, 6, 99], [7, 99, 1]]), torch.tensor([[1, 1, 1], [1, 1, 0]]), IDS.expand(2, -1)
    reference = saved.model
    if output == "features":
        reference = transformers.AutoModel.from_pretrained(saved.path)
    assert_close(model(ids, mask, so_far), reference(ids, mask, so_far)[0], atol=1e-4, rtol=1e-4)
    assert model.plan.profile(T=4, U=9).macs > model.plan.profile(T=4, U=2).macs
    survives(model, ids, mask, so_far)


def test_the_decoders_length_is_inferred_and_bounded(tiny, refusal):
    saved = tiny("WhisperForConditionalGeneration")
    text = f'pretrained(mel, r"{saved.path}", decoder_input_ids=so_far, output="logits")'
    model = network(text, {"mel": None, "so_far": None}, ("B", 4, 100))
    assert [port.shape for port in model.plan.inputs] == [("B", 8, 100), ("B", 4)]
    mel = torch.randn(1, 8, 100)
    assert_close(model(mel, IDS), saved.model(mel, decoder_input_ids=IDS).logits)
    assert resolve(text, {"mel": None, "so_far": ("B", "U")}, input_dtype=DECODER).conditions == ("U <= 20",)
    assert resolve(text, {"mel": None, "so_far": None}).output_shape == ("B", "U", 100)
    assert (
        "positions for 20"
        in refusal("E_CONSTRAINT", resolve, text, {"mel": None, "so_far": ("B", 21)}, input_dtype=DECODER).message
    )


def test_a_decoders_layers(tiny):
    saved = tiny("T5Model")
    text = f'pretrained(ids, r"{saved.path}", decoder_input_ids=so_far, layer="decoder.block.0")'
    model = network(text, {"ids": ("B", 7), "so_far": ("B", 4)}, input_dtype="int64")
    ids = torch.arange(2, 9)[None]
    expected = saved.model(ids, decoder_input_ids=IDS, output_hidden_states=True).decoder_hidden_states[1]
    assert_close(model(ids, IDS), expected)


def test_several_outputs_from_one_pass(tiny, survives):
    saved = tiny("BertForQuestionAnswering")
    text = f'start, end = pretrained(ids, r"{saved.path}", mask=mask, outputs=("start_logits", "end_logits"))'
    model = network(text, {"ids": ("B", "T"), "mask": ("B", "T")}, {"start": None, "end": None}, input_dtype="int64")
    passes = []
    hook = model["n0"].model.bert.register_forward_hook(lambda *args: passes.append(1))
    expected = saved.model(IDS)
    assert_close(model(IDS, torch.ones_like(IDS)), {"start": expected.start_logits, "end": expected.end_logits})
    assert passes == [1]
    hook.remove()
    survives(model, IDS, torch.ones_like(IDS))


def test_timms_outputs_from_one_pass(tiny_timm, survives):
    saved = tiny_timm("test_resnet")
    text = f'a, b, c = pretrained(r"{saved.path}", outputs=("logits", "features", "pooled"), native_size=False)'
    model = network(text, ("B", 3, 32, 32), dict.fromkeys("abc"))
    features = saved.model.forward_features(image())
    pooled = saved.model.forward_head(features, pre_logits=True)
    assert_close(model(image()), {"a": saved.model(image()), "b": features, "c": pooled})
    survives(model, image())


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ('outputs=("start_logits", "end_logit")', 'write "end_logits"'),
        ('outputs=("features", "end_logits")', "from one pass"),
        ('outputs=("features", "features")', "twice"),
        ('outputs=("features", "pooled"), layer="encoder"', "both say what the node returns"),
        ("attention_maps=(0, 2)", "has 2 blocks with attention, so there is no block 2"),
    ],
)
def test_wrong_choices(tiny, refusal, more, expected):
    text = f'a, b = pretrained(r"{tiny("BertForQuestionAnswering").path}", {more})'
    assert expected in str(refusal("E_PRETRAINED", resolve, text, None, dict.fromkeys("ab")))


@pytest.mark.parametrize(
    ("name", "x"), [("ViTForImageClassification", image()), ("BertModel", IDS), ("GPT2Model", IDS)]
)
def test_attention_maps_in_transformers(tiny, survives, name, x):
    saved = tiny(name)
    model = network(
        f'a, b = pretrained(r"{saved.path}", attention_maps=(0, -1))',
        ("B", *x.shape[1:]),
        dict.fromkeys("ab"),
        input_dtype=x.dtype,
    )
    maps = (
        type(saved.model).from_pretrained(saved.path, attn_implementation="eager")(x, output_attentions=True).attentions
    )
    assert_close(model(x), {"a": maps[0], "b": maps[-1]})
    survives(model, x)


def test_attention_maps_follow_padding(tiny):
    text = f'a, = pretrained(ids, r"{tiny("BertModel").path}", mask=mask, attention_maps=(1,))'
    model = network(text, {"ids": ("B", "T"), "mask": ("B", "T")}, {"a": ("B", 4, "T", "T")}, input_dtype="int64")
    padded = model(torch.tensor([[0, 0, 5, 6]]), torch.tensor([[0, 0, 1, 1]]))
    assert_close(padded[..., 2:, 2:], model(IDS[:, :2], torch.ones(1, 2, dtype=torch.int64)))


def test_attention_maps_in_timm(tiny_timm, refusal, survives):
    saved = tiny_timm("test_vit")
    text = f'a, b = pretrained(r"{saved.path}", attention_maps=(0, -1), options={{"img_size": 32}})'
    model = network(text, ("B", 3, 32, 32), dict.fromkeys("ab"))
    reference = from_timm(saved, img_size=32)
    maps = []

    def by_hand(attention, args):
        q, k, _ = attention.qkv(args[0]).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        maps.append((q @ k.mT * attention.scale).softmax(-1))

    for block in reference.blocks:
        block.attn.register_forward_pre_hook(by_hand)
    reference(image())
    assert_close(model(image()), {"a": maps[0], "b": maps[-1]})
    survives(model, image())
    text = f'a, = pretrained(r"{tiny_timm("test_resnet").path}", attention_maps=(0,))'
    assert "gives no attention maps" in refusal("E_PRETRAINED", resolve, text, None, {"a": None}).message


@pytest.mark.parametrize("channels", [1, 2, 8])
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_other_channels_in_timm(tiny_timm, refusal, survives, name, channels):
    saved = tiny_timm(name)
    text = f'pretrained(r"{saved.path}", output="logits")'
    (fix,) = refusal("E_CONSTRAINT", resolve, text, ("B", channels, 160, 160)).fixes[:1]
    assert f"in_channels={channels}" in fix.apply(text)
    model = network(fix.apply(text))
    x = image(channels, 160)
    assert_close(model(x), from_timm(saved, in_chans=channels)(x))
    survives(model, x)


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize(("name", "output"), [("ViTForImageClassification", "logits"), ("ResNetModel", "features")])
def test_other_channels_in_transformers(tiny, survives, name, output, channels):
    saved = tiny(name)
    reference = type(saved.model).from_pretrained(saved.path, num_channels=channels, ignore_mismatched_sizes=True)
    first, own = (next(m for m in model.modules() if isinstance(m, nn.Conv2d)) for model in (reference, saved.model))
    first.weight.data = timm.models.adapt_input_conv(channels, own.weight.detach().clone())
    model = network(f'pretrained(r"{saved.path}", output="{output}", in_channels={channels})', ("B", channels, 32, 32))
    assert_close(model(image(channels)), reference(image(channels))[0])
    survives(model, image(channels))


def test_channels_of_a_tower_and_of_text(tiny, refusal):
    saved = tiny("CLIPModel")
    model = network(f'pretrained(r"{saved.path}", component="vision", output="embeds", in_channels=1)')
    assert_close(
        model(image(1)),
        saved.model.get_image_features(image(1).expand(-1, 3, -1, -1)).pooler_output,
        atol=1e-4,
        rtol=1e-4,
    )
    text = f'pretrained(r"{saved.path}", component="text", in_channels=1)'
    assert "in_channels= is for images" in refusal("E_PRETRAINED", resolve, text).message


@pytest.mark.parametrize(
    ("name", "options", "side"),
    [
        ("test_resnet", {"output_stride": 8}, 160),
        ("test_vit", {"img_size": 64}, 64),
        ("test_efficientnet", {"act_layer": "relu"}, 160),
    ],
)
def test_timms_options(tiny_timm, survives, name, options, side):
    saved = tiny_timm(name)
    model = network(f'pretrained(r"{saved.path}", options={options})')
    assert model.plan.input_shape == ("B", 3, side, side)
    assert_close(model(image(3, side)), from_timm(saved, **options).forward_features(image(3, side)))
    assert f'options={{"{next(iter(options))}": ' in " ".join(str(model.plan).split())
    survives(model, image(3, side))


@pytest.mark.parametrize("options", [{"hidden_act": "relu", "layer_norm_eps": 0.1}, {"num_hidden_layers": 1}])
def test_transformers_options(tiny, survives, options):
    saved = tiny("BertModel")
    model = network(f'pretrained(r"{saved.path}", options={options})', ("B", 4), input_dtype="int64")
    assert_close(model(IDS), transformers.AutoModel.from_pretrained(saved.path, **options)(IDS)[0])
    assert not torch.allclose(model(IDS), saved.model(IDS)[0])
    survives(model, IDS)
    reordered = dict(reversed(options.items()))
    traced = resolve_callable(lambda: ops.pretrained(str(saved.path), options=reordered), ("B", 4), input_dtype="int64")
    assert traced.semantic_digest == model.plan.semantic_digest


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("test_resnet", {"output_strid": 8}, 'write "output_stride"'),
        ("test_resnet", {"output_stride": 7}, "cannot build"),
        ("test_resnet", {"in_chans": 1}, "write in_channels=1"),
        ("test_resnet", {"checkpoint_path": "x.pth"}, "cannot be set in options"),
        ("test_resnet", {"pretrained_cfg_overlay": {"file": "x.pth"}}, "cannot be set in options"),
        ("test_byobnet", {"nonsense": 1}, 'has no option "nonsense"'),
        ("test_convnext", {"nonsense": 1}, 'has no option "nonsense"'),
        ("BertModel", {"hiden_act": "relu"}, 'write "hidden_act"'),
        ("BertModel", {"hidden_size": "wide"}, "refuses these options"),
        ("BertModel", {"hidden_size": 64}, "would use random weights"),
        ("BertModel", {"attn_implementation": "someone/kernel"}, "could fetch or run code"),
        ("BertModel", {"_attn_implementation": "someone/kernel"}, "could fetch or run code"),
        ("BertModel", {"trust_remote_code": True}, "could fetch or run code"),
        ("BertModel", {"to_dict": 1}, 'has no option "to_dict"'),
        ("CLIPModel", {"hidden_act": "relu"}, 'options={"text_config": {"hidden_act": "relu"}}'),
        ("CLIPModel", {"text_config": {"hiden_act": "relu"}}, 'has no option "hiden_act"'),
        ("CLIPModel", {"text_config": {"attn_implementation": "someone/kernel"}}, "could fetch or run code"),
    ],
)
def test_wrong_options(tiny, tiny_timm, refusal, name, options, expected):
    saved = tiny_timm(name) if name.startswith("test_") else tiny(name)
    tower = 'component="text"' if name == "CLIPModel" else ""
    assert expected in str(refusal("E_PRETRAINED", network, f'pretrained(r"{saved.path}", options={options}, {tower})'))


@pytest.mark.parametrize("value", ["8", '{"a": x}', '{"a": normal()}', '("a", 1)'])
def test_options_are_plain_values(refusal, value):
    assert (
        "options"
        in refusal("E_ARGUMENT", resolve, f'pretrained(".", options={value})', ("B", 4), input_dtype="int64").message
    )


def test_a_masked_autoencoder_is_told_and_can_keep_its_patches(tiny, survives):
    saved = tiny("ViTMAEForPreTraining")
    text = f'pretrained(r"{saved.path}")'
    (warning,) = analyze(text).diagnostics
    assert "draws random numbers even in eval mode" in warning.message
    model = network(warning.fixes[0].apply(text))
    reference = transformers.ViTMAEModel.from_pretrained(saved.path, mask_ratio=0.0)(image())
    in_order = reference[0][:, 1:].gather(1, reference.ids_restore[..., None].expand(-1, -1, 32))
    assert_close(model(image())[:, 1:], in_order, atol=1e-4, rtol=1e-4)
    survives(model, image())
    assert not analyze(f'pretrained(r"{saved.path}", trainable=True)').diagnostics


class Noisy(nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.before, self.noise = nn.Linear(4, 4), noise

    def forward(self, x):
        return self.noise(self.before(x))


@pytest.mark.parametrize(
    ("noise", "is_random"),
    [
        (lambda x: x + torch.randn_like(x), True),
        (lambda x: nn.functional.dropout(x, 0.5), True),
        (lambda x: x[:, torch.randperm(4)], True),
        (lambda x: x + 0 * len([torch.rand(1)]), False),
        (nn.Sequential(nn.Dropout(), nn.RReLU()), False),
    ],
)
def test_any_frozen_node_that_draws_is_told(provide, noise, is_random):
    saved = provide(lambda: Noisy(noise))
    assert bool(analyze(saved.call(), ("B", 4), registry=saved.registry).diagnostics) == is_random
    assert not analyze(saved.call('layer="before"'), ("B", 4), registry=saved.registry).diagnostics


def test_the_new_ports_compile_and_export(tiny):
    text = (
        f'pretrained(ids, r"{tiny("BertModel", num_hidden_layers=1).path}", mask=mask, token_type_ids=segments, lora=2)'
    )
    model = network(text, TEXT, input_dtype=KINDS).eval()
    inputs = (IDS.repeat(2, 1), IDS.repeat(2, 1) < 8, IDS.repeat(2, 1) // 7)
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(*inputs), model(*inputs))
    assert_close(export(model).module()(*inputs), model(*inputs))
