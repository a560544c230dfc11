"""The errors for a load that would fall short."""

from __future__ import annotations

from ...errors import HNDLError
from ...text import count, listing
from ...values import literal
from .report import with_reasons
from .transfers import Transfer

_MOST_NOTES = 6
_LENIENT = "call load_weights with strict=False to load the rest"


def check_complete(transfer: Transfer, *, new_head: bool = False) -> None:
    """With `new_head`, the model may end in layers that the source lacks."""
    matching = transfer.matching
    source = transfer.report.source
    explained = set(matching.doubts)
    if new_head and (transfer.writes or matching.doubts):
        explained |= matching.unfilled.keys() - matching.feeding - matching.crossed
    names = {entry.name for layer in explained for entry in layer.entries.values()}
    # A layer that is missing comes first, since it is often why others are in doubt.
    faults = {name: reason for name, reason in transfer.faults.items() if name not in names}
    if faults:
        message = f"{source} has nothing for {count(len(faults), 'tensor')} of the model"
        notes = _at_most(with_reasons(faults))
        change = (
            "give concat its tensors in the source's order" if matching.crossed else "make the model match the source"
        )
        remedy = f"{change}, or {_LENIENT}"
        raise HNDLError("E_WEIGHTS", message, notes=(*notes, *transfer.report.notes), help=remedy)
    if matching.doubts:
        raise _in_doubt(transfer)
    if transfer.lacking:
        message = f"the model has no place for {listing(transfer.lacking, most=4)} of {source}"
        note = "only a head may be left over, since the model would otherwise compute something else"
        remedy = f"make the model match the source, or {_LENIENT}"
        raise HNDLError("E_WEIGHTS", message, notes=(note, *transfer.report.notes), help=remedy)


def _in_doubt(transfer: Transfer) -> HNDLError:
    matching = transfer.matching
    labels = [layer.label for layer in matching.doubts]
    message = f"it is not certain what {listing(labels, most=4)} should take from {transfer.report.source}"
    notes = _at_most([f"{layer.label}: {matching.unfilled[layer]}" for layer in matching.doubts])

    example: dict[str, str] = {}
    for layer, candidates in matching.doubts.items():
        spare = [candidate.name for candidate in candidates if candidate.name not in example.values()]
        if spare and len(example) < 2:
            example.setdefault(layer.name, spare[0])
    pairs = ", ".join(f"{literal(name)}: {literal(source)}" for name, source in example.items())
    remedy = f"say which is right in load_weights, as in names={{{pairs}}}, or give the nodes the source's names"
    if not any(candidate.uses for candidates in matching.doubts.values() for candidate in candidates):
        remedy += "; a module or a checkpoint's folder also tells more than a state dict, since it can be run"
    return HNDLError("E_WEIGHTS", message, notes=notes, help=remedy)


def _at_most(notes: list[str]) -> tuple[str, ...]:
    if len(notes) > _MOST_NOTES:
        return (*notes[: _MOST_NOTES - 1], f"and {len(notes) - _MOST_NOTES + 1:,} more")
    return tuple(notes)
