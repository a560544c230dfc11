"""Find the steps that use one parameter, and mark which are frozen."""

from __future__ import annotations

from collections.abc import Iterator

from .steps import Failure, Network, Step, Weight, common_scope
from .subject import Subject

_WITH_A_MODE = ("batch_norm", "attention", "cross_attention", "lstm", "gru")
"""`trainable=False` would also hold these in eval mode, which `requires_grad = False` does not."""


def link_shared_weights(network: Network, subject: Subject) -> Iterator[Failure]:
    """Set `owner` or `ties` on each step that uses an earlier one's weights. What cannot be shared is a failure."""
    kept = {
        id(tensor): step
        for step in network.steps
        if step.called
        for tensor in subject.module.get_submodule(step.called.path).state_dict(keep_vars=True).values()
    }
    users: dict[str, list[tuple[Step, str, Weight]]] = {}
    for step in network.steps:
        for name, weight in step.weights.items():
            if id(subject.state[weight.path]) in kept:
                yield Failure(step.scope, f"shares {weight.path} with a module that is kept")
            earlier = [user for user in users.setdefault(weight.path, []) if _overlap(user[2], weight)]
            users[weight.path].append((step, name, weight))
            if not earlier:
                continue
            owner, its_name, its_weight = earlier[0]
            if _is_same_layer(owner, step):
                step.owner = owner
            elif its_weight == weight and owner is not step and not name.startswith(("running_", "num_batches")):
                step.ties[name] = (owner, its_name)
            else:
                yield Failure(common_scope(owner.scope, step.scope), f"uses {weight.path} in two different forms")


def _overlap(first: Weight, second: Weight) -> bool:
    if first.rows is None or second.rows is None or first.transposed != second.transposed:
        return True
    return first.rows[0] < second.rows[1] and second.rows[0] < first.rows[1]


def _is_same_layer(first: Step, second: Step) -> bool:
    if first.op != second.op or first.weights != second.weights:
        return False
    if first.op == "parameter":
        return first.output.shape[1:] == second.output.shape[1:]
    return first.arguments == second.arguments


def mark_frozen(network: Network, subject: Subject) -> None:
    for step in network.steps:
        if step.weights and not step.owner and not step.ties:
            is_frozen = all(subject.is_frozen(weight.path) for weight in step.weights.values())
            step.arguments.setdefault("trainable", not is_frozen or step.op in _WITH_A_MODE)
