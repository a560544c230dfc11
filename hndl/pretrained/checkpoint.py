"""A checkpoint as the solver and the builder see it: described, traced and cached, without its weights."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..deferral import before_slow_work
from ..errors import HNDLError
from ..isolation.randomness import own_randomness
from ..registry import Provider, Registry
from ..shapes import format_shape
from ..text import shorten
from ..tracing.meta import CPU, META
from . import cache
from .backends.adapting import with_lora
from .backends.backend import Absent, Architecture, Assembly, Library
from .backends.providers import Provided, provider_of, verify
from .backends.timm import Timm
from .backends.transformers import Transformers
from .optional_imports import CONSTRUCTING, quiet
from .request import DECODER_IDS, Refusal, Request, gist, refuse
from .sources import digests, locations
from .sources.last_results import LastResults
from .sources.source import Source
from .sources.weight_files import is_for_timm
from .tracing import DECODER_LENGTH, Trace, stretch, trace

T = TypeVar("T")

_USUAL_SIZES = {"H": 224, "W": 224, "L": 16000}
USUAL_LENGTH = 37
"""The solver probes a free length here first, so one trace serves both."""
_SHORT_TEXTS = (3, 5)
_SIZE_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError, ZeroDivisionError)
_NEEDS_VALUES = ("meta tensor", "DataDependent", "DynamicOutputShape", "data-independent")

Watcher = Callable[[Assembly], contextlib.AbstractContextManager[object]]
_Question = tuple[Any, ...]
"""What is asked of a checkpoint, and the arguments: `("trace", route, shape, taps, decoder_length)`."""

EMBEDDED: weakref.WeakKeyDictionary[
    Registry, Mapping[tuple[str, str | None], Callable[[Request, Registry], Checkpoint]]
]
EMBEDDED = weakref.WeakKeyDictionary()
"""For the registry of a loaded model, what opens each of its checkpoints, by `Request.place` and revision."""


class Reading(NamedTuple):
    """What is taken from a checkpoint's file. See `Found`."""

    words: str = ""
    key: str = ""
    beside: Sequence[str] = ()


