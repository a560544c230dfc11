"""Networks from torchvision, timm and transformers, with random weights, and the input of each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

TORCHVISION = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
    mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1
    swin_t swin_v2_t vgg11_bn vit_b_32""".split()  # noqa: SIM905

TIMM = """beit_base_patch16_224 eca_halonext26ts mobileone_s0 cait_xxs24_224 coat_tiny convit_tiny convmixer_768_32
    convnext_atto cpubone_nano crossvit_tiny_240 csatv2 cs3darknet_focus_s cspnext_tiny davit_tiny deepseek_vit_412m
    deit_tiny_patch16_224 densenet121 dla34 dpn68 edgenext_x_small efficientformer_l1 efficientformerv2_s0 tinynet_c
    efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fasternet_t0 fastvit_t8
    focalnet_tiny_srf gcvit_xxtiny gemma4_vit_167m ghostnet_050 hardcorenas_b hgnetv2_b0 hiera_tiny_224
    hieradet_small hrnet_w18_small iformer_t inception_next_atto inception_resnet_v2 inception_v3 inception_v4
    lcnetv2_small levit_128 lowformer_b0 mambaout_femto maxvit_pico_rw_256 poolformer_s12 gmlp_ti16_224
    mobilenetv3_small_050 mobilenetv5_base mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nasnetalarge
    nest_tiny nextvit_small nf_regnet_b0 pit_ti_224 pnasnet5large pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnetx_002
    repghostnet_050 repvit_m1 res2net50_26w_4s resnest26d resnet18 resnetv2_18 rexnet_100 selecsls42
    legacy_seresnet18 sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224
    swinv2_tiny_window8_256 swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_legacy_patch16_224 tresnet_m
    twins_svt_small vgg11 visformer_tiny vit_tiny_patch16_224 vit_tiny_r_s16_p8_224 vit_srelpos_small_patch16_224
    samvit_base_patch16_224 vitamin_small_224 volo_d1_224 vovnet39a legacy_xception xception41
    xcit_nano_12_p8_224""".split()  # noqa: SIM905
"""A small model from each of timm 1.0.32's files."""

# These are made for inputs and depths that would not fit this benchmark's time or memory.
_SMALLER = {name: {"depth": 2} for name in ("deepseek_vit_412m", "gemma4_vit_167m", "qwen3_vit_88m")}
_SMALLER_INPUT = ("B", 3, 336, 336)

_TEXT = {"input_ids": "B,32:int64"}
_PAIR = {**_TEXT, "decoder_input_ids": "B,16:int64"}
_IMAGE = {"pixel_values": ("B", 3, 224, 224)}
_LAYERS = {"num_hidden_layers": 2}
_DECODER = {**_LAYERS, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8, "vocab_size": 1000}
_GROUPED = {**_DECODER, "num_key_value_heads": 2, "head_dim": 32}

TRANSFORMERS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "albert": ({**_DECODER, "num_hidden_layers": 3}, _TEXT),
    "bart": ({"encoder_layers": 2, "decoder_layers": 2, "d_model": 256}, _PAIR),
    "bert": (_LAYERS, _TEXT),
    "clip_vision_model": (_LAYERS, _IMAGE),
    "convnext": ({"depths": [1, 1, 2, 1]}, _IMAGE),
    "deberta-v2": (_DECODER, _TEXT),
    "dinov2": (_LAYERS, _IMAGE),
    "distilbert": ({"n_layers": 2}, _TEXT),
    "electra": (_LAYERS, _TEXT),
    "gemma2": (_GROUPED, _TEXT),
    "gpt2": ({"n_layer": 2}, _TEXT),
    "llama": (_GROUPED, _TEXT),
    "mixtral": (_GROUPED, _TEXT),
    "qwen3": (_GROUPED, _TEXT),
    "roberta": (_LAYERS, _TEXT),
    "segformer": ({}, _IMAGE),
    "swin": ({"depths": [2, 2, 2, 2]}, _IMAGE),
    "t5": ({"num_layers": 2, "num_decoder_layers": 2}, _PAIR),
    "vit": (_LAYERS, _IMAGE),
    "wav2vec2": (_LAYERS, {"input_values": ("B", 8000)}),
}
"""By model type: what is changed in its default configuration to make it small, and its inputs."""


class Specimen(NamedTuple):
    module: nn.Module
    inputs: tuple[Any, ...]
    keywords: dict[str, Any]


def from_torchvision(name: str) -> Specimen:
    import torchvision

    options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    side = 299 if name == "inception_v3" else 224
    return Specimen(torchvision.models.get_model(name, **options), (("B", 3, side, side),), {})


def from_timm(name: str) -> Specimen:
    import timm

    module = timm.create_model(name, **_SMALLER.get(name, {}))
    shape = _SMALLER_INPUT if name in _SMALLER else ("B", *module.pretrained_cfg["input_size"])
    return Specimen(module, (shape,), {})


def from_transformers(name: str) -> Specimen:
    import transformers

    settings, inputs = TRANSFORMERS[name]
    config = transformers.AutoConfig.for_model(name, **settings, use_cache=False)
    return Specimen(transformers.AutoModel.from_config(config), (), inputs)


LIBRARIES: dict[str, tuple[list[str], Callable[[str], Specimen]]] = {
    "torchvision": (TORCHVISION, from_torchvision),
    "timm": (TIMM, from_timm),
    "transformers": (list(TRANSFORMERS), from_transformers),
}
