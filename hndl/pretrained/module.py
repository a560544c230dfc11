"""The `nn.Module` that holds a checkpoint's model and returns what the call asks for."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..errors import HNDLWarning
from ..isolation.modes import without_modes
from ..tracing.functions import has_readable_values
from ..tracing.meta import CPU, META, PlainAttention, RealMasks, fake_weights, without_values
from ..tracing.taps import Taps
from ..values import FrozenDict
from .backends.adapters import without_adapter
from .backends.backend import Assembly
from .backends.recorders import without_recorders
from .checkpoint import Checkpoint
from .exported import connected, in_precision
from .optional_imports import quiet
from .padding import run_with_padding_last, to_front
from .progress import bar_class
from .request import DECODER_IDS, TOKEN_TYPES, refuse
from .selection import check_weights, samples, token_axes
from .tracing import other_inputs, some_ids


class Wrapper(nn.Module):
    """Its one child, `model`, is the library's or the provider's own module."""

    precision: torch.Tensor
    # A model that an earlier release pickled lacks these.
    extras: Mapping[str, Any] = FrozenDict()
    separator_id: int | None = None
    _real_ids = False
    _watches_segments = False
    _longest_sentence: int | None = None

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
                assembly = checkpoint.skeleton(selection.route, dtype)
            else:
                assembly = checkpoint.load(selection.route, dtype)
                check_weights(checkpoint, selection, assembly.absent)
                settle(assembly, device, checkpoint.name)
        if request.lora and device != META:
            _draw_adapters(assembly.model)
        self.model = assembly.model
        self.request = request
        self.revision = checkpoint.revision
        self.kind = known.kind
        self.configuration: dict[str, Any] | None = None
        if source := checkpoint.source:  # a saved model embeds these
            self.configuration = source.config
            self.extras = source.extras.to_data()
            if known.reads_pairs and device != META:
                self.separator_id = source.separator_id()
            if request.wants_sentence and source.extras.sentence:
                self._longest_sentence = source.extras.sentence.max_length
        self.pad_id = known.pad_id
        self.max_length = known.max_length
        self.vocabulary = known.vocabulary
        self.parameter_root = _roots(assembly)
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self._run = assembly.run
        self._reads_values = assembly.reads_values
        self._real_ids = selection.real_ids
        self._closing_id = assembly.closing_id
        self._taps = Taps(self.model.get_submodule(assembly.root), checkpoint.taps) if checkpoint.taps else None
        self._token_axes = token_axes(checkpoint) if masked else ()
        self._watches_padding = known.pad_id is not None and not masked
        self._watches_segments = self.separator_id not in (None, known.pad_id) and TOKEN_TYPES not in request.ports
        trained = {name for result in selection.results for name in result.trains}
        names = (name for name, _ in self.model.named_parameters(remove_duplicate=False))
        self._unused = tuple(f"model.{name}" for name in names if name not in trained)
        self.requires_grad_(False).eval()
        if masked and device != META:
            with checkpoint.working():
                self._check_mask(checkpoint.name, assembly.closing_id)

    def unused_parameters(self) -> tuple[str, ...]:
        return self._unused

    def new_parameters(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if ".lora_" in name] if self.request.lora else []

    def forward(
        self,
        x: torch.Tensor,
        mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        decoder_input_ids: torch.Tensor | None = None,
    ) -> torch.Tensor | tuple[torch.Tensor, ...]:
        others = connected(token_type_ids=token_type_ids, decoder_input_ids=decoder_input_ids)
        if self._reads_values and x.is_meta:
            results = self._shapes_only(x, others)
        else:
            if not torch.compiler.is_compiling():
                self._warn_of_ids(x, mask)
            if mask is None:
                results = self._results(x, None, others)
            else:
                results = run_with_padding_last(self._results, x, mask, others, self.pad_id or 0, self._token_axes)
        results = in_precision(results, self.precision.dtype)
        return tuple(results) if self.request.returns_tuple else results[0]

    def _results(
        self, x: torch.Tensor, mask: torch.Tensor | None, others: Mapping[str, torch.Tensor]
    ) -> list[torch.Tensor]:
        try:
            if self._taps is not None:
                return self._taps.collect(self._run, self.model, x, mask, others)
            outputs = self._run(self.model, x, mask, others)
            return [outputs[field] for field in self.request.fields]
        except IndexError as error:  # PyTorch's message names neither the id nor the limit
            self._explain_unknown_id(error, x)
            raise

    def _explain_unknown_id(self, error: IndexError, ids: torch.Tensor) -> None:
        if not self.vocabulary or type(ids) is not torch.Tensor or ids.is_floating_point():
            return
        unknown = ids[(ids < 0) | (ids >= self.vocabulary)]
        if len(unknown):
            problem = f"{self.request.source} has ids 0 to {self.vocabulary - 1}, but gets the id {int(unknown[0])}"
            remedy = "the tokenizer is another's, or a token was added to it but not to the embedding table"
            error.args = (f"{error}: {problem}; {remedy}",)

    def _shapes_only(self, x: torch.Tensor, others: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Run on the meta device, for an architecture that would look at a meta tensor's values."""
        decoder_length = others[DECODER_IDS].shape[1] if DECODER_IDS in others else 0
        if self._real_ids:
            twin = copy.deepcopy(self)
            ids = some_ids(x.shape, self._closing_id)
            fake_weights(twin)
            with quiet(), CPU, RealMasks(), PlainAttention():
                results = twin._results(ids, torch.ones_like(ids), other_inputs([*others], ids, decoder_length))
        else:
            with quiet(), without_values(fake=True):
                fake = torch.ones(x.shape, dtype=x.dtype).copy_(x)
                mask = fake if self.kind == "text" else None
                results = self._results(fake, mask, other_inputs([*others], fake, decoder_length))
        shapes = [torch.empty(result.shape, dtype=result.dtype, device=META) for result in results]
        if not self._real_ids:  # this copy, like that of `x`, moves no values, but receptive fields follow it
            for shape, result in zip(shapes, results):
                shape.copy_(result.detach())
        return shapes

    def _warn_of_ids(self, ids: torch.Tensor, mask: torch.Tensor | None) -> None:
        """Warn once of each thing that the ids hold and the call has no means to pass on."""
        is_long = self._longest_sentence is not None and ids.shape[1] > self._longest_sentence
        if not (self._watches_padding or self._watches_segments or is_long) or not has_readable_values(ids):
            return
        source = self.request.source
        real = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask != 0
        if self._watches_padding and ids.eq(self.pad_id or 0).any():
            self._watches_padding = False
            _warn(
                f"the ids for {source} contain its padding id {self.pad_id}, but the call has no mask, so the padding "
                "is read as text; add an input for the mask, and write pretrained(..., mask=mask)"
            )
        if self._watches_segments and (ids.eq(self.separator_id or 0) & real).sum(1).amax() > 1:
            self._watches_segments = False
            _warn(
                f"the ids for {source} hold a second text, but the call has no token_type_ids, so both are read as "
                "the first; add an input for them, and write pretrained(..., token_type_ids=segments)"
            )
        if is_long and (longest := int(real.sum(1).amax())) > (limit := self._longest_sentence or 0):
            self._longest_sentence = None
            _warn(
                f"{source} gets a text of {longest} tokens, but was made for at most {limit}, so this is not the "
                f"vector that sentence-transformers gives; cut the text to {limit} tokens, as preprocess does"
            )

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
            padded = self._results(padded_ids, real, other_inputs(self.request.ports, ids))
            ids = ids[:, :length]
            plain = self._results(ids, torch.ones_like(ids), other_inputs(self.request.ports, ids))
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