class Checkpoint:
    """Each answer is worked out once. Those of transformers and timm are kept on disk too."""

    def __init__(self, request: Request, revision: str, library: Library, source: Source | None) -> None:
        self.request = request
        self.revision = revision
        self.library = library
        self.source = source
        self.name = library.name
        self.fitted: list[tuple[int, ...]] = []
        """Input sizes, without the batch, that it is known to take."""
        self._answers: dict[_Question, Any] = {}
        self._last_results = LastResults()
        self._label = request.source if source else library.name

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Run the library's code without touching the user's output or random state."""
        before_slow_work(f"reading {self._label}")
        self.library.prepare()
        with quiet(), own_randomness(), torch.inference_mode(False):
            yield

    def _answer(self, question: _Question, find: Callable[[], object], read: Callable[[Any], T]) -> T | None:
        """Look in memory, then on disk, and only then call `find`.

        `find` returns JSON data, or `None` for what cannot be known now. `read` turns that data into the answer.
        """
        if (answer := self._answers.get(question)) is not None:
            return answer
        key = self._disk_key(question)
        data = cache.read(key) if key else None
        if data is None:
            verb = "tracing" if question[0] == "trace" else "reading"
            data = self._last_results.of(question, f"{verb} {self._label}", find)
            if data is None:
                return None
            if key:
                cache.write(key, data)
        answer = self._answers[question] = read(data)
        return answer

    def _disk_key(self, question: _Question) -> list[object] | None:
        """A provider has none, since its code may change at any time."""
        if self.source is None:
            return None
        source = self.source
        return [cache.versions(), self.revision, source.config, source.extras.to_data(), self.request.variant, question]

    @property
    def description(self) -> Architecture:
        def find() -> object:
            try:
                with self.working():
                    return dataclasses.asdict(self.library.describe())
            except HNDLError:
                raise
            except Exception as error:
                remedy = "wrap it in a module that takes one tensor, and register that as a provider"
                raise refuse(f"{self.name} cannot be inspected ({gist(error)})", remedy, "source") from error

        description = self._answer(("description",), find, lambda data: Architecture(**data))
        assert description
        return description

    def absent(self, route: str) -> Absent:
        """The tensors that are known to be absent before the weights are read."""

        def find() -> Absent | None:
            if not self.source or self.source.outline() is None:
                return None
            with self.working():
                return self.library.absent(route)

        return self._answer(("absent", route), find, dict) or {}

    @property
    def reading(self) -> Reading:
        """What is taken from its file. It raises if that holds several state dicts that fit, or is no such file."""

        def find() -> object:
            with self.working():
                found = self.library.found()
            return [found.in_words(), found.key, found.beside] if found else None

        return self._answer(("reading",), find, lambda data: Reading(*data)) or Reading()

    @property
    def option_values(self) -> dict[str, str]:
        """The keys that `options=` may have, each with its value when it is left out, in short."""

        def find() -> object:
            with self.working():
                return {name: shorten(repr(value), 40) for name, value in self.library.option_values().items()}

        return self._answer(("options",), find, dict) or {}

    @property
    def taps(self) -> tuple[str, ...]:
        """The submodules whose results the call returns, if it returns such."""
        paths = self.description.attention_paths
        if self.request.attention_maps and paths:
            return tuple(paths[index] for index in self.request.attention_maps)
        return self.request.taps

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        """A new module on the meta device."""
        return self._with_lora(self.library.skeleton(route, dtype), META)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        """A new module on the CPU, with the weights."""
        is_default = torch.empty(0).device == CPU  # each default that is set adds a Python call to each operation
        with contextlib.nullcontext() if is_default else CPU:
            return self._with_lora(self.library.load(route, dtype), CPU)

    def _with_lora(self, assembly: Assembly, device: torch.device) -> Assembly:
        if not self.request.lora:
            return assembly
        if self.source and self.source.extras.adapter:
            remedy = "merge that with peft's merge_and_unload and save the result, or train it with trainable="
            raise refuse(f"{self.name} has an adapter already", remedy, "lora")
        return with_lora(assembly, self.request.lora, self.name, device)

    def trace(
        self, route: str, shape: Sequence[int], taps: tuple[str, ...] = (), decoder_length: int = DECODER_LENGTH
    ) -> Trace:
        """Run one route on an input of this shape, batch included. `E_CONSTRAINT` means that the shape does not fit."""
        shape = tuple(shape)
        found: Trace | str | None = self._answer(
            ("trace", route, shape, taps, decoder_length),
            lambda: self._trace(route, shape, taps, decoder_length),
            lambda data: data if isinstance(data, str) else Trace.of(data),
        )
        if isinstance(found, str):
            message = f"{self.name} cannot take the input {format_shape(('B', *shape[1:]))} ({found})"
            usual = self.usual_sizes
            remedy = f"it takes, for example, {format_shape(('B', *usual))}" if usual else "give it another shape"
            raise refuse(message, remedy, code="E_CONSTRAINT")
        assert found
        return found

    def watch(self, route: str, shape: tuple[int, ...], watcher: Watcher) -> None:
        """Trace a route afresh inside `watcher(skeleton)`, perhaps twice. The architecture's errors pass unchanged."""
        with self.working():
            found = self._run(route, shape, (), DECODER_LENGTH, watcher)
        self._answers.setdefault(("trace", route, shape, (), DECODER_LENGTH), found)

    def confirm(self) -> None:
        """Repeat the latest trace of a provider, whose code may have been edited since, as in a notebook."""
        question = next(key for key, found in reversed([*self._answers.items()]) if isinstance(found, Trace))
        before = self._answers.pop(question)
        if self.trace(*question[1:]) != before:
            self._answers.clear()
            self._last_results.clear()
            raise refuse(f"the module of {self.name} has changed since it was traced", "resolve the source again")

    @property
    def usual_sizes(self) -> tuple[int, ...] | None:
        """An input, without the batch, that the architecture ought to take."""
        known = self.description
        if known.axes is None:
            return None
        usual = _USUAL_SIZES | dict(zip("HW", known.native or ()))
        if known.recurrent:  # it is traced one token at a time
            usual["T"] = max(_SHORT_TEXTS)
        else:
            usual["T"] = min(known.max_length or USUAL_LENGTH, USUAL_LENGTH)
        return tuple(usual[axis] if isinstance(axis, str) else axis for axis in known.axes)

    def _trace(self, route: str, shape: tuple[int, ...], taps: tuple[str, ...], decoder_length: int) -> object:
        """A trace as data, or why this size does not fit."""
        usual = self.usual_sizes
        if self.description.recurrent and shape[1] > max(_SHORT_TEXTS):
            short = {length: self.trace(route, (shape[0], length), taps, decoder_length) for length in _SHORT_TEXTS}
            if stretched := stretch(short, shape[1]):
                return stretched.to_data()
        try:
            with self.working():
                return self._run(route, shape, taps, decoder_length).to_data()
        except HNDLError:
            raise
        except Exception as error:
            if not isinstance(error, _SIZE_ERRORS) or shape[1:] == usual or _needs_values(error):
                raise self._untraceable(error, route) from error
            if usual:  # if this fails as well, the size is not to blame
                self.trace(route, (shape[0], *usual), taps)
            return gist(error)

    def _run(
        self,
        route: str,
        shape: tuple[int, ...],
        taps: tuple[str, ...],
        decoder_length: int,
        watcher: Watcher = contextlib.nullcontext,
    ) -> Trace:
        text = self.description.takes_ids

        def run(real_ids: bool) -> Trace:
            skeleton = self.skeleton(route, torch.float32)
            # A library's trace is cached on disk, so it must not see another thread's passing default dtype.
            with CONSTRUCTING if self.source else contextlib.nullcontext(), watcher(skeleton):
                return trace(skeleton, shape, text, taps, real_ids, self.request.ports, decoder_length)

        try:
            return run(real_ids=False)
        except Exception as error:
            if not text or not _needs_values(error):
                raise
        return run(real_ids=True)

    def _untraceable(self, error: Exception, route: str) -> Refusal:
        if _needs_values(error):
            message = f"{self.name} looks at its tensors' values, so its shapes cannot be found without data"
            if self.source:
                remedy = "choose a layer= before that point, or another checkpoint"
            else:
                remedy = "remove .item(), .tolist() and branches on values from that code"
            return refuse(f"{message} ({gist(error)})", remedy, "source")
        if self.description.has_decoder and route == "head" and not self.request.decodes:
            message = f"this output of {self.name} comes from its decoder, which needs token ids of its own"
            return refuse(message, f"add an int64 input for them, and pass it as {DECODER_IDS}=", "output")
        if self.source:
            remedy = "it may need more inputs than one tensor; wrap it in a module, and register a provider"
            return refuse(f"{self.name} cannot be run ({gist(error)})", remedy, "source")
        what = f"the readout {self.request.readout}" if self.request.readout else f"the module of {self.name}"
        remedy = "it must run on one tensor of the meta device, which has a shape but no values"
        return refuse(f"{what} failed ({gist(error)})", remedy, "readout" if self.request.readout else "provider")


