"""Shorthands that several test files share."""

import contextlib
import json
from pathlib import Path

import pytest
import torch

from hndl import HNDLError, resolve

ROOT = Path(__file__).parents[2]


def cases(name):
    rows = map(json.loads, (ROOT / "tests" / "cases" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines())
    return [pytest.param(row, id=row["name"]) for row in rows]


def need_torch(version, purpose):
    if torch.__version__ < version:
        pytest.skip(f"{purpose} needs PyTorch {version} or later")


def link(path, target):
    """Windows makes links only for an administrator, or in its developer mode."""
    with contextlib.suppress(OSError):
        path.symlink_to(target, target_is_directory=Path(target).is_dir())
    if not path.is_symlink():
        pytest.skip("this system does not make symbolic links")


def raised(function, *args, **kwargs):
    with pytest.raises(HNDLError) as caught:
        function(*args, **kwargs)
    return caught.value


def refusal(source, input_shape=("B", 4), output_shape=None, **options):
    return raised(resolve, source, input_shape, output_shape, **options)


def ids(plan):
    return [node.id for node in plan.nodes]


def real_shapes(model, inputs):
    """Each node's output shapes in a real forward pass."""
    seen, hooks = {}, []
    for node in model.plan.nodes:

        def record(module, args, result, node=node):
            tensors = result if isinstance(result, tuple | list) else [result]
            seen[node.id] = {port: tuple(tensor.shape) for port, tensor in zip(node.output_shapes, tensors)}

        hooks.append(model[node.id].register_forward_hook(record))
    model(**inputs)
    for hook in hooks:
        hook.remove()
    return seen


def planned_shapes(plan, **sizes):
    """Each node's planned shapes at these sizes. Python evaluates the text, independently of the solver."""

    def evaluate(shape):
        return tuple(eval(str(size), {}, sizes) for size in shape)

    return {node.id: {port: evaluate(shape) for port, shape in node.output_shapes.items()} for node in plan.nodes}