def _warn(message: str) -> None:
    warnings.warn(message, HNDLWarning, stacklevel=3)


def _draw_adapters(model: nn.Module) -> None:
    """Loading leaves the caller's random state alone, so each node's adapters would start as the same numbers."""
    for module in model.modules():
        if hasattr(module, "reset_lora_parameters"):
            module.reset_lora_parameters("default", True)  # type: ignore[operator]


def _roots(assembly: Assembly) -> tuple[str, ...]:
    """Parameter paths start where layer paths do, and a head's at the model, unless two would then be the same."""
    if assembly.root:
        names = [name for name, _ in assembly.model.named_parameters(remove_duplicate=False)]
        if len({name.removeprefix(f"{assembly.root}.") for name in names}) == len(names):
            return f"model.{assembly.root}", "model"
    return ("model",)


def settle(assembly: Assembly, device: torch.device, name: str) -> None:
    """Move a module that has just been loaded to `device`."""
    model = assembly.model
    if assembly.absent:  # the output uses none of these, but they should hold nothing random
        for path, parameter in model.named_parameters(remove_duplicate=False):
            if without_adapter(path) in assembly.absent:
                parameter.detach().zero_()
    if device.type == "cuda":
        tensors = [*model.parameters(), *model.buffers()]
        with bar_class(f"Loading {name}")(total=sum(tensor.nbytes for tensor in tensors)) as bar:
            for tensor in tensors:
                tensor.data = tensor.data.to(device)
                bar.update(tensor.nbytes)
    with without_modes():
        if any(tensor.device != device for tensor in itertools.chain(model.parameters(), model.buffers())):
            model.to(device)
