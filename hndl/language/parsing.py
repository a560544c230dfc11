"""Parse source into statements, going on after a line that is wrong."""

from __future__ import annotations

import ast
import functools
import keyword
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import lark

from ..errors import MAX_PROBLEMS, CertainFix, Diagnostic, Edit, Fix
from ..limits import Limits
from . import syntax_tree as s
from .mistakes.syntax import Slip, bad_name, bad_number, explain
from .scanning import Line, logical_lines
from .source import Source

_CONSTANTS = {"True": True, "False": False, "None": None}
_DEFINED = re.compile(r"(?:^|;)\s*(?:def\s+(\w+)|(?:\(\s*)?(\w[\w\s,]*)(?:\)\s*)?=(?!=))")
_CALL = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'|\b(?:def\s+\w+|range)\s*\(|\w\s?(\()""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_MOST_SLIPS = 6
"""A line with more than this is probably prose."""

Parsed = tuple[s.Node | None, list[s.Node]]
"""A `for` or `def` header, if the line has one, and the line's simple statements."""


@lark.v_args(inline=True)
class _Build(lark.Transformer[Any, Any]):
    def name(self, token: Any) -> s.Node:
        word = str(token) if token.isascii() else unicodedata.normalize("NFKC", token)
        if word in _CONSTANTS:
            return s.Literal(token.start_pos, token.end_pos, _CONSTANTS[word])
        if keyword.iskeyword(word) or not word.isidentifier():
            raise bad_name(token, token.start_pos)
        return s.Name(token.start_pos, token.end_pos, word)

    def number(self, token: Any) -> s.Node:
        for kind in (functools.partial(int, base=0), float):
            try:
                if token.isascii() and len(token) < 400 and not (kind is float and token.isdigit()):
                    return s.Literal(token.start_pos, token.end_pos, kind(token))
            except ValueError:
                pass
        raise bad_number(token, token.start_pos)

    def string(self, token: Any) -> s.Node:
        start, end = token.start_pos, token.end_pos
        if "\ufffd" in token:
            raise bad_name("\ufffd", start + token.index("\ufffd"))
        if token[0] not in "rR" and set(_ESCAPE.findall(token)) - set("\\'\"\n"):
            # No argument has a use for "\n" or "\t", while "C:\new\trained" would silently name another file.
            remedy = 'write paths with / or as a raw string, r"..."'
            raise Slip("a backslash here can only escape a quote or a backslash", start, end, remedy, "r" + token)
        try:
            return s.Literal(start, end, ast.literal_eval(token))
        except (SyntaxError, ValueError):
            raise Slip("this string is malformed", start, end, "type it again between plain quotes") from None

    def bare_tuple(self, *items: s.Node) -> s.Node:
        return s.Tuple(items[0].start, items[-1].end, list(items))

    def group(self, left: Any, inner: s.Node | None, right: Any) -> s.Node:
        if isinstance(inner, s.Call | s.Name):
            return inner
        return replace(inner or s.Tuple(0, 0, []), start=left.start_pos, end=right.end_pos)

    def list_(self, left: Any, items: list[s.Node] | None, right: Any) -> s.Node:
        return s.Tuple(left.start_pos, right.end_pos, items or [])

    def mapping(self, left: Any, pairs: list[Any] | None, right: Any) -> s.Node:
        return s.Dict(left.start_pos, right.end_pos, pairs or [])

    def unary(self, sign: Any, operand: s.Node) -> s.Node:
        return s.Unary(sign.start_pos, operand.end, str(sign), operand)

    def binary(self, left: s.Node, operator: Any, right: s.Node) -> s.Node:
        return s.Binary(left.start, right.end, left, str(operator), right)

    def index(self, value: s.Node, _: Any, position: s.Node, right: Any) -> s.Node:
        return s.Index(value.start, right.end_pos, value, position)

    def attribute(self, value: s.Node, name: s.Node) -> s.Node:
        return s.Attribute(value.start, name.end, value, _plain_name(name))

    def call(self, callee: s.Node, _: Any, arguments: list[Any] | None, right: Any) -> s.Node:
        return s.Call(callee.start, right.end_pos, callee, arguments or [])

    def argument(self, *parts: s.Node) -> tuple[s.Name | None, s.Node]:
        return _plain_name(parts[0]) if len(parts) == 2 else None, parts[-1]

    def arguments(self, *arguments: tuple[s.Name | None, s.Node]) -> list[Any]:
        seen: set[str] = set()
        for name, value in arguments:
            if name is None and seen:
                message = "an argument without a keyword follows one with a keyword"
                raise Slip(message, value.start, value.end, "move it to the front, or give it its keyword")
            if name and name.name in seen:
                raise Slip(f"{name.name} is given twice", name.start, value.end, "keep one of them")
            seen.update([name.name] if name else [])
        return list(arguments)

    def items(self, *items: Any) -> list[Any]:
        return list(items)

    pairs = items

    def pair(self, key: s.Node, value: s.Node) -> tuple[s.Node, s.Node]:
        return key, value

    def assign(self, *parts: s.Node) -> s.Node:
        return s.Assign(parts[0].start, parts[-1].end, [_target(part) for part in parts[:-1]], parts[-1])

    evaluate = assign

    def update(self, target: s.Node, operator: Any, value: s.Node) -> s.Node:
        updated = s.Binary(target.start, value.end, target, operator[:-1], value)
        return s.Assign(target.start, value.end, [_plain_name(target)], updated)

    def return_(self, word: Any, value: s.Node | None) -> s.Node:
        return s.Return(word.start_pos, value.end if value else word.end_pos, value)

    def pass_(self, word: Any) -> s.Node:
        return s.Node(word.start_pos, word.end_pos)

    def simples(self, *statements: s.Node) -> Parsed:
        return None, list(statements)

    def for_header(self, word: Any, target: s.Node, values: s.Node, inline: Parsed | None) -> Parsed:
        return s.For(word.start_pos, values.end, _target(target), values), inline[1] if inline else []

    def def_header(self, word: Any, name: s.Node, _: Any, arguments: Any, right: Any, inline: Parsed | None) -> Parsed:
        parameters = [(key, value) if key else (_plain_name(value), None) for key, value in arguments or []]
        if len({name.name for name, _ in parameters}) < len(parameters):
            raise Slip("two parameters have the same name", name.start, right.end_pos, "rename one of them")
        return s.Def(word.start_pos, right.end_pos, _plain_name(name), parameters), inline[1] if inline else []


