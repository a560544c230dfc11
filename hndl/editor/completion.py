"""What can be typed at the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..language.flags import header_start
from ..language.functions import FUNCTIONS
from ..operator.checks import INITIALIZERS
from ..operator.declaration import Operator
from ..plan.traits import is_named, is_numbered
from ..registry import RESERVED
from ..values import literal
from .choices import value_items
from .cursor import Cursor, OpenCall, WrittenArgument, locate
from .document import Document
from .flag_completion import flag_completions
from .import_completion import IMPORT, import_items
from .replies import Completions, Item
from .scope import Scope, Variable
from .vocabulary import OPTIONS

_NEW_NAME = re.compile(r"\b(def\s+\w*(\([^)=]*)?|for\s+[\w\s,()]*)$")
_AFTER_ARITHMETIC = re.compile(r"[-+*/%@]\s*$")
_IN_CONDITION = re.compile(r"(\b(if|elif|not|and|or)\s+|[<>=!]=\s*|[<>]\s*)$")
_AFTER_DOT = re.compile(r"(?:(?P<name>[^\W\d]\w*)|[)\]])\.$")


def completions(document: Document, before: str) -> Completions:
    line = before.rpartition("\n")[2]
    if header_start(line) is not None:
        return flag_completions(document, line)
    cursor = locate(before)
    if importing := IMPORT.fullmatch(cursor.line):
        return Completions(cursor.word, tuple(import_items(document, importing)))
    if not cursor.quote and not cursor.in_comment and (dotted := _AFTER_DOT.search(cursor.line)):
        return Completions(cursor.word, tuple(_attributes(Scope(document, len(before)), dotted["name"])))
    in_new_name = _NEW_NAME.search(cursor.line) and " in " not in cursor.line
    in_number = not cursor.quote and (cursor.word[:1].isdigit() or cursor.line.endswith("."))
    if cursor.in_comment or in_new_name or in_number:
        return Completions(cursor.word)
    items = _Candidates(document, Scope(document, len(before)), cursor, before.count("\n") + 1).all()
    return Completions(cursor.word, tuple(dict.fromkeys(items)))


class _Candidates:
    """The language's rules for what may stand where, in the order of what a writer most likely means."""

    def __init__(self, document: Document, scope: Scope, cursor: Cursor, line_number: int) -> None:
        self.line_number = line_number
        self.document = document
        self.registry = document.registry
        self.scope = scope
        self.cursor = cursor

    def all(self) -> Iterator[Item]:
        call = self.cursor.call
        operator = self.registry.get(call.name) if call and call.name not in self.scope else None
        if call and operator:
            yield from value_items(self.registry, self.scope, call, operator, quoted=bool(self.cursor.quote))
        if call and call.keyword == "share":
            yield from self._names_to_share(call)
            return
        if self.cursor.quote:
            return
        if _IN_CONDITION.search(self.cursor.line):
            yield from self._variables("constant")
            yield from self._variables("tensor")
            yield from self._functions()
        elif _AFTER_ARITHMETIC.search(self.cursor.line):
            yield from self._in_arithmetic(call)
        elif not call:
            yield from self._outside_calls()
        elif call.name in ("range", *INITIALIZERS):
            yield from self._variables("constant")
        elif call.name in FUNCTIONS and not operator and call.name not in self.scope:
            yield from self._variables("constant", "tensor")
        elif operator:
            yield from self._in_operator(call, operator)
        else:
            yield from self._in_block(call)

    def _in_arithmetic(self, call: OpenCall | None) -> Iterator[Item]:
        """Inside a call it is most likely a size, unless the argument starts with a tensor."""
        if call and not self.scope.is_tensor(call.arguments[-1].text):
            yield from self._variables("constant")
            yield from self._variables("tensor")
            yield from self._functions()
        else:
            yield from self._variables("tensor", "constant")
            yield from self._calls()

    def _names_to_share(self, call: OpenCall) -> Iterator[Item]:
        """The names that calls of the same operator or block have been given, above the cursor."""
        names: dict[str, None] = {}
        for index, node in enumerate(self.document.analysis.nodes):
            if node.line and node.line <= self.line_number:
                blocks = [group for group in node.groups if group.label == call.name and not is_numbered(group)]
                names |= dict.fromkeys(group.name for group in blocks)
                if node.op == call.name and is_named(node, index):
                    names[node.id] = None
        for name in names:
            yield Item(name if self.cursor.quote else literal(name), "value", f"The {call.name} with this name.")

    def _functions(self) -> Iterator[Item]:
        for name, function in FUNCTIONS.items():
            if name not in self.scope and name not in self.registry:
                yield Item(name, "operator", function.usage, needs_arguments=True)

    def _outside_calls(self) -> Iterator[Item]:
        line = self.cursor.line
        if not line.rpartition(";")[2].strip():
            # A statement is nearly always a call. A variable can begin one only to be assigned again.
            yield from self._calls()
            yield from self._variables("tensor", "constant")
            if not line.strip():
                yield from (Item(word, "keyword") for word in ("for", "def", "if", "elif", "else", "from"))
            if line[:1].isspace():
                yield Item("return", "keyword")
        elif re.search(r"\bin\s+$", line):
            yield Item("range", "operator", "Repeat a number of times.", needs_arguments=True)
            yield from self._variables("constant", "tensor")
            yield from (item for item in self._functions() if item.text in ("enumerate", "zip", "reversed"))
        else:
            yield from self._variables("tensor", "constant")
            yield from self._calls()
            yield from self._functions()

    def _in_operator(self, call: OpenCall, operator: Operator) -> Iterator[Item]:
        if call.keyword:
            yield from self._after_keyword(call.keyword, operator)
            return
        keywords = list(self._operator_keywords(call, operator)) if self._starts_argument(call) else []
        earlier = call.arguments[:-1]
        if any(keyword for keyword, _ in earlier):
            yield from keywords
            return

        # Tensors come first in a call, then values by position, then keywords.
        texts = [text for _, text in earlier]
        unsure = any(self.scope.is_guessed(text) for text in texts)
        only_tensors = all(self.scope.is_tensor(text) or self.scope.is_guessed(text) for text in texts)
        if operator.pattern.inputs[0].variadic:
            takes_tensor = only_tensors
            needs_tensor = takes_tensor and len(earlier) < 2
        else:
            required = [port for port in operator.pattern.inputs if not port.optional]
            takes_tensor = only_tensors and len(earlier) < len(required)
            needs_tensor = takes_tensor and len(required) > 1  # a lone input is the current tensor by default
        if operator.takes_operands and len(earlier) == 1:  # as in div(1, h)
            takes_tensor = True
        with_a_value = OpenCall(call.name, [*earlier, WrittenArgument(None, "")])
        takes_value = unsure or self.scope.parameters(with_a_value, operator)[-1] is not None

        if needs_tensor:
            yield from self._variables("tensor")
            yield from self._calls()
        if takes_value:
            yield from self._variables("constant")
        if takes_tensor:
            yield from self._variables("tensor")
        yield from keywords
        if takes_tensor:
            yield from self._calls()
            yield from self._variables("constant")  # after a mistake, `b = a` looks like a constant whatever `a` is

    def _after_keyword(self, keyword: str, operator: Operator) -> Iterator[Item]:
        if keyword == "init":
            yield from (Item(name, "operator", "An initializer.") for name in INITIALIZERS)
        if keyword in operator.args or keyword in OPTIONS:
            yield from self._variables("constant")
        else:
            yield from self._variables("tensor")
            yield from self._calls()

    def _in_block(self, call: OpenCall) -> Iterator[Item]:
        """A block's parameters have no types, and a misspelled name has no parameters, so anything may be passed."""
        keywords = list(self._block_keywords(call)) if self._starts_argument(call) else []
        if not call.keyword and any(keyword for keyword, _ in call.arguments):
            yield from keywords
            return
        yield from self._variables("tensor", "constant")
        yield from keywords
        yield from self._calls()

    def _starts_argument(self, call: OpenCall) -> bool:
        return not call.keyword and not call.nested and call.arguments[-1].text == self.cursor.word

    def _variables(self, *kinds: str) -> Iterator[Item]:
        """The latest first."""
        for name, variable in reversed(self.scope.items()):
            if variable.kind in kinds or variable.guessed:
                yield Item(name, variable.kind, variable.detail)

    def _calls(self) -> Iterator[Item]:
        for name, variable in reversed(self.scope.items()):
            if variable.kind == "block":
                required = [text for text in variable.parameters if "=" not in text]
                yield Item(name, "block", variable.detail, needs_arguments=len(required) > 1)
        aliases = [alias for alias in self.registry if alias not in self.scope]
        if self.cursor.word:
            aliases.sort(key=self._rank)
        for alias in aliases:
            operator = self.registry[alias]
            yield Item(alias, "operator", operator.summary, _needs_arguments(operator))

    def _rank(self, alias: str) -> tuple[bool, bool, int]:
        """Tab after `max` keeps giving `max_pool` as operators are added. Then `conv` comes before `conv1d`."""
        is_newer = alias not in RESERVED and not self.registry.is_custom(alias)
        return alias != self.cursor.word, is_newer, len(alias)

    def _operator_keywords(self, call: OpenCall, operator: Operator) -> Iterator[Item]:
        given = set(self.scope.parameters(call, operator)[:-1])
        for name, arg in operator.args.items():
            if name not in (*given, "input_count"):
                yield Item(f"{name}=", "argument", arg.help)
        for port in operator.pattern.inputs[1:]:
            if port.name not in given:
                yield Item(f"{port.name}=", "argument", f"A tensor {port.layout}".strip() + ".")
        for name, meaning in OPTIONS.items():
            if name not in given and (name != "policy" or operator.policies):
                yield Item(f"{name}=", "option", meaning)

    def _block_keywords(self, call: OpenCall) -> Iterator[Item]:
        if call.name not in self.scope or self.scope[call.name].kind != "block":
            return
        given = {keyword for keyword, _ in call.arguments}
        own = {text.partition("=")[0].strip(): text for text in self.scope[call.name].parameters}
        for name, text in own.items():
            if name not in given and name.isidentifier():
                yield Item(f"{name}=", "argument", text)
        for name in ("name", "trainable", "share"):
            if name not in given and name not in own:
                yield Item(f"{name}=", "option", OPTIONS[name])


def _attributes(scope: Scope, name: str | None) -> Iterator[Item]:
    """After a dot. A name that is no variable is a habit from elsewhere, such as `nn.`, and gets nothing."""
    variable = scope.get(name) if name else Variable("tensor")
    if variable and (variable.kind == "tensor" or variable.guessed):
        yield Item("shape", "constant", "The sizes that the lines above have fixed.")
        yield Item("ndim", "constant", "The number of axes.")
    if variable and (variable.kind == "constant" or variable.guessed):
        yield Item("append", "operator", "Add an item to a list.", needs_arguments=True)
        yield Item("pop", "operator", "Take the last item off a list.")


def _needs_arguments(operator: Operator) -> bool:
    ports = [port for port in operator.pattern.inputs if not port.optional]
    needs_tensors = len(ports) > 1 or any(port.variadic for port in ports)
    return needs_tensors or any(arg.required for arg in operator.args.values())
