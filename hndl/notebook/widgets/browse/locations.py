"""Where checkpoints are to be found. Each entry has a `source` to open or a `folder` to enter, a label and a note."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ....pretrained.completion import known_sources
from ....pretrained.request import Refusal
from ....pretrained.sources import hub
from ....pretrained.sources.layouts import MARKERS
from ....pretrained.sources.source_names import SCHEME, hub_address, local_path
from ....pretrained.state_dicts.reading import unreadable
from ....render import numbers

Entry = dict[str, str]

STARTERS = {
    "Image features": {
        "timm/resnet18.a1_in1k": "A small, quick CNN",
        "timm/resnet50.a1_in1k": "The usual trunk for detection and segmentation",
        "facebook/dinov2-small": "A self-supervised ViT, good when frozen",
    },
    "Image labels and boxes": {
        "google/vit-base-patch16-224": "A ViT with an ImageNet head",
        "facebook/detr-resnet-50": "Object detection",
    },
    "Text features": {
        "sentence-transformers/all-MiniLM-L6-v2": "Sentence embeddings",
        "google-bert/bert-base-uncased": "An encoder to fine-tune",
    },
    "Text generation": {
        "openai-community/gpt2": "The classic decoder",
        "HuggingFaceTB/SmolLM2-135M-Instruct": "A small Llama that follows instructions",
    },
    "Speech": {
        "openai/whisper-tiny": "An encoder of spectrograms",
        "facebook/wav2vec2-base-960h": "Reads raw samples",
    },
}
_WEIGHTS = (".safetensors", ".pth", ".pth.tar", ".pt", ".bin", ".ckpt")
_MOST_RESULTS = 40
_MOST_FILES = 500


def starters() -> list[Entry]:
    return [
        {"source": SCHEME + repo, "label": repo, "note": note, "group": task}
        for task, repos in STARTERS.items()
        for repo, note in repos.items()
    ]


def cached() -> list[Entry]:
    return [{"source": source, "label": source.removeprefix(SCHEME), "note": ""} for source in known_sources()]


def search(words: str) -> list[Entry]:
    entries = []
    for repo, task, downloads in hub.search(words, _MOST_RESULTS):
        notes = (str(task), f"{numbers.rounded(downloads)} downloads" if isinstance(downloads, int) else "")
        entries.append({"source": f"{SCHEME}{repo}", "label": str(repo), "note": ", ".join(filter(None, notes))})
    return entries


def files(folder: str) -> list[Entry]:
    """The checkpoints in a folder, and then the folders in it."""
    try:
        paths = sorted(path for path in local_path(folder).iterdir() if not path.name.startswith((".", "__")))
    except OSError as error:
        raise unreadable(Path(folder), error) from None
    found = []
    folders = [{"folder": _written(folder, ".."), "label": "../", "note": ""}]
    for path in paths:
        place = _written(folder, path.name)
        with contextlib.suppress(OSError, UnicodeError):
            place.encode()  # a name that is not text cannot be written in a cell
            if any((path / marker).is_file() for marker in MARKERS):
                found.append({"source": place, "label": f"{path.name}/", "note": "checkpoint folder"})
            elif path.is_dir():
                folders.append({"folder": place, "label": f"{path.name}/", "note": ""})
            elif path.name.endswith(_WEIGHTS):
                found.append({"source": place, "label": path.name, "note": numbers.size(path.stat().st_size)})
    return [*found, *folders][:_MOST_FILES]


def _written(folder: str, name: str) -> str:
    """A path as a cell gets it: with /, which works on every system."""
    return Path(os.path.normpath(Path(folder, name))).as_posix()


def is_source(word: str) -> bool:
    return respelled(word) != word or os.path.exists(os.path.expanduser(word))


def respelled(text: str) -> str:
    """What was typed, or the `hf://` name for a pasted address or a bare `owner/repo`."""
    try:
        if hub_address(text) is None:
            local_path(text)
    except Refusal as refusal:
        return next((advice.arguments["source"] for advice in refusal.advice if advice.likely), text)
    return text
