"""What transformers, timm and providers each have to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ..request import Request
from ..sources.source import Source
from ..state_dicts.finding import Found, as_it_stands
from ..state_dicts.reading import Contents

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
    takes_ids: bool = False
    """Whether its input is token ids. A provider's is, if it goes into an embedding table."""
    ports: Sequence[str] = ()
    """The ports after `mask` that it can take."""
    reads_pairs: bool = False
    """Whether it was made to tell two texts apart by their `token_type_ids`."""
    decoder_length: int | None = None
    """The most tokens that its decoder has positions for."""
    own_channels: int | None = None
    """For an image model, the channels that it was trained with, whatever `in_channels` says."""
    attention_paths: Sequence[str] = ()
    """Where the library does not return attention maps: for each block, the submodule whose result is its map."""
    steadying_options: Mapping[str, Any] = field(default_factory=dict)
    """The `options` that stop it from drawing random numbers in eval mode."""


@dataclass
class Assembly:
    """A module, and one way to run it."""

    model: nn.Module
    run: Callable[..., Mapping[str, torch.Tensor]]
    """From the model, its input, a mask and the other ports' tensors to the outputs by name. It must pickle."""
    root: str = ""
    """The submodule that layer paths start from."""
    absent: Absent = field(default_factory=dict)
    reads_values: bool = False
    """Whether it looks at its input's values unless they are fake tensors, so that meta tensors will not do."""
    closing_id: int | None = None
    """The token that ends a text, which some heads look for."""
    changed_convolution: tuple[str, int] | None = None
    """The path of the convolution that `change_channels` has adapted, and the channels that it had."""
    lora: Mapping[str, Any] = field(default_factory=dict)
    """What `add_lora` was given, if the call asks for adapters."""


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
        """A new module with the weights. The CPU must be the default device."""

    def absent(self, route: str) -> Absent | None:
        """What `load` will find absent, if that can be told without the weights."""
        return None

    def option_values(self) -> dict[str, Any]:
        """The keys that `options=` may have, each with its value when it is left out."""
        return {}

    @abstractmethod
    def found(self) -> Found | None:
        """Which of its file's state dicts it takes, if that can be told without the weights."""


class Published(Library):
    """A library that makes its module from a source's configuration."""

    def __init__(self, source: Source, request: Request) -> None:
        self.source = source
        self.request = request
        self.name = source.name

    @abstractmethod
    def search(self, contents: Contents) -> Found:
        """The state dict in a file that is not just one, such as a training loop's."""

    def find_in(self, contents: Contents) -> Found:
        """A folder's own file of weights is left to the library as it stands, since that renames what it must."""
        whole = as_it_stands(contents)
        is_chosen = bool(self.request.key or self.request.config) and self.source.may_be_nested
        return self.search(contents) if whole is None or is_chosen else whole

    def found(self) -> Found | None:
        outline = self.source.outline()
        return None if outline is None else self.find_in(outline)

    def stored_shapes(self) -> dict[str, tuple[int, ...]] | None:
        if (outline := self.source.outline()) is None:
            return None
        return {name: tuple(tensor.shape) for name, tensor in self.find_in(outline).taken_from(outline).items()}

    def stored_tensors(self) -> dict[str, torch.Tensor]:
        contents = self.source.contents()
        return self.find_in(contents).taken_from(contents)


def submodules(model: nn.Module) -> dict[str, str]:
    return {path: type(module).__name__ for path, module in model.named_modules() if path}
