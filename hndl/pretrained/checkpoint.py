"""A checkpoint as the solver and the builder see it: described, traced and remembered, without its weights."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..deferral import before_slow_work
from ..errors import HNDLError
from ..isolation.randomness import own_randomness
from ..registry import Provider, Registry
from ..shapes import format_shape
from . import cache
from .backends.backend import Absent, Assembly, Description, Library
from .backends.providers import Provided, provider_of, verify
from .backends.timm import Timm
from .backends.transformers import Transformers
from .optional_imports import CONSTRUCTING, quiet
from .request import Refusal, Request, gist, refuse
from .sources import locations as sources
from .sources import weights
from .sources.last_results import Outcomes
from .sources.locations import Source
from .tracing import Trace, stretch, trace

_USUAL_SIZES = {"H": 224, "W": 224, "L": 16000}
USUAL_LENGTH = 37
"""The solver probes a free length here first, so one trace serves both."""
_SHORT_TEXTS = (3, 5)
_SIZE_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError, ZeroDivisionError)
_NEEDS_VALUES = ("meta tensor", "DataDependent", "DynamicOutputShape", "data-independent")

Watcher = Callable[[Assembly], contextlib.AbstractContextManager[Any]]

EMBEDDED: weakref.WeakKeyDictionary[Registry, Mapping[Any, Callable[[Request, Registry], Checkpoint]]]
EMBEDDED = weakref.WeakKeyDictionary()
"""For the registry of a loaded model, what opens each of its checkpoints, by source and revision."""


class Checkpoint:
    """Each answer is worked out once. Those of transformers and timm are kept on disk too."""

    def __init__(self, request: Request, revision: str, library: Library, source: Source | None) -> None:
        self.request, self.revision, self.library, self.source = request, revision, library, source
        self.name = library.name
        self.fitted: list[tuple[int, ...]] = []
        """Input sizes, without the batch, that it is known to take."""
        self._answers: dict[Any, Any] = {}
        self._outcomes = Outcomes()
        self._label = request.source if source else library.name

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Run the library's code without a trace in the user's output or random state."""
        before_slow_work(f"reading {self._label}")
        self.library.prepare()
        with quiet(), own_randomness(), torch.inference_mode(False):
            yield

    def _answer(self, question: tuple[Any, ...], find: Callable[[], Any], read: Callable[[Any], Any]) -> Any:
        """`find` returns JSON data, or `None` for what cannot be known now."""
        if (answer := self._answers.get(question)) is None:
            key = self.source and [
                cache.versions(), self.revision, self.source.config, self.request.component, self.request.native_size,
                question,
            ]  # fmt: skip
            if not key or (data := cache.read(key)) is None:
                work = f"{'tracing' if question[0] == 'trace' else 'reading'} {self._label}"
                if (data := self._outcomes.of(question, work, find)) is None:
                    return None
                if key:
                    cache.write(key, data)
            answer = self._answers[question] = read(data)
        return answer

    @property
    def description(self) -> Description:
        def find() -> Any:
            try:
                with self.working():
                    return dataclasses.asdict(self.library.describe())
            except HNDLError:
                raise
            except Exception as error:
                remedy = "wrap it in a module that takes one tensor, and register that as a provider"
                raise refuse(f"{self.name} cannot be inspected ({gist(error)})", remedy, "source") from error

        return self._answer(("description",), find, lambda data: Description(**data))

    def absent(self, route: str) -> Absent:
        """The tensors that are known to be absent before the weights are read."""

        def find() -> Absent | None:
            if not self.source or self.source.header() is None:
                return None
            with self.working():
                return self.library.absent(route)

        return self._answer(("absent", route), find, dict) or {}

    def trace(self, route: str, shape: Sequence[int], taps: tuple[str, ...] = ()) -> Trace:
        """Run one route on an input of this shape, batch included. `E_CONSTRAINT` means that the shape does not fit."""
        shape = tuple(shape)
        found = self._answer(
            ("trace", route, shape, taps),
            lambda: self._trace(route, shape, taps),
            lambda data: data if isinstance(data, str) else Trace.of(data),
        )
        if isinstance(found, str):
            message = f"{self.name} cannot take the input {format_shape(('B', *shape[1:]))} ({found})"
            usual = self.usual_sizes
            remedy = f"it takes, for example, {format_shape(('B', *usual))}" if usual else "give it another shape"
            raise refuse(message, remedy, code="E_CONSTRAINT")
        return found

    def watch(self, route: str, shape: tuple[int, ...], watcher: Watcher) -> None:
        """Trace a route afresh inside `watcher(skeleton)`, perhaps twice. The architecture's errors pass unchanged."""
        with self.working():
            self._answers.setdefault(("trace", route, shape, ()), self._run(route, shape, (), watcher))

    def confirm(self) -> None:
        """Repeat the latest trace of a provider, whose code may have been edited since, as in a notebook."""
        question = next(key for key, found in reversed([*self._answers.items()]) if isinstance(found, Trace))
        before = self._answers.pop(question)
        if self.trace(*question[1:]) != before:
            self._answers.clear()
            self._outcomes.clear()
            raise refuse(f"the module of {self.name} has changed since it was traced", "resolve the source again")

    @property
    def usual_sizes(self) -> tuple[int, ...] | None:
        """An input, without the batch, that the architecture ought to take."""
        known = self.description
        length = max(_SHORT_TEXTS) if known.recurrent else min(known.max_length or USUAL_LENGTH, USUAL_LENGTH)
        usual = _USUAL_SIZES | dict(zip("HW", known.native or ())) | {"T": length}
        return None if known.axes is None else tuple(usual[a] if isinstance(a, str) else a for a in known.axes)

    def _trace(self, route: str, shape: tuple[int, ...], taps: tuple[str, ...]) -> Any:
        """A trace as data, or why this size does not fit."""
        usual = self.usual_sizes
        if self.description.recurrent and shape[1] > max(_SHORT_TEXTS):
            short = {length: self.trace(route, (shape[0], length), taps) for length in _SHORT_TEXTS}
            if stretched := stretch(short, shape[1]):
                return stretched.to_data()
        try:
            with self.working():
                return self._run(route, shape, taps).to_data()
        except HNDLError:
            raise
        except Exception as error:
            if not isinstance(error, _SIZE_ERRORS) or shape[1:] == usual or _needs_values(error):
                raise self._untraceable(error, route) from error
            if usual:  # if this fails as well, the size is not to blame
                self.trace(route, (shape[0], *usual), taps)
            return gist(error)

    def _run(
        self, route: str, shape: tuple[int, ...], taps: tuple[str, ...], watcher: Watcher = contextlib.nullcontext
    ) -> Trace:
        text = self.description.kind == "text"

        def run(real_ids: bool) -> Trace:
            skeleton = self.library.skeleton(route, torch.float32)
            # A library's trace is cached on disk, so it must not see another thread's passing default dtype.
            with CONSTRUCTING if self.source else contextlib.nullcontext(), watcher(skeleton):
                return trace(skeleton, shape, text, taps, real_ids)

        try:
            return run(real_ids=False)
        except Exception as error:
            if not text or not _needs_values(error):
                raise
        return run(real_ids=True)

    def _untraceable(self, error: Exception, route: str) -> Refusal:
        if _needs_values(error):
            message = f"{self.name} looks at its tensors' values, so its shapes cannot be found without data"
            remedy = "choose a layer= before that point, or another checkpoint"
            remedy = remedy if self.source else "remove .item(), .tolist() and branches on values from that code"
            return refuse(f"{message} ({gist(error)})", remedy, "source")
        if self.description.has_decoder and route == "head":
            message = f"this output of {self.name} comes from its decoder, which needs token ids of its own"
            return refuse(message, 'output="features" gives the encoder\'s result', "output")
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
    if opener := EMBEDDED.get(registry, {}).get((request.source, revision)):
        return opener(request, registry)
    if request.provider:
        checkpoint = open_provided(request, provider_of(request, registry), verify(request))
    else:
        checkpoint = open_published(request, sources.locate(request))
    if revision not in (None, checkpoint.revision):
        raise sources.changed(request, revision or "", checkpoint.revision)
    return checkpoint


