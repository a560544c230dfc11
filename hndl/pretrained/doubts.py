"""Warnings about a call that works, but probably does not give what its author expects."""

from __future__ import annotations

from collections.abc import Iterator

from ..operator import Advice
from ..text import listing
from ..values import literal
from .checkpoint import Checkpoint
from .request import SENTENCE
from .selection import Selection
from .sources.sentence_files import WITH_WEIGHTS

Doubt = tuple[str, Advice]


def doubts(checkpoint: Checkpoint, selection: Selection, *, chosen: bool, trains: bool) -> Iterator[Doubt]:
    """`chosen` is whether the call spells out its `output`, and `trains` whether it is unfrozen."""
    for path, times in selection.repeated.items():
        message = f"the submodule {path} runs {times} times in a pass, and this is the result of its first call"
        yield message, Advice("for a later call, choose the submodule around it")
    if not trains and any(result.is_random for result in selection.results):
        yield _of_randomness(checkpoint)
    yield from _of_sentences(checkpoint, chosen)


def _of_randomness(checkpoint: Checkpoint) -> Doubt:
    message = f"{checkpoint.name} draws random numbers even in eval mode, so this result differs from call to call"
    if steadying := checkpoint.description.steadying_options:
        options = {**checkpoint.request.options, **steadying}
        text = f"write options={literal(options)} to keep all its patches, in order"
        return message, Advice(text, arguments={"options": options})
    return message, Advice("choose a layer= before that point, or seed PyTorch before each call")


def _of_sentences(checkpoint: Checkpoint, chosen: bool) -> Iterator[Doubt]:
    request = checkpoint.request
    settings = checkpoint.source.extras.sentence if checkpoint.source else None
    if settings is None or request.chooser != "output":
        return
    advice = Advice(f'write output="{SENTENCE}"', arguments={"output": SENTENCE})
    if settings.problem:
        advice = Advice(f"that cannot be given here: {settings.problem}")
    if request.fields == ("pooled",):
        yield f'output="pooled" is not the sentence embedding that {checkpoint.name} was trained to give', advice
    learnt = [module["kind"] for module in settings.modules if module["kind"] in WITH_WEIGHTS]
    if learnt and not chosen:
        message = f"the sentence embedding of {checkpoint.name} also passes through its {listing(learnt)}, unlike this"
        yield f'{message}; write output="features" if you want the tokens', advice
