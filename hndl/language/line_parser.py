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
from .precedence import Prefixed, Sign, nested

_CONSTANTS = {"True": True, "False": False, "None": None}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)

Token: TypeAlias = Any
"""A `lark.Token`. Its positions are typed as optional, but this lexer always sets them."""

Argument = tuple[s.Name | None, s.Node]

Parsed = tuple[s.Node | None, list[s.Node]]
"""A header such as `for` or `def`, if the line has one, and the line's simple statements."""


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
        return s.List(left.start_pos, right.end_pos, items or [])

    def starred(self, star: Token, value: s.Node) -> s.Node:
        return s.Starred(star.start_pos, value.end, value)

    def comprehension(self, left: Token, item: s.Node, clauses: list[s.Clause], right: Token) -> s.Node:
        return s.Comprehension(left.start_pos, right.end_pos, item, clauses)

    def clause(self, word: Token, target: s.Node, _: Token, values: s.Node, *rest: Token | s.Node) -> s.Clause:
        loop = s.For(word.start_pos, values.end, _target(target), values)
        return s.Clause(loop, [part for part in rest if isinstance(part, s.Node)])

    def mapping(self, left: Token, pairs: list[tuple[s.Node, s.Node]] | None, right: Token) -> s.Node:
        return s.Dict(left.start_pos, right.end_pos, pairs or [])

    def prefixed(self, sign: Token, operand: s.Node | Prefixed) -> Prefixed:
        return Prefixed(Sign(str(sign), sign.start_pos), operand)

    def row(self, *parts: Token) -> s.Node:
        return nested(Sign(str(part), part.start_pos or 0) if isinstance(part, lark.Token) else part for part in parts)

    def conditional(self, if_true: s.Node, _if: Token, test: s.Node, _else: Token, if_false: s.Node) -> s.Node:
        return s.Conditional(if_true.start, if_false.end, test, if_true, if_false)

    def ellipsis(self, token: Token) -> s.Node:
        return s.Literal(token.start_pos, token.end_pos, ...)

    def slice_(self, start: s.Node | None, colon: Token, stop: s.Node | None, step: s.Slice | None) -> s.Node:
        last = step or stop
        parts = [start, stop, step.parts[0] if step else None]
        return s.Slice(start.start if start else colon.start_pos, last.end if last else colon.end_pos, parts)

    def step(self, colon: Token, size: s.Node | None) -> s.Slice:
        return s.Slice(colon.start_pos, size.end if size else colon.end_pos, [size])

    def index(self, value: s.Node, _: Token, position: s.Node, right: Token) -> s.Node:
        return s.Index(value.start, right.end_pos, value, position)

    def attribute(self, value: s.Node, _: Token, name: s.Node) -> s.Node:
        return s.Attribute(value.start, name.end, value, _plain_name(name))

    def call(self, callee: s.Node, _: Token, arguments: list[Argument] | None, right: Token) -> s.Node:
        return s.Call(callee.start, right.end_pos, callee, arguments or [])

    def call_with_generator(
        self, callee: s.Node, _: Token, item: s.Node, clauses: list[s.Clause], right: Token
    ) -> s.Node:
        generator = s.Comprehension(item.start, right.start_pos, item, clauses)
        return s.Call(callee.start, right.end_pos, callee, [(None, generator)])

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

    pairs = clauses = imported = items

    def pair(self, key: s.Node, _: Token, value: s.Node) -> tuple[s.Node, s.Node]:
        return key, value

    def assign(self, *parts: s.Node) -> s.Node:
        return s.Assign(parts[0].start, parts[-1].end, [_target(part) for part in parts[:-1]], parts[-1])

    evaluate = assign

    def update(self, target: s.Node, operator: Token, value: s.Node) -> s.Node:
        updated = s.Binary(target.start, value.end, target, operator[:-1], value, is_update=True)
        return s.Assign(target.start, value.end, [_plain_name(target)], updated)

    def return_(self, word: Token, value: s.Node | None) -> s.Node:
        return s.Return(word.start_pos, value.end if value else word.end_pos, value)

    def pass_(self, word: Token) -> s.Node:
        return s.Node(word.start_pos, word.end_pos)

    def module(self, *parts: Token) -> s.Name:
        return s.Name(parts[0].start_pos, parts[-1].end_pos, unicodedata.normalize("NFKC", "".join(parts)))

    def renamed(self, there: s.Node, here: s.Node | None) -> tuple[s.Name, s.Name]:
        return _plain_name(there), _plain_name(here or there)

    def import_(self, word: Token, module: s.Name, *rest: Token) -> s.Node:
        names = next((part for part in rest if isinstance(part, list)), [])
        end = names[-1][1].end if rest[-1] is names else rest[-1].end_pos
        return s.Import(word.start_pos, end, module, names)

    def simples(self, *statements: s.Node) -> Parsed:
        return None, list(statements)

    def for_header(
        self, word: Token, target: s.Node, _in: Token, values: s.Node, _colon: Token, inline: Parsed | None
    ) -> Parsed:
        return _with_body(s.For(word.start_pos, values.end, _target(target), values), inline)

    def if_header(self, word: Token, test: s.Node, _: Token, inline: Parsed | None) -> Parsed:
        return _with_body(s.Branch(word.start_pos, test.end, str(word), test), inline)

    def else_header(self, word: Token, _: Token, inline: Parsed | None) -> Parsed:
        return _with_body(s.Branch(word.start_pos, word.end_pos, "else", None), inline)

    def def_header(
        self,
        word: Token,
        name: s.Node,
        _left: Token,
        arguments: list[Argument] | None,
        right: Token,
        _colon: Token,
        inline: Parsed | None,
    ) -> Parsed:
        parameters: list[tuple[s.Name, s.Node | None]] = []
        for key, value in arguments or []:
            parameters.append((key, value) if key else (_plain_name(value), None))
        if len({name.name for name, _ in parameters}) < len(parameters):
            raise Slip("two parameters have the same name", name.start, right.end_pos, "rename one of them")
        return _with_body(s.Def(word.start_pos, right.end_pos, _plain_name(name), parameters), inline)


def _with_body(header: s.Node, inline: Parsed | None) -> Parsed:
    return header, inline[1] if inline else []


def _plain_name(node: s.Node) -> s.Name:
    if isinstance(node, s.Index):
        remedy = "build a list with append, and a tensor from its parts with concat or where"
        raise Slip("a config cannot assign to a part of something", node.start, node.end, remedy)
    if isinstance(node, s.Starred):
        raise Slip("* cannot stand here", node.start, node.end, "pass a list, as in def join(tensors):")
    if not isinstance(node, s.Name):
        raise Slip("a name is needed here", node.start, node.end, "use a plain name such as h or width")
    return node


def _target(node: s.Node) -> s.Node:
    """Check that something can be assigned to: a name, or a tuple of such targets."""
    if not isinstance(node, s.Tuple):
        return _plain_name(node)
    starred = [item for item in node.items if isinstance(item, s.Starred)]
    if len(starred) > 1:
        raise Slip("only one name can take the rest", starred[1].start, starred[1].end, "remove this *")
    for item in node.items:
        _target(item.value if isinstance(item, s.Starred) else item)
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
