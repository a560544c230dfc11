"""Record the calls of a module and its submodules."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle


@dataclass(eq=False)
class ModuleCall:
    """One call of one module. A module that runs twice has two."""

    path: str
    """The module's name in `named_modules()`, so `""` for the root."""
    module: nn.Module = field(repr=False)
    parent: ModuleCall | None = field(repr=False)
    """The recorded call that this one ran inside. It need not be of the module that holds this one."""
    args: tuple[object, ...] = field(repr=False)
    kwargs: Mapping[str, object] = field(repr=False)
    output: object = field(default=None, repr=False)
    returned: bool = False
    """False while the call runs, and for good if it raised."""

    @property
    def depth(self) -> int:
        """How many recorded calls enclose this one."""
        return 0 if self.parent is None else self.parent.depth + 1


class Recorder:
    """A context manager that records module calls. Its hooks are removed on leaving, also after an error.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    >>> with Recorder(model) as recorder:
    ...     _ = model(torch.ones(2, 4))
    >>> [(call.path, call.depth, call.output.shape[1]) for call in recorder.calls]
    [('', 0, 8), ('0', 1, 8), ('1', 1, 8)]

    Only the thread that entered is recorded, so another may go on using the same module.
    `module.forward(x)` runs no hooks, and is not recorded.

    Args:
        modules: A module, to record it and all its submodules, or the modules to record by their paths.
            A module with several paths is recorded under the first.
        before: Called as a call starts, with its inputs.
        after: Called once a call has returned, with its output. It may assign `call.output` to replace the output.
        keep_values: Whether a call still holds its inputs and output after `after` has seen them. They are the
            tensors themselves, so they take memory, and a later in-place operation changes them.
    """

    def __init__(
        self,
        modules: nn.Module | Mapping[str, nn.Module],
        *,
        before: Callable[[ModuleCall], None] | None = None,
        after: Callable[[ModuleCall], None] | None = None,
        keep_values: bool = True,
    ) -> None:
        self.calls: list[ModuleCall] = []
        """All calls so far, in the order in which they started."""
        self.current: ModuleCall | None = None
        """The innermost call that is running."""

        self._paths: dict[nn.Module, str] = {}
        if isinstance(modules, nn.Module):
            modules = hookable_modules(modules)
        for path, module in modules.items():
            self._paths.setdefault(module, path)
        self._before = before
        self._after = after
        self._keep_values = keep_values
        self._thread: int | None = None
        self._hooks: list[RemovableHandle] = []

    def __enter__(self) -> Recorder:
        # The hooks are closures because a deepcopy of the module would copy a bound method's recorder, tensors and all.
        def finish(module: nn.Module, args: object, output: object) -> object:
            call = self._running_call(module)
            return output if call is None else self._finish(call, output)

        def leave(module: nn.Module, args: object, output: object) -> None:
            if call := self._running_call(module):
                self._leave(call)

        try:
            for module, path in self._paths.items():
                self._hooks.append(module.register_forward_pre_hook(self._starter(path), with_kwargs=True))
                self._hooks.append(module.register_forward_hook(finish))
                # This one also runs if the call raises, so the nesting stays right when a parent catches the error.
                self._hooks.append(module.register_forward_hook(leave, always_call=True))
        except BaseException:  # if one module refuses a hook, the others lose theirs again
            self.__exit__()
            raise
        self._thread = threading.get_ident()
        return self

    def __exit__(self, *error: object) -> None:
        self._thread = None
        self.current = None
        while self._hooks:
            self._hooks.pop().remove()

    def _starter(self, path: str) -> Callable[..., None]:
        # `kwargs` has a default because another thread's call loses it if the hook is removed just then.
        def start(module: nn.Module, args: tuple[object, ...], kwargs: Mapping[str, object] | None = None) -> None:
            if threading.get_ident() == self._thread:
                self._start(ModuleCall(path, module, self.current, args, kwargs or {}))

        return start

    def _running_call(self, module: nn.Module) -> ModuleCall | None:
        call = self.current
        if threading.get_ident() != self._thread or call is None or call.module is not module:
            return None
        return call

    def _start(self, call: ModuleCall) -> None:
        self.calls.append(call)
        self.current = call
        if self._before:
            self._before(call)

    def _finish(self, call: ModuleCall, output: object) -> object:
        call.output = output
        call.returned = True
        if self._after:
            self._after(call)
        return call.output

    def _leave(self, call: ModuleCall) -> None:
        self.current = call.parent
        if not self._keep_values:
            call.args = ()
            call.kwargs = {}
            call.output = None


def hookable_modules(root: nn.Module) -> dict[str, nn.Module]:
    """`root` and its submodules by path, without those of `torch.jit.script`, which refuse hooks."""
    return {
        path: module for path, module in root.named_modules() if not isinstance(module, torch.jit.RecursiveScriptModule)
    }
