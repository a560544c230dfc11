"""Watch the calls of PyTorch's functions, methods and operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from .tensors import PLAIN, all_tensors, is_tuple_of_numbers


class FunctionCall(NamedTuple):
    """A call that is about to be made. For a method, the first argument is the tensor itself."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        """One name for a function, its method and its in-place form, such as `relu`. A property has its own: `T`."""
        name = getattr(self.function, "__name__", "")
        if name == "__get__":
            descriptor = getattr(self.function, "__self__", None)
            name = getattr(descriptor, "__name__", "")
        return name.strip("_")

    def argument(self, position: int, keyword: str, default: object = None) -> Any:
        """An argument, whether it was passed by position or by keyword."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)

    def tensors(self) -> list[torch.Tensor]:
        """All tensors among the arguments, including those in a list, as `torch.cat` takes them."""
        tensors = []
        for argument in (*self.args, *self.kwargs.values()):
            if isinstance(argument, torch.Tensor):
                tensors.append(argument)
            elif type(argument) not in PLAIN and not is_tuple_of_numbers(argument):
                tensors += all_tensors(argument)
        return tensors

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class FunctionWatcher(TorchFunctionMode):
    """A context manager that passes each call of a PyTorch function on this thread to `handle`.

    >>> class Printer(FunctionWatcher):
    ...     def handle(self, call):
    ...         print(call.name)
    ...         return call.run()
    >>> x = torch.ones(2)
    >>> with Printer():
    ...     y = torch.nn.functional.relu(x + 1)
    add
    relu

    Only the outermost call is seen: not what that function calls in turn, and not what `handle` calls.
    """

    def handle(self, call: FunctionCall) -> object:
        """Make the call with `call.run()`, and return its result."""
        raise NotImplementedError

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():  # the compiler would trace `handle` into the graph
            return func(*args, **kwargs)
        return self.handle(FunctionCall(func, args, kwargs))


def is_inside_transform(tensor: torch.Tensor) -> bool:
    """Whether `vmap` or another `torch.func` transform has wrapped the tensor, so that its values cannot be read."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def has_readable_values(tensor: torch.Tensor) -> bool:
    """Whether Python may branch on a tensor's values here."""
    if type(tensor) is not torch.Tensor:  # a tracer's proxy, or a fake or distributed tensor
        return False
    if tensor.is_meta or tensor.numel() == 0 or torch.jit.is_tracing():
        return False
    if is_inside_transform(tensor):
        return False
    is_in_cuda_graph = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return not is_in_cuda_graph
