"""Tell a cell of definitions by its text, where no kernel has run it."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import HNDLError
from ..language import syntax_tree as s
from ..language.imports import Definitions
from ..language.parsing import parse
from ..limits import Limits
from .document import Document, Project


class DefiningCell(NamedTuple):
    """What running the cell would leave in the notebook."""

    name: str
    definitions: Definitions


def defining_cell(text: str) -> DefiningCell | None:
    """A cell with a name and no shapes. If it is wrong, the cells that import from it are told how."""
    document = Document(text, {}, project=Project())
    flags = document.flags
    if not flags.name or any(layer.inputs or layer.outputs for layer in (flags, document.header)):
        return None
    try:
        statements, _ = parse(document.source(), Limits())
    except HNDLError:
        return None
    blocks = [statement.node.name.name for statement in statements if isinstance(statement.node, s.Def)]
    return DefiningCell(flags.name, Definitions(document.body, (*blocks, *sorted(s.bound_in(statements)))))