def recorded(request: Request, registry: Registry, revision: str) -> Checkpoint:
    """The checkpoint of a resolved node, wherever its branch points today. A provider's file is not touched."""
    if opener := EMBEDDED.get(registry, {}).get((request.source, revision)):
        return opener(request, registry)
    if request.provider:
        return open_provided(request, provider_of(request, registry), revision)
    source = sources.locate(request, revision)
    if source.revision != revision:
        raise sources.changed(request, revision, source.revision)
    return open_published(request, source)


def forget() -> None:
    """Drop what this process remembers, so that the next resolve asks the Hub again."""
    open_provided.cache_clear()
    open_published.cache_clear()
    weights.forget()
    sources.forget()


@functools.lru_cache(maxsize=512)
def open_provided(request: Request, provider: Provider, digest: str) -> Checkpoint:
    return Checkpoint(request, digest, Provided(provider, request), None)


@functools.lru_cache(maxsize=512)
def open_published(request: Request, source: Source) -> Checkpoint:
    if "architecture" in source.config and source.config.get("model_type") in (None, "timm_wrapper"):
        return Checkpoint(request, source.revision, Timm(source, request), source)
    if "model_type" in source.config:
        return Checkpoint(request, source.revision, Transformers(source, request), source)
    message = f"the configuration of {source.name} has no model_type (transformers) and no architecture (timm)"
    raise refuse(message, "for other weights, register their architecture as a provider", "source")
