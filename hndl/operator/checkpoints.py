"""What HNDL needs to know about an operator whose weights come from a checkpoint outside the config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..values import FrozenDict
from .construction import Construction

if TYPE_CHECKING:
    import torch
    from torch import nn

Arguments: TypeAlias = Mapping[str, Any]
"""A node's arguments, with the inferred ones."""

AnyRegistry: TypeAlias = Any
"""The network's `hndl.Registry`. That class is built on this package, so it cannot be named here."""


class Prepared(NamedTuple):
    """A batch that `preprocess` made."""

    tensor: torch.Tensor
    mask: torch.Tensor | None = None
    """For text: true at the real tokens."""
    others: Mapping[str, torch.Tensor] = FrozenDict()
    """What the node's other ports should get, such as the segments of pairs of texts."""


class CheckpointSupport:
    """Subclass this, and declare `capabilities=Capabilities(checkpoint=YourSupport())` on the operator.

    Every member has a default, so override only what applies. `pretrained` does, in `hndl/pretrained/support.py`.
    """

    pinned_args: tuple[str, ...] = ()
    """The arguments that identify the weights. A plan that is solved again keeps the values that were inferred."""

    libraries: tuple[str, ...] = ()
    """The packages that decide the layout of its tensors. A saved model records their versions, for error messages."""

    def label(self, args: Arguments) -> str:
        """What messages call the checkpoint."""
        return "a checkpoint"

    def remarks(self, args: Arguments, registry: AnyRegistry) -> Mapping[str, str]:
        """What the table shows beside the arguments: how the checkpoint is read, where they do not say."""
        return {}

    # In the editor

    def completions(
        self, argument: str, given: Mapping[str, object], registry: AnyRegistry
    ) -> Sequence[tuple[object, str]] | None:
        """The values that the editor offers for `argument`, each with a short detail.

        `given` holds the call's other arguments, with `True` for a port that is connected by keyword. Inside a mapping,
        `argument` is `"lora."` for a key and `"lora.targets"` for that key's value. `None` leaves the choices to the
        argument's own declaration.
        """
        return None

    # In `hndl.torch.save` and `load`

    def record(self, module: nn.Module) -> dict[str, Any] | None:
        """What a saved model must hold to be rebuilt without the checkpoint.

        It has the strings `source` and `revision`, and `config`, which is a dict of JSON data or `None`.
        """
        return None

    def with_records(
        self, registry: AnyRegistry, records: Sequence[Mapping[str, Any]], state: Mapping[str, torch.Tensor] | None
    ) -> AnyRegistry:
        """A copy of `registry` with which the operator uses these records, and not its checkpoints.

        `state` is the saved state dict of the node that is about to be constructed. With `None`, the operator takes
        its weights from the checkpoint as usual.
        """
        return registry

    def can_construct(self, args: Arguments, registry: AnyRegistry) -> bool:
        """Whether the registry has all that the constructor needs. That of an unpickled plan may not."""
        return True

    def can_download(self, args: Arguments) -> bool:
        """Whether the same weights can be fetched anywhere, so that `save(hub_weights=False)` may leave them out."""
        return False

    def user_code(self, args: Arguments, registry: AnyRegistry) -> Mapping[str, object]:
        """The user's functions that the node runs, by what to call them. Loading warns if one has been redefined."""
        return {}

    # In `hndl.torch.preprocess`

    def can_preprocess(self, args: Arguments) -> bool:
        """Whether the checkpoint comes with a tokenizer, or with image or audio settings."""
        return False

    def preprocess(
        self, module: nn.Module, data: object, name: str, shape: Sequence[int | str], registry: AnyRegistry
    ) -> Prepared:
        """Turn the user's texts, images or waveforms into the network's input `name`, which has this `shape`."""
        raise NotImplementedError

    # In `plan.to_python_source`

    def construction(
        self, module: nn.Module, input_shapes: Mapping[str, Any], dtype: torch.dtype, registry: AnyRegistry
    ) -> Construction | None:
        """How an exported file makes the node's module, of which `module` is a copy on the meta device.

        With `None`, the operator is exported like any other.
        """
        return None
