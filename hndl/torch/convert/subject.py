"""The module that is being converted: copies of it that can be run freely, and inputs for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from ...caching import cached_property
from ...errors import HNDLError
from ...shapes import format_shape
from ...text import listing
from ...tracing.meta import CPU
from ..example_inputs import ExampleInputs, ExampleTensor, map_examples
from ..traces.copies import ChangedCopy

SMALL_BATCH = 2
LARGE_BATCH = 3
"""The run at this size is the one that is translated."""

_NUDGE = 0.05


class Inputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Subject:
    """The module, with the example inputs that it is converted at."""

    def __init__(self, module: nn.Module, examples: ExampleInputs) -> None:
        _check_module(module)
        if not examples.tensors:
            remedy = 'give its shape, as in from_module(net, ("B", 3, 224, 224)) or %hndl import net -i B,3,224,224'
            raise HNDLError("E_ARGUMENT", f"converting {type(module).__name__} takes an example input", help=remedy)
        self.module = module
        self.dtype = _dtype_of(module, examples)
        self.device = next((tensor.device for tensor in self.state.values()), CPU)
        self.examples = examples
        self._generator = torch.Generator().manual_seed(0)
        self._template = ChangedCopy(module, self._for_checks).module
        self.resize(examples.sizes)

    def resize(self, sizes: Mapping[str, int]) -> None:
        """Give the inputs' named axes these sizes from now on."""
        self.sizes = sizes
        self._inputs = Inputs(*map_examples((self.examples.args, dict(self.examples.kwargs)), self._larger_batch))

    @cached_property
    def state(self) -> dict[str, torch.Tensor]:
        return state_of(self.module)

    def is_frozen(self, path: str) -> bool:
        return not self.state[path].requires_grad

    def copy(self) -> nn.Module:
        """A float32 copy on the CPU, with buffers of its own. All copies start alike."""
        return ChangedCopy(self._template, lambda each: each if isinstance(each, nn.Parameter) else each.clone()).module

    def parts(self, names: Mapping[str, str]) -> dict[str, nn.Module]:
        """Those of a new copy, by their names. `names` has one for each path that is wanted."""
        copy = self.copy() if names else self._template
        return {name: copy.get_submodule(path) for path, name in names.items()}

    @cached_property
    def starting_state(self) -> dict[str, torch.Tensor]:
        """The weights that each copy starts with."""
        return state_of(self._template)

    def inputs(self, batch: int) -> Inputs:
        """New tensors each time, since a module may write to its input."""
        return Inputs(*_mapped(tuple(self._inputs), lambda tensor: tensor[:batch].clone()))

    def _for_checks(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        copy = tensor.detach().to(CPU, dtype, copy=True)
        if not isinstance(tensor, nn.Parameter):
            return copy
        if copy.is_floating_point() and is_uniform(copy):
            # A gain that starts at 0 would hide all that comes before it, and a bias of 0 that it is missing.
            copy += _NUDGE * torch.randn(copy.shape, generator=self._generator, device=CPU)
        return nn.Parameter(copy, requires_grad=False)

    def _larger_batch(self, example: ExampleTensor) -> torch.Tensor:
        """The user's first examples. They must differ from each other, or a network could mix them unnoticed."""
        sizes = example.sized(self.sizes)
        if not sizes or 0 in sizes or not isinstance(example.shape[0], str) or example.shape[0] in example.shape[1:]:
            message = f"an input has the shape {format_shape(example.shape)}, but in a config each has the batch first"
            remedy = "give all inputs one first size, or wrap the module in one that makes this tensor itself"
            raise HNDLError("E_CONVERSION", message, help=remedy)
        dtype = example.dtype if example.dtype and not example.dtype.is_floating_point else torch.float32
        shape = (LARGE_BATCH, *sizes[1:])
        tensor = example.given
        if tensor is None or tensor.is_meta or is_uniform(tensor):
            if dtype == torch.float32:
                return torch.randn(shape, generator=self._generator, device=CPU)
            flags = torch.randint(2, shape, generator=self._generator, device=CPU)
            if len(shape) > 1 and shape[-1] > 1:  # a mask must leave something to see, whichever value hides
                flags[..., 1] = 1 - flags[..., 0]
            return flags.to(dtype)
        given = tensor.detach()[:LARGE_BATCH].to(CPU, dtype)
        rolled = [given[:1].roll(shift) for shift in range(1, LARGE_BATCH - len(given) + 1)]
        return torch.cat([given, *rolled])


def state_of(module: nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers, under each of their paths."""
    return dict((*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)))


def is_uniform(tensor: torch.Tensor) -> bool:
    """Whether it has one value throughout."""
    if not tensor.numel():
        return False
    first = tensor[(0,) * tensor.dim()]
    return bool(first == tensor[(-1,) * tensor.dim()]) and bool((tensor == first).all())


def _mapped(holder: Any, change: Any) -> Any:
    if isinstance(holder, torch.Tensor):
        return change(holder)
    if type(holder) in (tuple, list):
        return type(holder)(_mapped(item, change) for item in holder)
    if isinstance(holder, Mapping):
        return {key: _mapped(item, change) for key, item in holder.items()}
    return holder


def _check_module(module: nn.Module) -> None:
    name = type(module).__name__
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        message = f"{name} has TorchScript in it, whose operations cannot be watched"
        raise HNDLError("E_CONVERSION", message, help="pass the module that it was made from")
    tensors = state_of(module).values()
    if any(map(nn.parameter.is_lazy, tensors)):
        message = f"{name} is lazy, so the sizes of its weights are not known yet"
        raise HNDLError("E_CONVERSION", message, help="run it once, and then convert it")
    if any(tensor.is_meta for tensor in tensors):
        message = f"{name} is on the meta device, but a conversion is checked on the module's values"
        remedy = "make it on the CPU or a GPU, with fewer layers if it is large; trace() needs no values"
        raise HNDLError("E_CONVERSION", message, help=remedy)


def _dtype_of(module: nn.Module, examples: ExampleInputs) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()}
    dtypes = dtypes or {each.dtype for each in examples.tensors if each.dtype and each.dtype.is_floating_point}
    if len(dtypes) > 1:
        names = listing(sorted(str(dtype).removeprefix("torch.") for dtype in dtypes))
        message = f"{type(module).__name__} mixes {names}, but a config has one dtype"
        raise HNDLError("E_CONVERSION", message, help="convert it first, with .float()")
    return dtypes.pop() if dtypes else torch.float32
