"""`from_module`: write a config, check it, and keep whatever differs, until nothing does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from ...api import analyze
from ...errors import HNDLError
from ...tracing.meta import CPU
from ..example_inputs import ExampleInputs, check_module, read_inputs
from ..model import Model, module_of
from ..traces import Trace
from ..wrappers import inside_wrappers
from .checking import build_empty, fill, first_difference
from .drafts import LIMITS, STYLES, Draft, draft
from .free_axes import runs_at_a_size_that_works, with_free_axes
from .keeping import Keeping
from .observing import is_pytorch_class
from .obstacles import obstacles
from .remarks import as_comment, on_kept, on_left_out, on_limits
from .runs import Runs
from .steps import Failure
from .subject import Subject


@dataclass(frozen=True, eq=False)
class Conversion:
    """What `from_module` gives. It prints as its source."""

    source: str
    """The config, with its `# hndl:` header."""
    model: Model = field(repr=False)
    """Built from `source`, with copies of the module's weights, on its device and in its mode."""
    kept: dict[str, nn.Module]
    """The module's own parts that the config calls as they are, by the names to pass as `constants`."""
    reasons: dict[str, str]
    """Why each of those is kept."""
    unused: tuple[str, ...] = ()
    """The paths of the parameters that no result depends on. The model does not have them."""

    def __repr__(self) -> str:
        return self.source.rstrip("\n")


def from_module(module: nn.Module, *inputs: Any, **keywords: Any) -> Conversion:
    """Write a config that computes what a module does, and build it with the module's weights.

    >>> net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
    >>> from_module(net, ("B", 3, 8, 8))
    # hndl: -i B,3,8,8
    conv(8, 3, name="conv0"); relu(); flatten()
    linear(10, name="linear3")

    The result is checked against the module, at two batch sizes and in both modes. The module is left as it was.

    Args:
        module: Any module with its weights. A wrapper such as DDP or `torch.compile` is taken off.
        inputs: Its arguments: tensors or shapes, each with the batch first. Other values are passed on as they are.
        keywords: Its keyword arguments, likewise.
    """
    module = inside_wrappers(check_module(module, "from_module"))
    return convert(module, read_inputs(module, inputs, keywords))


def convert(module: nn.Module, examples: ExampleInputs, rename: Callable[[str], str] = str) -> Conversion:
    """`from_module`, where `rename` may change the names of the modules that are kept."""
    subject = Subject(module, examples)
    try:
        runs = runs_at_a_size_that_works(subject)
    except HNDLError:
        _raise_the_cause(module, examples)
        raise
    keeping = Keeping(runs, rename)
    keeping.add(obstacles(runs, subject.state))
    while True:  # each round keeps more, and `add` raises when nothing more can be kept
        outcome = _checked_draft(subject, runs, keeping.names())
        if isinstance(outcome, list):
            keeping.add(outcome)
        else:
            return _conversion(outcome, subject, keeping, runs)


def _raise_the_cause(module: nn.Module, examples: ExampleInputs) -> None:
    """A module that fails as it stands has a better explanation in its trace."""
    traced = Trace(module, examples)
    if traced.output_shape is None:
        raise HNDLError.of(traced.diagnostics) from None


def _checked_draft(subject: Subject, runs: Runs, kept: Mapping[str, str]) -> Draft | list[Failure]:
    constants = subject.parts(kept)
    for style in STYLES:
        candidate = draft(subject, runs, kept, style)
        if isinstance(candidate, list):
            return candidate
        analysis = candidate.analysis(constants)
        problem = candidate.problem(analysis)
        if problem is None and analysis.plan:
            break
    else:
        assert problem
        return [problem]
    try:
        model = build_empty(analysis.plan, CPU)
    except HNDLError as error:
        return [candidate.blame(analysis, error)]
    fill(model, candidate.network.steps, subject.starting_state)
    difference = first_difference(model, candidate.network, subject, runs)
    return list(_with_its_likes(difference, runs)) if difference else replace(candidate, model=model)


def _with_its_likes(failure: Failure, runs: Runs) -> Iterator[Failure]:
    """Other calls that run the same code would each fail in a round of their own."""

    def code(scope: Any) -> object:
        return type(scope.module), [(operation.name, operation.place) for operation in scope.operations()]

    failed = code(failure.scope)
    alike = [scope for scope in runs.large.flow.scopes if type(scope.module) is type(failure.scope.module)]
    yield failure
    if not is_pytorch_class(failure.scope.module):
        yield from (
            failure._replace(scope=scope) for scope in alike if scope is not failure.scope and code(scope) == failed
        )


def _conversion(checked: Draft, subject: Subject, keeping: Keeping, runs: Runs) -> Conversion:
    steps = checked.network.steps
    called = {step.called.path for step in steps if step.called}
    paths = {name: path for path, name in keeping.names().items() if path in called}
    kept = {name: subject.module.get_submodule(path) for name, path in paths.items()}
    reasons = {name: keeping.reasons[path] for name, path in paths.items()}
    unused = _unused_parameters(subject, checked, kept)
    checked, fixed = with_free_axes(checked, subject, keeping.names())
    remarks = [*on_kept(reasons), *on_left_out(unused, runs.training_only), *on_limits(checked.network, subject, fixed)]
    comments = [line for remark in remarks for line in as_comment(remark)]
    source = "\n".join([f"# hndl: {checked.flags}", *comments, checked.body])

    is_as_checked = not comments and subject.device == CPU and subject.dtype == torch.float32
    model = checked.model if checked.model is not None and is_as_checked else _built(source, kept, subject)
    fill(model, steps, subject.state)
    _copy_flags(model, checked, subject)
    return Conversion(source, model, kept, reasons, unused)


def _built(source: str, kept: Mapping[str, nn.Module], subject: Subject) -> Model:
    analysis = analyze(source, constants=kept, limits=LIMITS)
    if analysis.plan is None:
        raise HNDLError.of(analysis.diagnostics)
    model = build_empty(analysis.plan, subject.device)
    return model.to(torch.float64) if subject.dtype == torch.float64 else model  # no header can say that one


def _copy_flags(model: Model, checked: Draft, subject: Subject) -> None:
    """Give each layer the mode and the `requires_grad` of its original. The kept modules have theirs."""
    model.training = model.nodes.training = subject.module.training
    for node, step in zip(model.plan.nodes, checked.network.steps):
        layer = module_of(model, node)
        if step.called:
            layer.training = subject.module.get_submodule(step.called.path).training
            continue
        layer.train(subject.module.get_submodule(step.scope.path).training)
        for name, parameter in layer.named_parameters():
            parameter.requires_grad_(not subject.is_frozen(step.weights[name].path))


def _unused_parameters(subject: Subject, checked: Draft, kept: Mapping[str, nn.Module]) -> tuple[str, ...]:
    used = {id(subject.state[weight.path]) for step in checked.network.steps for weight in step.weights.values()}
    used.update(id(parameter) for module in kept.values() for parameter in module.parameters())
    return tuple(path for path, parameter in subject.module.named_parameters() if id(parameter) not in used)
