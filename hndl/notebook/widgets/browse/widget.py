"""The browser's state, and the two ways to change it: assignments in Python, and messages from the page."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import traitlets
from torch import nn

from ....errors import HNDLError
from ....pretrained.request import PORTS, Refusal
from ....registry import Registry, registry_or_default
from ..common.assets import script, styles
from ..common.panel import Json, Panel
from ..common.variables import registry_name
from . import locations, views
from .activation_images import paint
from .background import Lane, shown_in_cell
from .changes import IDENTITY, Work, acting, assigning, opening
from .choice import Choice
from .preview import Runner
from .provenance import provenance
from .uploads import Upload

_ARGUMENTS = ("in_channels", "options", "lora", "outputs", "attention_maps")
_STATE = (*IDENTITY, "input_shape", "layers", "output", "readout", *_ARGUMENTS, *PORTS)
_QUICK = ("toggle", "stages", "layers", "output", "readout")
"""The page's actions that need no new trace, unless there are adapters."""


class _Found(NamedTuple):
    choice: Choice | None
    view: Json
    """What the page shows of its checkpoint."""
    doubts: Sequence[str] = ()


class _Previewed(NamedTuple):
    example: object
    results: dict[str, torch.Tensor]
    painting: Json
    provenance: dict[str, str]


def browse(source: str | os.PathLike[str] | nn.Module | None = None, registry: Registry | None = None) -> Browser:
    """A widget for choosing a checkpoint and what to read from it. It fetches no weights until a preview is asked for.

    >>> widget = browse("hf://timm/resnet18.a1_in1k")  # doctest: +SKIP
    >>> widget.layers = ["layer1", "layer3"]  # doctest: +SKIP
    >>> widget.shapes  # doctest: +SKIP
    {'layer1': ('B', 64, 56, 56), 'layer3': ('B', 256, 14, 14)}

    Args:
        source: What `pretrained` takes: an `hf://` name, a folder or a file. Or a module that takes one tensor.
            Without one, the widget offers some.
        registry: Holds the providers that a state dict may be loaded into.
    """
    return Browser(source, registry)


