"""The `nn.Module` that holds a checkpoint's model and returns what the call asks for."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..errors import HNDLWarning
from ..tracing.meta import CPU, META, PlainAttention, RealMasks, fake_weights, without_values
from ..tracing.taps import Taps
from .backends.backend import Assembly
from .backends.transformers import without_recorders
from .checkpoint import Checkpoint
from .exported import in_precision
from .optional_imports import quiet
from .padding import move_back, to_front
from .progress import bar_class
from .request import refuse
from .selection import check_weights, samples, token_axes
from .tracing import some_ids


class Wrapper(nn.Module):
    """Its one child, `model`, is the library's or the provider's own module."""

    precision: torch.Tensor
    _real_ids = False  # for a model that was pickled without it

    def __init__(self, checkpoint: Checkpoint, axes: Sequence[int | str], masked: bool, dtype: torch.dtype) -> None:
        super().__init__()
        request = checkpoint.request
        known = checkpoint.description
        device = torch.empty(0).device  # the builder has made the target device the default
        selection = next(samples(checkpoint, axes))
        if request.provider and device != META:
            checkpoint.confirm()
        with checkpoint.working():
            if device == META:
                assembly = checkpoint.library.skeleton(selection.route, dtype)
            else:
                with CPU:
                    assembly = checkpoint.library.load(selection.route, dtype)
                check_weights(checkpoint, selection, assembly.absent)
                settle(assembly, device, checkpoint.name)
        self.model = assembly.model
        self.request = request
        self.revision = checkpoint.revision
        self.kind = known.kind
        self.configuration = checkpoint.source.config if checkpoint.source else None  # a saved model embeds it
        self.pad_id = known.pad_id
        self.max_length = known.max_length
        self.vocabulary = known.vocabulary
        self.parameter_root = _roots(assembly)
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self._run = assembly.run
        self._reads_values = assembly.reads_values
        self._field = request.field
        self._real_ids = selection.real_ids
        self._closing_id = assembly.closing_id
        self._taps = Taps(self.model.get_submodule(assembly.root), request.taps) if request.taps else None
        self._token_axes = token_axes(checkpoint) if masked else ()
        self._watches_padding = known.pad_id is not None and not masked
        trained = {name for result in selection.results for name in result.trains}
        names = (name for name, _ in self.model.named_parameters(remove_duplicate=False))
        self._unused = tuple(f"model.{name}" for name in names if name not in trained)
        self.requires_grad_(False).eval()
        if masked and device != META:
            with checkpoint.working():
                self._check_mask(checkpoint.name, assembly.closing_id)

    def unused_parameters(self) -> tuple[str, ...]:
        return self._unused

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor | tuple[torch.Tensor, ...]:
        if self._reads_values and x.is_meta:
            results = self._shapes_only(x)
        elif mask is None:
            if self._watches_padding and not torch.compiler.is_compiling():
                self._warn_of_padding(x)
            results = self._results(x, None)
        else:
            ids, real, places = to_front(x, mask, self.pad_id or 0)
            moved = zip(self._results(ids, real), self._token_axes, strict=True)
            results = [move_back(result, places, axes) for result, axes in moved]
        results = in_precision(results, self.precision.dtype)
        return tuple(results) if self.request.layers else results[0]

    def _results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        try:
            if self._taps is not None:
                return self._taps.collect(self._run, self.model, x, mask)
            return [self._run(self.model, x, mask)[self._field]]
        except IndexError as error:  # PyTorch's message names neither the id nor the limit
            self._explain_unknown_id(error, x)
            raise

    def _explain_unknown_id(self, error: IndexError, ids: torch.Tensor) -> None:
        if not self.vocabulary or type(ids) is not torch.Tensor:
            return
        unknown = ids[(ids < 0) | (ids >= self.vocabulary)]
        if len(unknown):
            problem = f"{self.request.source} has ids 0 to {self.vocabulary - 1}, but gets the id {int(unknown[0])}"
            error.args = (f"{error}: {problem}; use its own tokenizer, as hndl.torch.preprocess does",)

    def _shapes_only(self, x: torch.Tensor) -> list[torch.Tensor]:
        """Run on the meta device, for an architecture that would look at a meta tensor's values."""
        if self._real_ids:
            twin = copy.deepcopy(self)
            ids = some_ids(x.shape, self._closing_id)
            fake_weights(twin)
            with quiet(), CPU, RealMasks(), PlainAttention():
                results = twin._results(ids, torch.ones_like(ids))
        else:
            with quiet(), without_values(fake=True):
                fake = torch.ones(x.shape, dtype=x.dtype)
                results = self._results(fake, fake if self.kind == "text" else None)
        return [torch.empty(result.shape, dtype=result.dtype, device=META) for result in results]

    def _warn_of_padding(self, ids: torch.Tensor) -> None:
        if type(ids) is torch.Tensor and not torch.jit.is_tracing() and ids.eq(self.pad_id or 0).any():
            self._watches_padding = False
            message = (
                f"the ids for {self.request.source} contain its padding id {self.pad_id}, but the call has no mask, so "
                "the padding is read as text; add an input for the mask, and write pretrained(..., mask=mask)"
            )
            warnings.warn(message, HNDLWarning, stacklevel=2)

    @torch.no_grad()
    def _check_mask(self, name: str, closing_id: int | None) -> None:
        """Some architectures mix padding into the real tokens whatever the mask says. Try it once, and refuse them."""
        total = min(self.max_length or 12, 12)
        length = max(total * 2 // 3, 1)
        ids = torch.arange(total)[None] % 4 + 5
        if closing_id is not None:
            ids[0, length - 1] = closing_id
        padded_ids, real, _ = to_front(ids, torch.arange(total)[None] < length, self.pad_id or 0)
        try:
            padded = self._results(padded_ids, real)
            plain = self._results(ids[:, :length], torch.ones_like(ids[:, :length]))
        except Exception:  # it may need longer text or special tokens, which only real input has
            return
        tolerance = 1e-3 if self.precision.dtype == torch.float32 else 0.1
        for with_padding, without in zip(padded, plain):
            wanted = without.float()
            given = with_padding[tuple(map(slice, wanted.shape))].float()
            if given.shape != wanted.shape or (given - wanted).norm() > tolerance * wanted.norm():
                message = f"{name} lets padding change its results for the real tokens, even with a mask"
                raise refuse(message, "remove mask=, and batch texts of equal length or pad them as in its training")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_modules": {"model": without_recorders(self.model)}}

    def extra_repr(self) -> str:
        return repr(self.request.source)


def _roots(assembly: Assembly) -> tuple[str, ...]:
    """Parameter paths start where layer paths do, and a head's at the model, unless two would then be the same."""
    if assembly.root:
        names = [name for name, _ in assembly.model.named_parameters(remove_duplicate=False)]
        if len({name.removeprefix(f"{assembly.root}.") for name in names}) == len(names):
            return f"model.{assembly.root}", "model"
    return ("model",)


def settle(assembly: Assembly, device: torch.device, name: str) -> None:
    """Give each tensor memory of its own on `device`, since a file that it is mapped from may be written again."""
    model = assembly.model
    for path, parameter in model.named_parameters(remove_duplicate=False):
        if path in assembly.absent:  # the output does not use it, but a state dict should hold nothing random
            parameter.detach().zero_()
    total = sum(tensor.nbytes for tensor in itertools.chain(model.parameters(), model.buffers()))
    with bar_class(f"Loading {name}")(total=total) as bar:
        for tensor in itertools.chain(model.parameters(), model.buffers()):
            if device.type == "cpu":
                tensor.data = tensor.data.clone()
            elif device.type == "cuda":
                tensor.data = tensor.data.to(device)
            bar.update(tensor.nbytes)
        model.to(device)
