"""Follow the model's output through the user's loss function, and note each place where it is scored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ...tracing.functions import is_inside_transform
from .calls import argument, function_name

CLASSIFYING = {"cross_entropy", "nll_loss"}
BINARY = {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
REGRESSING = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
CRITERIA = {*CLASSIFYING, *BINARY, *REGRESSING, "kl_div"}
"""PyTorch's losses that compare a prediction with a target."""
_BY_HAND = {"sub", "mul", "log", "log_softmax", "cosine_similarity"}
"""The steps of a hand-written loss that say most about it."""
_MOVES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "getitem"),
    *("transpose", "permute", "movedim", "T", "mT", "t", "contiguous", "clone", "float", "double", "to", "cpu"),
}
"""These leave the values as they are."""
STEPS = {"round", "floor", "ceil", "trunc", "sign", "sgn"}
"""These keep a gradient, but it is always 0."""
_EXITS = {"item", "tolist", "numpy", "array", "float"}
"""These may take values out of PyTorch. `float` is both `x.float()` and `float(x)`."""


class Origin(NamedTuple):
    """Where a tensor in the loss comes from. `step` last changed its values, and is `None` for an output's own."""

    outputs: frozenset[str]
    step: str | None = None


@dataclass(eq=False)
class LossCall:
    """One call that scores the model's output. `slope` is the loss's gradient at its result."""

    function: str
    prediction: torch.Tensor
    origin: Origin
    target: torch.Tensor | None = None
    has_gradient: bool = True
    ignore_index: int = -100
    dim: int = 1
    """The axis of the classes."""
    slope: torch.Tensor | None = None

    @property
    def classes(self) -> int:
        return self.prediction.shape[self.dim] if self.prediction.dim() else 1

    @property
    def labels(self) -> torch.Tensor | None:
        """The class numbers that count, if the target holds class numbers."""
        if self.function not in CLASSIFYING or self.target is None or self.target.is_floating_point():
            return None
        return self.target[self.target != self.ignore_index]

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape that class numbers must have: the prediction's, without the axis of the classes."""
        return tuple(size for axis, size in enumerate(self.prediction.shape) if axis != self.dim)

    @property
    def has_misshapen_labels(self) -> bool:
        if self.labels is None or self.target is None:
            return False
        if self.prediction.dim() == 1:  # a single example, whose label PyTorch takes with or without an axis
            return self.target.numel() != 1
        return self.target.shape != self.label_shape

    @property
    def has_float_labels(self) -> bool:
        if self.function not in CLASSIFYING or self.target is None:
            return False
        return self.target.is_floating_point() and self.target.shape == self.label_shape

    @property
    def has_stray_labels(self) -> bool:
        labels = self.labels
        return labels is not None and bool(((labels < 0) | (labels >= self.classes)).any())

    def would_fail(self) -> bool:
        """Whether PyTorch refuses the call. A GPU refuses values by an assertion, after which CUDA is unusable."""
        if self.target is None:
            return False
        if self.function in BINARY and self.target.shape != self.prediction.shape:
            return True
        if self.function == "binary_cross_entropy":
            return not (within(self.prediction, 0, 1) and within(self.target, 0, 1))
        return self.has_float_labels or self.has_misshapen_labels or self.has_stray_labels


@dataclass
class LossTrace:
    was_used: bool = False
    """Whether the loss computed anything from the output. To ask for its shape is not enough."""
    uses: list[LossCall] = field(default_factory=list)
    cuts: list[tuple[str, Origin]] = field(default_factory=list)
    """The calls that pass values on, but no gradient."""
    swapped: str | None = None
    """A loss that was given the labels as its prediction, and the output as its target."""

    def halt(self) -> NoReturn:
        self.was_used = True
        raise LossHalted


class LossHalted(Exception):
    """The loss was stopped just before a call that would have failed."""


def within(values: torch.Tensor, low: float, high: float) -> bool:
    return bool(((values >= low) & (values <= high)).all())


class LossTracer(TorchFunctionMode):
    """Run the loss inside it. It acts on its own thread only."""

    def __init__(self, outputs: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.trace = LossTrace()
        self._origins = WeakIdKeyDictionary()
        for name, tensor in outputs.items():
            self._origins[tensor] = Origin(frozenset([name]))

    def origin(self, value: Any) -> Origin | None:
        return self._origins.get(value) if isinstance(value, torch.Tensor) else None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        traced = [tensor for tensor in _tensors([*args, *kwargs.values()]) if tensor in self._origins]
        if not traced:
            return func(*args, **kwargs)

        name = function_name(func)
        if self._is_swapped(name, args, kwargs):
            self.trace.swapped = name
            self.trace.halt()
        if use := self._use(name, args, kwargs):
            self.trace.uses.append(use)
            if use.would_fail():
                self.trace.halt()
        had_gradient = any(tensor.requires_grad for tensor in traced)
        result = func(*args, **kwargs)

        outputs = frozenset().union(*(self._origins[tensor].outputs for tensor in traced))
        origin = Origin(outputs, self._origins[traced[0]].step if name in _MOVES else name)
        made = list(_tensors([result]))
        self.trace.was_used |= bool(made) or name in _EXITS
        for tensor in made:
            self._origins[tensor] = origin
        if had_gradient and _cuts_gradient(name, made):
            self.trace.cuts.append((name if torch.is_grad_enabled() else "no_grad", origin))
        if use and result.requires_grad:
            # A hook gets the gradient at this value even if `loss *= -1` writes over it.
            result.register_hook(lambda slope: setattr(use, "slope", slope))
        return result

    def _is_swapped(self, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        if name not in CLASSIFYING | BINARY:
            return False
        prediction = argument(args, kwargs, 0, "input")
        target = argument(args, kwargs, 1, "target")
        if self.origin(prediction) is not None or self.origin(target) is None:
            return False
        return target.requires_grad and not prediction.requires_grad

    def _use(self, name: str, args: Any, kwargs: dict[str, Any]) -> LossCall | None:
        if name not in CRITERIA and name not in _BY_HAND:
            return None
        prediction = argument(args, kwargs, 0, "input")
        target = argument(args, kwargs, 1, "target")
        if name in ("log", "log_softmax"):
            target = None
        elif not isinstance(target, torch.Tensor) or not isinstance(prediction, torch.Tensor):
            return None
        elif self.origin(prediction) is None and name in REGRESSING | _BY_HAND:  # their order does not matter
            prediction, target = target, prediction
        origin = self.origin(prediction)
        if origin is None or not prediction.numel() or is_inside_transform(prediction):
            return None
        if name in _BY_HAND and self.origin(target) is not None:
            return None

        use = LossCall(name, prediction.detach().clone(), origin, None if target is None else target.detach())
        use.has_gradient = prediction.requires_grad
        use.ignore_index = kwargs.get("ignore_index", -100)
        if name == "log_softmax":
            dim = argument(args, kwargs, 1, "dim")
            use.dim = dim if isinstance(dim, int) else -1
        elif prediction.dim() < 2:
            use.dim = 0
        if name == "sub" and self.origin(args[0] if args else None) is None:
            use.function = "rsub"
        return use


def _cuts_gradient(name: str, results: list[torch.Tensor]) -> bool:
    if name in STEPS:
        return True
    if not results:
        return name in _EXITS
    is_blank = name.endswith("_like") or name.startswith("new_")  # these take only a shape from their argument
    return not is_blank and not any(tensor.requires_grad for tensor in results)


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
