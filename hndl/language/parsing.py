"""Parse source into statements, going on after a line that is wrong."""

from __future__ import annotations

import re
from typing import NamedTuple

import lark

from ..errors import MAX_PROBLEMS, CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..limits import Limits
from . import syntax_tree as s
from .line_parser import Parsed, parse_line, parse_line_cached
from .mistakes.syntax import Slip, explain
from .scanning import Line, logical_lines
from .source import Source

_DEFINED = re.compile(r"(?:^|;)\s*(?:def\s+(\w+)|from\b.*?\bimport\b(.*)|(?:\(\s*)?(\w[\w\s,]*)(?:\)\s*)?=(?!=))")
_CALL = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'|\b(?:def\s+\w+|range)\s*\(|\w\s?(\()""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HEADERS: dict[type, str] = {s.For: "loop", s.Def: "block", s.Branch: "branch"}
_LONGEST_CACHED = 500
_MOST_SLIPS = 6
"""A line with more than this is probably prose."""


def _diagnostic(slip: Slip, text: str, source: Source, base: int) -> Diagnostic:
    """`text` is the logical line, which starts at the offset `base`."""
    fixes: tuple[Fix, ...] = ()
    if slip.better is not None and _leads_to_a_parse(slip, text):
        start, end = slip.replaced
        kind = Fix if slip.depends_on_shapes else CertainFix
        fixes = (kind(slip.remedy, (Edit(source.span(base + start, base + end), slip.better),)),)
    span = source.span(base + slip.start, base + slip.end)
    return Diagnostic("E_SYNTAX", slip.message, span, help=slip.remedy, fixes=fixes)


def _leads_to_a_parse(slip: Slip, text: str) -> bool:
    """Whether the line parses once this slip is mended, and any others that then come to light."""
    for _ in range(_MOST_SLIPS):
        if slip.better is None:
            return False
        start, end = slip.replaced
        text = text[:start] + slip.better + text[end:]
        if not text.strip() or text.startswith("#"):
            return True
        try:
            parse_line(text)
            return True
        except (lark.UnexpectedInput, Slip) as error:
            slip = explain(error, text)
    return False


def too_deep(span: Span | None) -> HNDLError:
    return HNDLError("E_RESOURCE", "this statement is nested too deeply", span, help="break it up with assignments")


def parse(source: Source, limits: Limits) -> tuple[list[s.Statement], list[Diagnostic]]:
    """The statements, with `Broken` ones in place of lines that did not parse, and the syntax errors."""
    if source.text.count("(") > limits.max_nodes and _CALL.findall(source.text).count("(") > limits.max_nodes:
        raise limits.exceeded("max_nodes", "the source has too many calls")
    outline = _Outline(source, limits)
    for line in logical_lines(source, limits):
        if len(outline.problems) >= MAX_PROBLEMS:
            outline.top.append(s.Statement(line.start, s.Broken(0, 0, [])))
            break
        outline.add(line)
    outline.close_header()
    return outline.top, outline.problems


class _Level(NamedTuple):
    indent: str
    body: list[s.Statement]


class _Outline:
    """Nests logical lines by their indentation."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source = source
        self._limits = limits
        self.top: list[s.Statement] = []
        self.problems: list[Diagnostic] = []
        self._levels: list[_Level] = []
        self._header: s.Statement | None = None
        """A header that is waiting for its indented body."""

    def add(self, line: Line) -> None:
        body = self._body_for(line)
        header, simple_statements = self._parse(line)
        statements = [s.Statement(line.start, node) for node in simple_statements]
        if header is None:
            body += statements
            return
        if isinstance(header, s.Branch) and header.word != "if" and not _takes_else(body):
            remedy = "line it up with its if, with nothing else at that depth between them"
            self._complain(line.start, line.end, f"this {header.word} belongs to no if", remedy)
            header = s.Broken(0, 0, [])
        body.append(s.Statement(line.start, header, statements))
        self._header = None if statements else body[-1]

    def _parse(self, line: Line) -> Parsed:
        """A line that is wrong becomes a header, so that it takes in any lines that are indented under it."""
        text = self._source.text[line.start : line.end]
        slip = line.slip
        if "\x1b" in text and (colour := _COLOUR.search(text)):
            message = "a terminal's colour code was pasted along with the config"
            slip = Slip(message, *colour.span(), "copy it as plain text")
        if slip is None:
            try:
                return parse_line_cached(text) if len(text) < _LONGEST_CACHED else parse_line(text)
            except (lark.UnexpectedInput, Slip) as error:
                slip = explain(error, text)
            except RecursionError:  # a row of thousands of - or **
                span = self._source.span(line.start, line.end)
                raise too_deep(span) from None
        self.problems.append(_diagnostic(slip, text, self._source, line.start))
        definitions = _DEFINED.findall(text[:_LONGEST_CACHED])
        names = [name for groups in definitions for name in re.findall(r"\w+", " ".join(groups))]
        return s.Broken(0, len(text), names), []

    def close_header(self) -> None:
        """Report a header that got no body."""
        header = self._header
        self._header = None
        if header is None or isinstance(header.node, s.Broken):
            return
        what = _HEADERS[type(header.node)]
        end = header.base + header.node.end
        self._complain(header.base, end, f"this {what} has no body", "indent its lines under it")
        names = [header.node.name.name] if isinstance(header.node, s.Def) else []
        header.node = s.Broken(0, 0, names)

    def _body_for(self, line: Line) -> list[s.Statement]:
        """The list of statements that a line belongs to."""
        levels = self._levels
        indent = line.indent
        if not levels:
            levels.append(_Level(indent, self.top))
        previous = levels[-1].indent
        if self._header and _is_deeper(indent, previous):
            self._open_body(self._header, line)
        self.close_header()
        while len(levels) > 1 and _is_deeper(levels[-1].indent, indent):
            levels.pop()
        if indent != levels[-1].indent:
            self._complain(line.start, line.end, *_indentation_fault(indent, previous))
            levels[-1].body.append(s.Statement(line.start, s.Broken(0, 0, [])))
            levels.append(_Level(indent, levels[-1].body))  # the lines that follow at this depth are not wrong again
        return levels[-1].body

    def _open_body(self, header: s.Statement, line: Line) -> None:
        header.body = body = list[s.Statement]()
        self._levels.append(_Level(line.indent, body))
        self._header = None
        if len(self._levels) > self._limits.max_block_depth + 1:
            span = self._source.span(line.start, line.end)
            raise self._limits.exceeded("max_block_depth", "loops and blocks nest too deeply", span)

    def _complain(self, start: int, end: int, message: str, remedy: str) -> None:
        self.problems.append(Diagnostic("E_SYNTAX", message, self._source.span(start, end), help=remedy))


def _takes_else(body: list[s.Statement]) -> bool:
    """Whether the last statement is an `if` or an `elif`, or a wrong line that may have been one."""
    last = body[-1].node if body else None
    return isinstance(last, s.Broken) or (isinstance(last, s.Branch) and last.word != "else")


def _is_deeper(indent: str, other: str) -> bool:
    return len(indent) > len(other) and indent.startswith(other)


def _indentation_fault(indent: str, previous: str) -> tuple[str, str]:
    """The message and the remedy for an indentation that fits no open level."""
    if _is_deeper(indent, previous):
        return "this line is indented, but no for, if or def opens a body here", "remove the indentation"
    if _is_deeper(previous, indent):
        return "this line's indentation matches no line above it", "line it up with its neighbours"
    return "tabs and spaces are mixed, so this line's depth is unclear", "indent with spaces only"
