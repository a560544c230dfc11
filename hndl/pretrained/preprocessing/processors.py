"""A checkpoint's tokenizer, or its image or audio settings."""

from __future__ import annotations

from typing import Any

from ..checkpoint import Checkpoint
from ..sources.processor_files import Kind, load_processor


def processor_of(checkpoint: Checkpoint, kind: Kind) -> Any:
    source = checkpoint.source
    assert source
    with checkpoint.working():
        return load_processor(source.processor_folders(), kind, source.config)
