"""What the diagram writes on a node's box and on a section's frame. The viewer gets these texts with its data."""

from __future__ import annotations

from ..description import BlockInfo, NodeInfo
from ..text import shorten
from .outline import Leaf, Section

MARKS = {"resolved": "", "open": "?", "warned": "!", "failed": "✗"}
_NAME_END = 18
_SIGNS = {"*": "×", "-": "−", "/": "÷", "**": "^"}


def has_inferred(node: NodeInfo) -> bool:
    return any(argument.origin == "inferred" for argument in node.arguments)


def operation_caption(node: NodeInfo, *, starred: bool = True) -> str:
    """The operation, with a star if some of its arguments were inferred. A joint has its sign."""
    if node.symbol:
        return shorten(" ".join(_SIGNS.get(word, word) for word in node.symbol.split(" ")), 28)
    star = "*" if starred and has_inferred(node) else ""
    return shorten(node.op, 28) + star


def name_caption(leaf: Leaf) -> str:
    """The node's name, unless it says nothing new. Outside a block, one that runs another's module has that name."""
    owners = [argument.value for argument in leaf.node.arguments if argument.name == "share"]
    if owners and leaf.node.auto_named and not leaf.block_name:
        return "= " + _local_name(owners[0].strip('"'), "")
    if leaf.node.auto_named:
        return ""
    name = _local_name(leaf.node.id, leaf.block_name)
    return "" if name == leaf.node.op else name


def section_caption(section: Section) -> str:
    if section.repeats is not None:
        return f"×{section.repeats:,}"
    name = _local_name(section.name, section.block_name)
    if isinstance(section.part, BlockInfo) and section.part.shares:
        return f"{name} = {_local_name(section.part.shares, section.block_name)}"
    if name.isdigit():  # a place in an nn.Sequential says nothing of what it is
        return f"{shorten(section.part.label, 28)} {name}"
    return name


def _local_name(name: str, block_name: str) -> str:
    """A name without that of the block around it, which is the title of the block's frame."""
    if block_name:
        name = name.removeprefix(f"{block_name}_").removeprefix(f"{block_name.partition('#')[0]}.")
    if len(name) <= 2 * _NAME_END + 1:
        return name
    return f"{name[:_NAME_END]}…{name[-_NAME_END:]}"  # long names mostly differ at their ends