class Browser(Panel):
    """An assignment takes effect at once, or raises `HNDLError` and changes nothing.

    `layers`, `output`, `outputs`, `attention_maps` and `readout` each say what the call returns, so setting one clears
    the others.
    """

    _esm = script("browse")
    _css = styles("browse")
    # What the page draws: the tree, the choice, the lists of sources, the preview, and each lane's progress.
    _checkpoint = traitlets.Dict().tag(sync=True)
    _picked = traitlets.Dict().tag(sync=True)
    _places = traitlets.Dict().tag(sync=True)
    _painting = traitlets.Dict().tag(sync=True)
    _status = traitlets.Dict().tag(sync=True)

    source = traitlets.Any(help="The checkpoint. Another one starts afresh, at its own usual input.")
    provider = traitlets.Any(help="The provider that a state dict is loaded into; at first, one that it fits.")
    component = traitlets.Any(help="The tower of a checkpoint that has several.")
    input_shape = traitlets.Any(help="The input's shape, starting with the batch.")
    layers = traitlets.Any((), help="The paths of the chosen submodules.")
    output = traitlets.Any(help="The chosen output of a transformers or timm checkpoint.")
    readout = traitlets.Any(help="The chosen readout of a provider.")
    outputs = traitlets.Any((), help="Several outputs, from one pass.")
    attention_maps = traitlets.Any((), help="The blocks whose attention weights are chosen.")
    subfolder = traitlets.Any(help="The folder of the source that holds the checkpoint.")
    key = traitlets.Any(help="The state dict, of a file that holds several.")
    in_channels = traitlets.Any(help="The input's channels, if they are not the checkpoint's own.")
    options = traitlets.Any(help="Values for timm.create_model, or for the transformers configuration.")
    lora = traitlets.Any(help="The adapters' settings. A rank alone may be assigned.")
    token_type_ids = traitlets.Any(False, help="Whether the cell has an input that tells a pair's texts apart.")
    decoder_input_ids = traitlets.Any(False, help="Whether the cell has an input for the decoder, which then runs.")

    def __init__(self, source: str | os.PathLike[str] | nn.Module | None, registry: Registry | None) -> None:
        self._registry = registry_or_default(registry)
        self._variable: str | None = None
        self._choice: Choice | None = None
        self._runner = Runner()
        self._example: object = None
        self._upload = Upload("")
        self._lock = threading.RLock()
        self._choosing = Lane(self._lock, functools.partial(self._show, "choice"))
        self._finding = Lane(self._lock, functools.partial(self._show, "places"))
        self._previewing = Lane(self._lock, functools.partial(self._show, "preview"))
        found = _Found(None, {})
        if source is not None:
            with shown_in_cell():
                found = self._with_view(opening(source, self._registry))
        super().__init__()
        self._places = {"starters": locations.starters(), "providers": list(self._registry.providers)}
        self._adopt(found)

    @property
    def code(self) -> str:
        """The config, without the `%%hndl` line. It is empty until there is a source and an input."""
        return self._choice.code if self._choice else ""

    @property
    def cell(self) -> str:
        """`code` under its `%%hndl` line. `resolve` and `network` take it as it is."""
        return self._choice.cell(self._variable or registry_name(self._registry)) if self._choice else ""

    @property
    def shapes(self) -> dict[str, tuple[int | str, ...]]:
        """The shape of each chosen layer, or of the output or readout."""
        return self._choice.shapes if self._choice else {}

    @property
    def stages(self) -> tuple[str, ...]:
        """The usual stage outputs, to assign to `layers`."""
        return tuple(self._checkpoint.get("stages", ()))

    def preview(self, example: object) -> dict[str, torch.Tensor]:
        """Load the weights, show what the choice gives for one image, text, waveform or tensor, and return that."""
        return self._previewing.now(self._preview_of(example), self._show_preview).results

    def close(self) -> None:
        """End the widget, and drop the model that a preview loaded. Its state can still be read."""
        if self.comm is not None:
            with self._lock:
                for lane in (self._choosing, self._finding, self._previewing):
                    lane.cancel()
                self._drop_preview()
                self._upload = Upload("")
            super().close()

    def _with_registry_called(self, variable: str | None) -> Browser:
        """`--registry` may name an attribute, which no search of the notebook's variables would find."""
        self._variable = variable
        self._adopt(_Found(self._choice, self._checkpoint, self._picked.get("doubts", ())))
        return self

    def __str__(self) -> str:
        return views.saved_text(self._choice, self.cell) if self._choice else "No checkpoint is chosen."

    def _html(self) -> str:
        body = views.saved_html(self._choice, self.cell) if self._choice else f"<p>{self}</p>"
        return f'<div class="hndl-browse">{body}</div>'

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _STATE:
            return super().__setattr__(name, value)
        work = opening(value, self._registry) if name == "source" else assigning(self._choice, name, value)
        self._choosing.now(lambda: self._with_view(work), self._adopt)

    def _with_view(self, work: Work) -> _Found:
        with self._lock:
            before = self._choice
            view = self._checkpoint if before else {}  # the first choice is made before the widget has traits
        try:
            choice = work()
        except Refusal as refusal:  # the solver would add its advice
            remedies = [refusal.diagnostics[0].help, *(advice.text for advice in refusal.advice[:1])]
            raise HNDLError(refusal.code, refusal.message, help="; ".join(filter(None, remedies))) from None
        if choice is None:
            return _Found(None, {})
        if before is None or choice.opened is not before.opened:
            view = views.checkpoint_view(choice.opened, provenance(choice.opened.checkpoint.source))
        return _Found(choice, view, choice.doubts)

    def _adopt(self, found: _Found) -> None:
        """Make a choice the present one, in the page and in the public attributes."""
        choice = found.choice
        state = _public_state(choice)
        is_same_checkpoint = self._choice and all(state[name] == getattr(self, name) for name in IDENTITY)
        self._choice = choice
        self._previewing.cancel()
        if not is_same_checkpoint:
            self._drop_preview()
        with self.hold_sync():
            self._checkpoint = found.view
            self._painting = {}
            self._picked = views.choice_view(choice, self.cell, found.doubts) if choice else {}
        self._repaint()
        with self.hold_trait_notifications():
            for name, value in state.items():
                super().__setattr__(name, value)

    def _drop_preview(self) -> None:
        self._runner = Runner()
        self._example = None

    def _show(self, lane: str, status: Json) -> None:
        self._status = {**self._status, lane: status}

    def _preview_of(self, example: object) -> Callable[[], _Previewed]:
        choice = self._choice
        runner = self._runner if self.comm else Runner()  # a closed widget keeps no model
        if choice is None or not choice.shapes:
            raise HNDLError("E_ARGUMENT", "there is nothing to preview yet", help="set .source, and .input_shape")

        def work() -> _Previewed:
            prepared, results = runner.run(choice, example)
            return _Previewed(
                example, results, paint(choice, prepared, results), provenance(choice.opened.checkpoint.source)
            )

        return work

    def _show_preview(self, done: _Previewed) -> None:
        self._painting = done.painting
        self._example = done.example
        facts = dict(self._checkpoint["facts"]) | done.provenance  # the download is now in the cache
        self._checkpoint = self._checkpoint | {"facts": list(facts.items())}

    def _receive(self, message: Json, buffers: list[memoryview]) -> None:
        """A choice is acknowledged once it has taken effect, so that the page's next action starts from it."""
        kind = message["kind"]
        value = message.get("value", "")
        if kind == "guess":  # a bare word is a source if there is one, and otherwise is searched for
            kind = "source" if locations.is_source(value) else "search"
        with self._lock:
            if kind in ("cached", "files", "search"):
                self._look(kind, value)
            elif kind in ("upload", "preview"):
                self._take_example(message, buffers)
            elif kind == "cancel":
                self._cancel(value)
            else:
                self._choose(kind, value, message)
                return
            self._acknowledge(message)

    def _look(self, kind: str, asked: str) -> None:
        finders = {
            "cached": locations.cached,
            "files": lambda: locations.files(asked),
            "search": lambda: locations.search(asked),
        }
        label = "Searching the Hub" if kind == "search" else "Looking"
        self._places = self._places | {kind: None}
        self._finding.later(label, finders[kind], functools.partial(self._list, kind, asked))

    def _take_example(self, message: Json, buffers: list[memoryview]) -> None:
        """A text comes whole. A file comes in parts, of which the last is a `preview`."""
        if buffers:
            offset = message.get("offset", 0)
            if offset == 0:
                self._upload = Upload(message.get("value") or "")
            self._upload.add(offset, buffers[0])
        if message["kind"] == "preview":
            try:
                self._preview_later(self._upload if buffers else message["value"])
            except HNDLError as error:
                self._previewing.fail(error)

    def _cancel(self, lane: str) -> None:
        {"choice": self._choosing, "places": self._finding, "preview": self._previewing}[lane].cancel()
        if lane == "preview":
            self._example = None

    def _choose(self, kind: str, value: Any, message: Json) -> None:
        def answer(took_effect: bool) -> None:
            self._acknowledge(message, refused=not took_effect)

        try:
            asked = acting(self._choice, kind, value, self._registry, message.get("provider", ""))
            work = functools.partial(self._with_view, asked)
            if kind not in _QUICK or self.lora:
                self._choosing.later("Reading", work, self._follow, answer)
                return
            self._choosing.now(work, self._follow)
        except Exception as error:  # raised in a comm's callback, it would be seen nowhere
            self._choosing.fail(error)
            answer(False)
        else:
            answer(True)

    def _follow(self, found: _Found) -> None:
        """A preview keeps up with what is picked in the page."""
        self._adopt(found)
        if self._example is not None and self.shapes:
            self._preview_later(self._example)

    def _preview_later(self, example: object) -> None:
        work = self._preview_of(example)
        self._example = example
        self._previewing.later("Preparing the example", work, self._show_preview)

    def _list(self, kind: str, asked: str, entries: list[locations.Entry]) -> None:
        self._places = self._places | {kind: {"asked": asked, "entries": entries}}


def _public_state(choice: Choice | None) -> dict[str, object]:
    state: dict[str, object] = dict.fromkeys(_STATE)
    state |= {"layers": (), "outputs": (), "attention_maps": (), **dict.fromkeys(PORTS, False)}
    if choice is None:
        return state
    request = choice.opened.request
    for name in (*IDENTITY, "in_channels", "options"):
        state[name] = getattr(request, name) or None
    state |= dict.fromkeys(request.ports, True)
    state["lora"] = choice.lora or None
    state["outputs"] = choice.outputs
    state["attention_maps"] = choice.attention_maps
    if choice.opened.sizes:
        state["input_shape"] = ("B", *choice.opened.sizes)
    state["layers"] = choice.layers
    state["readout" if request.provider else "output"] = choice.result or None
    return state
