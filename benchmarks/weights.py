"""Load published weights into the gallery's networks from each kind of source, and compare with the library's outputs.

The time of a load from a module is given as a ratio to one forward pass of that module at batch 2.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from hndl import gallery
from hndl.torch import Model, load_weights, network

TOLERANCE = 1e-4
"""The largest difference that counts as the same result, as a share of the largest value."""
TEXTS = ["The quick brown fox jumps over the lazy dog.", "Paris is the capital of France, and it lies on the Seine."]
_ROW = "{:11}{:31}{:22}{:>11}{:>16}  {}"


class Case(NamedTuple):
    network: str
    repository: str
    reference: nn.Module
    ours: Callable[[Model], torch.Tensor]
    theirs: Callable[[], torch.Tensor]
    others: dict[str, nn.Module]
    """The same weights in other libraries' modules."""
    config: str = ""


def _resnet(name: str) -> Case:
    images = torch.randn(2, 3, 224, 224)
    repository = f"timm/{name}.a1_in1k"
    reference = timm.create_model(f"hf-hub:{repository}", pretrained=True)
    twin = getattr(torchvision.models, name)()
    twin.load_state_dict(reference.state_dict())  # the two libraries have the same names
    others = {"torchvision": twin}
    return Case(name, repository, reference, lambda model: model(images), lambda: reference(images), others)


def _image_classifier(name: str, repository: str, config: str = "") -> Case:
    images = torch.randn(2, 3, 224, 224)
    reference = transformers.AutoModelForImageClassification.from_pretrained(repository)
    return Case(name, repository, reference, lambda model: model(images), lambda: reference(images).logits, {}, config)


def _vit() -> Case:
    """The checkpoint's configuration has an eps of 1e-12, where the paper's code and the gallery have 1e-6."""
    config = gallery.source("vit_b_16").replace("1e-6", "1e-12")
    return _image_classifier("vit_b_16", "google/vit-base-patch16-224", config)


def _bert() -> Case:
    repository = "google-bert/bert-base-uncased"
    reference = transformers.AutoModel.from_pretrained(repository)
    batch = transformers.AutoTokenizer.from_pretrained(repository)(TEXTS, TEXTS, padding=True, return_tensors="pt")
    is_real = batch["attention_mask"].bool()

    def ours(model: Model) -> torch.Tensor:
        result = model(batch["input_ids"], batch["token_type_ids"], batch["attention_mask"])
        return torch.cat([result["tokens"][is_real], result["pooled"]])

    def theirs() -> torch.Tensor:
        result = reference(**batch)
        return torch.cat([result.last_hidden_state[is_real], result.pooler_output])

    with_heads = transformers.AutoModelForPreTraining.from_pretrained(repository)
    return Case("bert_base", repository, reference, ours, theirs, {"with both heads": with_heads})


def _gpt2() -> Case:
    repository = "openai-community/gpt2"
    reference = transformers.AutoModelForCausalLM.from_pretrained(repository)
    ids = transformers.AutoTokenizer.from_pretrained(repository)(TEXTS[1:] * 2, return_tensors="pt")["input_ids"]
    return Case("gpt2", repository, reference, lambda model: model(ids), lambda: reference(ids).logits, {})


CASES: tuple[Callable[[], Case], ...] = (
    lambda: _resnet("resnet18"),
    lambda: _resnet("resnet50"),
    lambda: _image_classifier("resnet50", "microsoft/resnet-50"),
    lambda: _image_classifier("vit_b_16", "google/vit-base-patch16-224"),
    _vit,
    _bert,
    _gpt2,
)


def _sources(case: Case, folder: Path) -> Iterator[tuple[str, Any]]:
    yield "the Hub", f"hf://{case.repository}"
    yield "its safetensors file", hf_hub_download(case.repository, "model.safetensors")
    torch.save(case.reference.state_dict(), folder / "weights.pt")
    yield "torch.save", folder / "weights.pt"
    yield "the module", case.reference
    yield from case.others.items()


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@torch.no_grad()
def compare(case: Case, folder: Path) -> bool:
    case.reference.eval()
    wanted = case.theirs()
    passed = True
    for kind, source in _sources(case, folder):
        model = network(case.config or gallery.source(case.network), device="cpu").eval()
        report = load_weights(model, source)
        difference = float((case.ours(model) - wanted).abs().max() / wanted.abs().max())
        ratio = ""
        if source is case.reference:
            ratio = f"{_seconds(lambda: load_weights(model, case.reference)) / _seconds(case.theirs):.1f}×"  # noqa: B023
        name = case.network + "*" * bool(case.config)
        verdict = "" if difference <= TOLERANCE else "DIFFERS"
        print(_ROW.format(name, case.repository, kind, f"{difference:.1e}", ratio, verdict), flush=True)
        print(*(f"           {line}\n" for line in report.summary()[1:]), sep="", end="")
        passed &= difference <= TOLERANCE
    return passed


def main() -> int:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(_ROW.format("Network", "Checkpoint", "From", "Difference", "Load / forward", ""))
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(make(), Path(folder)) for make in CASES]
    print("* with the checkpoint's own eps")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