def _plain_name(node: s.Node) -> s.Name:
    if not isinstance(node, s.Name):
        raise Slip("a name is needed here", node.start, node.end, "use a plain name such as h or width")
    return node


def _target(node: s.Node) -> s.Node:
    for item in node.items if isinstance(node, s.Tuple) else ():
        _target(item)
    return node if isinstance(node, s.Tuple) else _plain_name(node)


@functools.cache
def _parser() -> lark.Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", transformer=_Build(), maybe_placeholders=True)


def _parse(text: str) -> Parsed:
    parsed: Any = _parser().parse(text)
    return parsed


# An editor sends nearly the same lines on every keystroke.
_parse_cached: Callable[[str], Parsed] = functools.lru_cache(maxsize=8192)(_parse)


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
            _parse(text)
            return True
        except (lark.UnexpectedInput, Slip) as error:
            slip = explain(error, text)
    return False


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


class _Outline:
    """Nests logical lines by their indentation."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self.source, self.limits = source, limits
        self.top: list[s.Statement] = []
        self.problems: list[Diagnostic] = []
        self._levels: list[tuple[str, list[s.Statement]]] = []
        self._header: s.Statement | None = None

    def add(self, line: Line) -> None:
        body, text = self._body_for(line), self.source.text[line.start : line.end]
        slip = line.slip
        if "\x1b" in text and (colour := _COLOUR.search(text)):
            message, remedy = "a terminal's colour code was pasted along with the config", "copy it as plain text"
            slip = Slip(message, *colour.span(), remedy)
        try:
            header, simples = (None, []) if slip else (_parse_cached if len(text) < 500 else _parse)(text)
        except (lark.UnexpectedInput, Slip) as error:
            slip = explain(error, text)
        if slip:
            self.problems.append(_diagnostic(slip, text, self.source, line.start))
            names = [name for found in _DEFINED.findall(text[:500]) for name in re.findall(r"\w+", " ".join(found))]
            header, simples = s.Broken(0, len(text), names), []
        statements = [s.Statement(line.start, simple) for simple in simples]
        if header is None:
            body += statements
        else:
            body.append(s.Statement(line.start, header, statements))
            self._header = None if statements else body[-1]

    def close_header(self) -> None:
        header, self._header = self._header, None
        if header and not isinstance(header.node, s.Broken):
            what = "loop" if isinstance(header.node, s.For) else "block"
            self._complain(
                header.base, header.base + header.node.end, f"this {what} has no body", "indent its lines under it"
            )
            header.node = s.Broken(0, 0, [header.node.name.name] if isinstance(header.node, s.Def) else [])

    def _body_for(self, line: Line) -> list[s.Statement]:
        levels, indent = self._levels, line.indent
        if not levels:
            levels.append((indent, self.top))
        outer = levels[-1][0]
        if self._header and len(indent) > len(outer) and indent.startswith(outer):
            levels.append((indent, self._header.body))
            self._header = None
            if len(levels) > self.limits.max_block_depth + 1:
                span = self.source.span(line.start, line.end)
                raise self.limits.exceeded("max_block_depth", "loops and blocks nest too deeply", span)
        self.close_header()
        if indent == levels[-1][0]:
            return levels[-1][1]
        while len(levels) > 1 and len(levels[-1][0]) > len(indent) and levels[-1][0].startswith(indent):
            levels.pop()
        if indent != levels[-1][0]:
            if not (indent.startswith(outer) or outer.startswith(indent)):
                message, remedy = (
                    "tabs and spaces are mixed, so this line's depth is unclear",
                    "indent with spaces only",
                )
            elif len(indent) > len(outer):
                message, remedy = "this line is indented, but no for or def opens a body here", "remove the indentation"
            else:
                message, remedy = "this line's indentation matches no line above it", "line it up with its neighbours"
            self._complain(line.start, line.end, message, remedy)
            levels[-1][1].append(s.Statement(line.start, s.Broken(0, 0, [])))
            levels.append((indent, levels[-1][1]))
        return levels[-1][1]

    def _complain(self, start: int, end: int, message: str, remedy: str) -> None:
        self.problems.append(Diagnostic("E_SYNTAX", message, self.source.span(start, end), help=remedy))
