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
from ..tracing.meta import PlainAttention, RealMasks, fake_weights, without_values
from ..tracing.taps import Taps
from . import padding as masks
from .backends.backend import CPU, META, Assembly
from .backends.transformers import without_recorders
from .checkpoint import Checkpoint
from .optional_imports import quiet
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
        request, known, device = checkpoint.request, checkpoint.description, torch.empty(0).device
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
        self.request, self.revision, self.kind = request, checkpoint.revision, known.kind
        self.configuration = checkpoint.source.config if checkpoint.source else None  # a saved model embeds it
        self.pad_id, self.max_length, self.vocabulary = known.pad_id, known.max_length, known.vocabulary
        self.parameter_root = _roots(assembly)
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self._run, self._reads_values, self._field = assembly.run, assembly.reads_values, request.field
        self._real_ids, self._closing_id = selection.real_ids, assembly.closing_id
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

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        if self._reads_values and x.is_meta:
            results = self._shapes_only(x)
        elif mask is None:
            if self._watches_padding and not torch.compiler.is_compiling():
                self._warn_of_padding(x)
            results = self._results(x, None)
        else:
            ids, real, places = masks.to_front(x, mask, self.pad_id or 0)
            moved = zip(self._results(ids, real), self._token_axes, strict=True)
            results = [masks.move_back(result, places, axes) for result, axes in moved]
        if self.precision.dtype != torch.float32:  # some models return float32 whatever they compute in
            results = [r.to(self.precision.dtype) if r.dtype == torch.float32 else r for r in results]
        return tuple(results) if self.request.layers else results[0]

    def _results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        try:
            if self._taps is not None:
                return self._taps.collect(self._run, self.model, x, mask)
            return [self._run(self.model, x, mask)[self._field]]
        except IndexError as error:  # PyTorch's message names neither the id nor the limit
            if self.vocabulary and type(x) is torch.Tensor and len(odd := x[(x < 0) | (x >= self.vocabulary)]):
                problem = f"{self.request.source} has ids 0 to {self.vocabulary - 1}, but gets the id {int(odd[0])}"
                error.args = (f"{error}: {problem}; use its own tokenizer, as hndl.torch.preprocess does",)
            raise

    def _shapes_only(self, x: torch.Tensor) -> list[torch.Tensor]:
        if self._real_ids:
            twin, ids = copy.deepcopy(self), some_ids(x.shape, self._closing_id)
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
        try:
            padded = self._results(*masks.to_front(ids, torch.arange(total)[None] < length, self.pad_id or 0)[:2])
            plain = self._results(ids[:, :length], torch.ones_like(ids[:, :length]))
        except Exception:  # it may need longer text or special tokens, which only real input has
            return
        tolerance = 1e-3 if self.precision.dtype == torch.float32 else 0.1
        for mine, wanted in zip(padded, plain):
            mine, wanted = mine[tuple(map(slice, wanted.shape))].float(), wanted.float()
            if mine.shape != wanted.shape or (mine - wanted).norm() > tolerance * wanted.norm():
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
