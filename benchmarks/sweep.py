"""Resolve the default configurations of popular transformers model types and timm families. Nothing is downloaded.

    python benchmarks/sweep.py            # all of them
    python benchmarks/sweep.py bert vit   # some

Each is resolved with no input shape given, so the checkpoint fixes what it can and the other axes are free. The
parameter count, which builds the node on the meta device, has to succeed too.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from hndl import analyze
from hndl.torch import parameter_counts

TRANSFORMERS = """albert audio-spectrogram-transformer bart beit bert bloom camembert clip convnext deberta-v2 deit detr
    dinov2 distilbert electra esm falcon gemma gemma2 gpt2 gpt_neo gpt_neox gptj hubert llama longformer mamba marian
    mistral mixtral mobilenet_v2 modernbert mpnet mt5 opt phi phi3 qwen2 qwen3 qwen3_moe resnet roberta segformer siglip
    swin t5 videomae vit wav2vec2 wavlm whisper xlm-roberta xlnet""".split()  # noqa: SIM905
TIMM = """beit_base_patch16_224 cait_xxs24_224 coatnet_0_rw_224 convmixer_768_32 convnext_tiny convnextv2_atto
    cspdarknet53 davit_tiny deit_tiny_distilled_patch16_224 deit3_small_patch16_224 densenet121 dla34 dm_nfnet_f0 dpn68
    edgenext_xx_small efficientformer_l1 efficientnet_b0 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8 ghostnet_100
    hiera_tiny_224 hrnet_w18_small inception_v3 levit_128s mambaout_femto maxvit_tiny_tf_224 mixer_b16_224
    mobilenetv2_100 mobilenetv3_large_100 mobilenetv4_conv_small mobilevit_xs poolformer_s12 pvt_v2_b0 regnety_002
    repvgg_a0 res2net50_26w_4s resnest14d resnet18 resnetv2_50 resnext50_32x4d rexnet_100 swin_tiny_patch4_window7_224
    swinv2_tiny_window8_256 tf_efficientnetv2_s tiny_vit_5m_224 vgg16 vit_base_patch16_224 xception41
    xcit_nano_12_p16_224""".split()  # noqa: SIM905

_TOWERS = {"clip": "vision", "siglip": "text"}
# ESM's default configuration leaves these out, and cannot be built without them.
_SETTINGS = {"esm": {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32}}


def write_config(name: str, folder: Path) -> None:
    if name in TIMM:
        import timm

        settings = timm.get_pretrained_cfg(name).to_dict(remove_source=True)
        (folder / "config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": settings}))
    else:
        import transformers

        transformers.AutoConfig.for_model(name, **_SETTINGS.get(name, {})).save_pretrained(folder)


def attempt(name: str) -> tuple[bool, str]:
    """Whether it resolves, with its shapes or its error."""
    with tempfile.TemporaryDirectory() as folder:
        write_config(name, Path(folder))
        analysis = analyze(f"pretrained({json.dumps(folder)}, component={json.dumps(_TOWERS.get(name, ''))})")
        if (plan := analysis.plan) is None:
            return False, analysis.errors[0].message.replace(folder, name)
        parameters = sum(parameter_counts(plan).values())
        return True, f"{plan.input_shape} -> {plan.output_shape}, {parameters:,} parameters"


def main(chosen: list[str]) -> None:
    for library, names in (("transformers", TRANSFORMERS), ("timm", TIMM)):
        failed, names = [], [name for name in names if name in (chosen or names)]
        for name in names:
            start = time.perf_counter()
            resolved, text = attempt(name)
            failed += [] if resolved else [name]
            print(
                f"{'ok  ' if resolved else 'FAIL'} {name:32} {time.perf_counter() - start:5.1f} s  {text}", flush=True
            )
        print(f"{library}: {len(names) - len(failed)} of {len(names)} resolve; not: {', '.join(failed) or 'none'}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HNDL_CACHE_DIR"] = cache
        main(sys.argv[1:])
