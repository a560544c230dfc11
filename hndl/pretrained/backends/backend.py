"""What transformers, timm and providers each have to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...shapes import format_shape

TAPS = "<layers>"
"""In `Architecture.routes`, stands for the results of submodules."""
OTHER = "<other>"
"""In `Architecture.routes`, stands for any output that is not listed by name."""
READS = {"text": "token ids", "image": "images", "video": "videos", "audio": "audio", "tensor": "one tensor"}
"""What each kind of checkpoint reads, for messages."""

Absent = dict[str, str]
"""The tensors that a checkpoint does not supply, each with a remark if it is there in another shape."""


@dataclass(frozen=True)
class Architecture:
    """What is known of a checkpoint before any input shape is. It is plain data, so that it can be cached."""

    kind: str
    """What it reads: `"text"`, `"image"`, `"video"`, `"audio"`, or `"tensor"` for a provider."""
    axes: Sequence[int | str] | None
    """The input's axes after the batch: a size, or a name for a free one. `None` if even the rank is open."""
    modules: Mapping[str, str]
    """The paths that `layer=` takes, each with its class's name."""
    routes: Mapping[str, Sequence[str]]
    """For each output, and for `TAPS` and `OTHER`, the ways to run the checkpoint that may give it."""
    native: Sequence[int] | None = None
    """The height and width that it was trained at."""
    patch: Sequence[int] | None = None
    """What any other height and width must be multiples of."""
    max_length: int | None = None
    vocabulary: int | None = None
    """How many token ids it has."""
    pad_id: int | None = None
    channels_last: bool = False
    recurrent: bool = False
    """Whether it steps through the tokens in Python, so that tracing a long text would take minutes."""
    has_decoder: bool = False
    """Whether it is an encoder-decoder, whose head may need ids for the decoder too."""
    guessed_sizes: Sequence[int] | None = None
    """For a provider, an input without the batch that its first weight suggests. It serves only to order layers."""


@dataclass
class Assembly:
    """A module, and one way to run it."""

    model: nn.Module
    run: Callable[[Any, torch.Tensor, torch.Tensor | None], Mapping[str, torch.Tensor]]
    """From the model, its input and a mask to the outputs by name. It must pickle."""
    root: str = ""
    """The submodule that layer paths start from."""
    absent: Absent = field(default_factory=dict)
    reads_values: bool = False
    """Whether it looks at its input's values unless they are fake tensors, so that meta tensors will not do."""
    closing_id: int | None = None
    """The token that ends a text, which some heads look for."""


class Library(ABC):
    """One checkpoint in the hands of its library. A route is one way to run it, such as with or without its head."""

    name: str
    """The checkpoint, as messages call it."""

    def prepare(self) -> None:  # noqa: B027
        """Import the library. Its logs can be silenced only once it is imported."""

    @abstractmethod
    def describe(self) -> Architecture: ...

    @abstractmethod
    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        """A new module on the meta device."""

    @abstractmethod
    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        """A new module with the weights, which may still be mapped from their file. The CPU must be the default."""

    def absent(self, route: str) -> Absent | None:
        """What `load` will find absent, if that can be told without the weights."""
        return None


def submodules(model: nn.Module) -> dict[str, str]:
    return {path: type(module).__name__ for path, module in model.named_modules() if path}


def misshapen(stored: Sequence[int], wanted: Sequence[int]) -> str:
    return f"stored as {format_shape(tuple(stored))}, not {format_shape(tuple(wanted))}"