def _needs_values(error: Exception) -> bool:
    return any(sign in f"{type(error).__name__} {error}" for sign in _NEEDS_VALUES)


def find(request: Request, registry: Registry, revision: str | None = None) -> Checkpoint:
    """What a call's source names now. `revision` is what a saved plan, or the call itself, says that this must be."""
    if opener := EMBEDDED.get(registry, {}).get((request.place, revision)):
        return opener(request, registry)
    if request.provider:
        checkpoint = open_provided(request, provider_of(request, registry), verify(request))
        if revision not in (None, checkpoint.revision):
            raise locations.changed(request, revision or "", checkpoint.revision)
        return checkpoint
    source = locations.locate(request)
    return open_published(request, locations.at_revision(source, request, revision or source.revision))


def recorded(request: Request, registry: Registry, revision: str) -> Checkpoint:
    """The checkpoint of a resolved node, wherever its branch points today. A provider's file is not touched."""
    if opener := EMBEDDED.get(registry, {}).get((request.place, revision)):
        return opener(request, registry)
    if request.provider:
        return open_provided(request, provider_of(request, registry), revision)
    return open_published(request, locations.recorded(request, revision))


def forget() -> None:
    """Empty this process's caches, so that the next resolve asks the Hub again."""
    open_provided.cache_clear()
    open_published.cache_clear()
    digests.forget()
    locations.forget()


@functools.lru_cache(maxsize=512)
def open_provided(request: Request, provider: Provider, digest: str) -> Checkpoint:
    return Checkpoint(request, digest, Provided(provider, request), None)


@functools.lru_cache(maxsize=512)
def open_published(request: Request, source: Source) -> Checkpoint:
    if is_for_timm(source.config):
        return Checkpoint(request, source.revision, Timm(source, request), source)
    if "model_type" in source.config:
        return Checkpoint(request, source.revision, Transformers(source, request), source)
    message = f"the configuration of {source.name} has no model_type (transformers) and no architecture (timm)"
    raise refuse(message, "for other weights, register their architecture as a provider", "source")
