"""Flags that name variables, where there is no kernel to ask. What they would supply is unknown, and never an error."""

from __future__ import annotations

from dataclasses import replace

from ..errors import Diagnostic
from ..graph import DEPENDS_ON_UNKNOWNS, Unknowns
from ..language import syntax_tree as s
from ..language.flags import Flags, parse_flags
from ..language.parsing import parse
from ..language.source import Source
from ..limits import Limits
from ..plan import Analysis
from .variables import MAGIC, check_model_name

NO_PROVIDER = "the registry has no provider"

_COPIED = ()
"""Stands for the shape in `@name`. No written shape is empty."""


def read_magic_alone(line: str, number: int) -> tuple[Flags, Unknowns]:
    """A cell's flags, in which the shapes that are copied from variables are left open."""
    flags = parse_flags(line, line.index(MAGIC) + len(MAGIC), number, lambda name: (_COPIED, None))
    check_model_name(flags)
    unknowns = Unknowns(
        constants=tuple(flags.use),
        inputs=tuple(name for name, shape in flags.inputs.items() if shape == _COPIED),
        outputs=tuple(name for name, shape in flags.outputs.items() if shape == _COPIED),
        registry=flags.registry is not None,
    )
    inputs = flags.inputs | dict.fromkeys(unknowns.inputs)
    outputs = flags.outputs | dict.fromkeys(unknowns.outputs)
    return replace(flags, inputs=inputs, outputs=outputs), unknowns


def unknowns_of_file(header: Flags, source: Source) -> Unknowns:
    """A header only announces what the file's reader will pass. A constant that the file assigns has a default."""
    assigned = s.bound_in(parse(source, Limits())[0]) if header.use else set()
    constants = tuple(name for name in header.use if name not in assigned)
    return Unknowns(constants, registry=header.registry is not None)


def follows_from(unknowns: Unknowns, diagnostic: Diagnostic) -> bool:
    """Whether a problem may be gone once the unknowns are known."""
    if diagnostic.message == DEPENDS_ON_UNKNOWNS:
        return True
    if diagnostic.code == "E_AMBIGUOUS":
        return bool(unknowns.inputs or unknowns.outputs)
    return unknowns.registry and diagnostic.message.startswith(NO_PROVIDER)


def unknown_names(unknowns: Unknowns, analysis: Analysis) -> list[str]:
    """What the writer's missing shapes depend on."""
    names = [*unknowns.inputs, *unknowns.outputs, *unknowns.constants]
    if unknowns.registry:
        for node in analysis.nodes:
            if provider := node.args.get("provider"):
                names.append(provider)
            elif not node.identity and node.op not in analysis.registry:
                names.append(node.op)
    return list(dict.fromkeys(names))
