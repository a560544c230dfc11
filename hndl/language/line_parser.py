"""Parse one logical line into a syntax tree, with lark."""

from __future__ import annotations

import ast
import contextlib
import functools
import keyword
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import lark

from . import syntax_tree as s
from .mistakes.syntax import Slip, bad_name, bad_number

_CONSTANTS = {"True": True, "False": False, "None": None}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)

Token: TypeAlias = Any
"""A `lark.Token`. Its positions are typed as optional, but this lexer always sets them."""

Argument = tuple[s.Name | None, s.Node]

Parsed = tuple[s.Node | None, list[s.Node]]
"""A `for` or `def` header, if the line has one, and the line's simple statements."""


@lark.v_args(inline=True)
class _Build(lark.Transformer[Any, Any]):
    """One method for each rule of grammar.lark."""

    def name(self, token: Token) -> s.Node:
        word = str(token) if token.isascii() else unicodedata.normalize("NFKC", token)
        if word in _CONSTANTS:
            return s.Literal(token.start_pos, token.end_pos, _CONSTANTS[word])
        if keyword.iskeyword(word) or not word.isidentifier():
            raise bad_name(token, token.start_pos)
        return s.Name(token.start_pos, token.end_pos, word)

    def number(self, token: Token) -> s.Node:
        if token.isascii() and len(token) < 400:
            with contextlib.suppress(ValueError):
                return s.Literal(token.start_pos, token.end_pos, int(token, base=0))
            if not token.isdigit():  # 007 is no integer, and must not pass for 7.0
                with contextlib.suppress(ValueError):
                    return s.Literal(token.start_pos, token.end_pos, float(token))
        raise bad_number(token, token.start_pos)

    def string(self, token: Token) -> s.Node:
        start = token.start_pos
        end = token.end_pos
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

    def group(self, left: Token, inner: s.Node | None, right: Token) -> s.Node:
        if isinstance(inner, s.Call | s.Name):
            return inner
        return replace(inner or s.Tuple(0, 0, []), start=left.start_pos, end=right.end_pos)

    def list_(self, left: Token, items: list[s.Node] | None, right: Token) -> s.Node:
        return s.Tuple(left.start_pos, right.end_pos, items or [])

    def mapping(self, left: Token, pairs: list[tuple[s.Node, s.Node]] | None, right: Token) -> s.Node:
        return s.Dict(left.start_pos, right.end_pos, pairs or [])

    def unary(self, sign: Token, operand: s.Node) -> s.Node:
        return s.Unary(sign.start_pos, operand.end, str(sign), operand)

    def binary(self, left: s.Node, operator: Token, right: s.Node) -> s.Node:
        return s.Binary(left.start, right.end, left, str(operator), right)

    def index(self, value: s.Node, _: Token, position: s.Node, right: Token) -> s.Node:
        return s.Index(value.start, right.end_pos, value, position)

    def attribute(self, value: s.Node, name: s.Node) -> s.Node:
        return s.Attribute(value.start, name.end, value, _plain_name(name))

    def call(self, callee: s.Node, _: Token, arguments: list[Argument] | None, right: Token) -> s.Node:
        return s.Call(callee.start, right.end_pos, callee, arguments or [])

    def argument(self, *parts: s.Node) -> Argument:
        if len(parts) == 1:
            return None, parts[0]
        return _plain_name(parts[0]), parts[1]

    def arguments(self, *arguments: Argument) -> list[Argument]:
        seen: set[str] = set()
        for name, value in arguments:
            if name is None and seen:
                message = "an argument without a keyword follows one with a keyword"
                raise Slip(message, value.start, value.end, "move it to the front, or give it its keyword")
            if name is None:
                continue
            if name.name in seen:
                raise Slip(f"{name.name} is given twice", name.start, value.end, "keep one of them")
            seen.add(name.name)
        return list(arguments)

    def items(self, *items: object) -> list[object]:
        return list(items)

    pairs = items

    def pair(self, key: s.Node, value: s.Node) -> tuple[s.Node, s.Node]:
        return key, value

    def assign(self, *parts: s.Node) -> s.Node:
        return s.Assign(parts[0].start, parts[-1].end, [_target(part) for part in parts[:-1]], parts[-1])

    evaluate = assign

    def update(self, target: s.Node, operator: Token, value: s.Node) -> s.Node:
        updated = s.Binary(target.start, value.end, target, operator[:-1], value)
        return s.Assign(target.start, value.end, [_plain_name(target)], updated)

    def return_(self, word: Token, value: s.Node | None) -> s.Node:
        return s.Return(word.start_pos, value.end if value else word.end_pos, value)

    def pass_(self, word: Token) -> s.Node:
        return s.Node(word.start_pos, word.end_pos)

    def simples(self, *statements: s.Node) -> Parsed:
        return None, list(statements)

    def for_header(self, word: Token, target: s.Node, values: s.Node, inline: Parsed | None) -> Parsed:
        return s.For(word.start_pos, values.end, _target(target), values), inline[1] if inline else []

    def def_header(
        self, word: Token, name: s.Node, _: Token, arguments: list[Argument] | None, right: Token, inline: Parsed | None
    ) -> Parsed:
        parameters: list[tuple[s.Name, s.Node | None]] = []
        for key, value in arguments or []:
            parameters.append((key, value) if key else (_plain_name(value), None))
        if len({name.name for name, _ in parameters}) < len(parameters):
            raise Slip("two parameters have the same name", name.start, right.end_pos, "rename one of them")
        return s.Def(word.start_pos, right.end_pos, _plain_name(name), parameters), inline[1] if inline else []


def _plain_name(node: s.Node) -> s.Name:
    if not isinstance(node, s.Name):
        raise Slip("a name is needed here", node.start, node.end, "use a plain name such as h or width")
    return node


def _target(node: s.Node) -> s.Node:
    """Check that something can be assigned to: a name, or a tuple of such targets."""
    if not isinstance(node, s.Tuple):
        return _plain_name(node)
    for item in node.items:
        _target(item)
    return node


@functools.cache
def _parser() -> lark.Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", transformer=_Build(), maybe_placeholders=True)


def parse_line(text: str) -> Parsed:
    parsed: Any = _parser().parse(text)
    return parsed


# An editor sends nearly the same lines on every keystroke.
parse_line_cached: Callable[[str], Parsed] = functools.lru_cache(maxsize=8192)(parse_line)
