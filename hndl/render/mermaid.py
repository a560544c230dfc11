"""A diagram as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .diagram import Box, Diagram, Frame

_UNSAFE = re.compile(r"[^\w ,.()\[\]×?*+/!-]")
_UNSAFE_IN_A_SIGN = re.compile(r"[^\w .×]")


def write_mermaid(diagram: Diagram) -> str:
    lines = ["flowchart TD", *_members(diagram.members, indent="  ")]
    for arrow in diagram.arrows:
        label = f"|{_quoted(arrow.label)}|" if arrow.label else ""
        lines.append(f"  n{arrow.source} -->{label} n{arrow.target}")
    return "\n".join(lines) + "\n"


def _members(members: Sequence[Box | Frame], indent: str) -> Iterator[str]:
    for member in members:
        if isinstance(member, Frame):
            yield f"{indent}subgraph n{member.key}[{_quoted(member.title)}]"
            yield from _members(member.members, indent + "  ")
            yield f"{indent}end"
        elif member.kind == "port":
            yield f"{indent}n{member.key}([{_quoted(member.label)}])"
        elif member.kind == "joint":
            yield f"{indent}n{member.key}(({_quoted(member.label, as_sign=True)}))"
        else:
            yield f"{indent}n{member.key}[{_quoted(member.label)}]"


def _quoted(text: str, as_sign: bool = False) -> str:
    """Any character that Mermaid might read as syntax becomes an entity. It would take a leading + for a list."""
    escaped = (_UNSAFE_IN_A_SIGN if as_sign else _UNSAFE).sub(lambda match: f"#{ord(match[0])};", text)
    return f'"{escaped}"'
