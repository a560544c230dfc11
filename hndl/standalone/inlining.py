"""Turn a layer without state into the one expression that its `forward` comes to, such as `a + b`.

What depends only on the layer's settings is worked out. A `forward` that leaves more than an expression stays a class.
"""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from .codegen import flat, literal
from .copy_definitions import Bundle
from .source_index import Imported, read

_LONGEST = 100
_PURE = {"max": max, "min": min, "len": len, "abs": abs, "tuple": tuple, "list": list}
_INPUT = "input "  # with a space, so that no real name is taken for one
_ALLOWED = (
    ast.Attribute,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.Call,
    ast.Subscript,
    ast.Slice,
    ast.Tuple,
    ast.List,
    ast.Constant,
    ast.keyword,
    ast.operator,
    ast.unaryop,
    ast.cmpop,
    ast.expr_context,
)


class _Dynamic(Exception):
    """The method needs more than one expression."""


class Expression(NamedTuple):
    tree: ast.expr
    imports: Mapping[str, Imported]
    """What each name in it means, besides the inputs."""

    def write(self, inputs: Sequence[str], bundle: Bundle) -> str:
        """The source, with these variables as its inputs."""
        tree = copy.deepcopy(self.tree)
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name):
                continue
            if node.id.startswith(_INPUT):
                node.id = inputs[int(node.id.removeprefix(_INPUT))]
            else:
                node.id = bundle.imported(self.imports[node.id], node.id)
        text = ast.unparse(tree)
        if '"' in text or "\\" in text:
            return text
        return text.replace("'", '"')  # the quotes of the rest of the file


def inlined(module: nn.Module, given: Sequence[bool]) -> Expression | None:
    """`given` says of each input port whether it is bound."""
    cls = type(module)
    if [*module.parameters(), *module.buffers(), *module.children()]:
        return None
    definition = read(cls.__module__).bindings.get(cls.__name__)
    methods = [node for node in getattr(definition, "body", ()) if isinstance(node, ast.FunctionDef)]
    forward = next((method for method in methods if method.name == "forward"), None)
    if forward is None or forward.decorator_list:
        return None
    results = []
    try:
        for training in (False, True):
            evaluator = _Evaluator(module.train(training), forward.args, given)
            results.append(evaluator.run(forward.body))
    except _Dynamic:
        return None
    first, second = results
    if first is None or second is None or ast.dump(first) != ast.dump(second):
        return None
    if len(ast.unparse(first).replace(_INPUT, "")) > _LONGEST:
        return None
    return Expression(first, evaluator.imports)


class _Evaluator(ast.NodeTransformer):
    """Runs a `forward` as far as its settings decide it, and keeps what is done to tensors as an expression."""

    def __init__(self, module: nn.Module, parameters: ast.arguments, given: Sequence[bool]) -> None:
        home = type(module).__module__
        self.bindings = read(home).bindings
        self.imports: dict[str, Imported] = {}
        self.known = {name: value for name, value in vars(sys.modules[home]).items() if type(value) in (int, float)}
        self.known |= {**_PURE, "self": module}
        self.tensors: dict[str, ast.expr] = {}
        """The expression that each local tensor stands for."""
        self.used: set[str] = set()
        inputs = [ast.Name(f"{_INPUT}{index}", ast.Load()) for index in range(len(given))]
        names = [parameter.arg for parameter in parameters.args[1:]]
        if parameters.kwonlyargs or len(names) > len(given):
            raise _Dynamic
        for name, node, bound in zip(names, inputs, given):
            self._bind(name, node if bound else ast.Constant(None))
        if parameters.vararg:
            self._bind(parameters.vararg.arg, ast.List([*inputs[len(names) :]], ast.Load()))

    def run(self, body: Sequence[ast.stmt]) -> ast.expr | None:
        for statement in body:
            if isinstance(statement, ast.Return) and statement.value:
                return self.visit(copy.deepcopy(statement.value))
            if isinstance(statement, ast.If):
                branch = statement.body if self._truth(statement.test) else statement.orelse
                if (result := self.run(branch)) is not None:
                    return result
            elif isinstance(statement, ast.Assign) and [type(target) for target in statement.targets] == [ast.Name]:
                self._bind(ast.unparse(statement.targets[0]), self.visit(copy.deepcopy(statement.value)))
            elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                raise _Dynamic
        return None

    def _bind(self, name: str, node: ast.expr) -> None:
        self.used.discard(name)
        if any(isinstance(part, ast.Name) for part in ast.walk(node)):
            self.tensors[name] = node
            self.known.pop(name, None)
        else:
            self.known[name] = self._value(node)
            self.tensors.pop(name, None)

    def _is_static(self, node: ast.AST) -> bool:
        """Only settings, constants and a few pure functions: any other call might look at the state of the run."""
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id not in self.known:
                return False
            if isinstance(part, ast.Call) and not isinstance(part.func, ast.Name):
                return False
        return True

    def _value(self, node: ast.expr) -> Any:
        """Evaluate a piece of the operator's own source. Settings take part as values, never as text."""
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<forward>", "eval")
        return eval(code, {"__builtins__": {}, **self.known})

    def _truth(self, test: ast.expr) -> bool:
        if self._is_static(test):
            return bool(self._value(test))
        for name, node in self.tensors.items():
            if isinstance(node, ast.Name) and ast.unparse(test) in (f"{name} is None", f"{name} is not None"):
                return ast.unparse(test).endswith("not None")
        raise _Dynamic

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Starred) and self._is_static(node.value):
            return [_constant(item) for item in self._value(node.value)]
        if isinstance(node, ast.Subscript) and self._is_a_stored_index(node):
            return ast.Subscript(self.visit(node.value), _index(self._value(node.slice)), ast.Load())
        if isinstance(node, ast.expr) and not isinstance(node, ast.Constant | ast.Slice) and self._is_static(node):
            if not any(isinstance(part, ast.Slice) for part in getattr(node, "elts", ())):
                return _constant(self._value(node))
        elif isinstance(node, ast.IfExp):
            return self.visit(node.body if self._truth(node.test) else node.orelse)
        elif isinstance(node, ast.Name):
            return self._name(node)
        elif not isinstance(node, _ALLOWED):
            raise _Dynamic
        return self.generic_visit(node)

    def _is_a_stored_index(self, node: ast.Subscript) -> bool:
        """As in `x[self.key]`."""
        return isinstance(node.slice, ast.Attribute) and self._is_static(node.slice) and not self._is_static(node.value)

    def _name(self, node: ast.Name) -> ast.expr:
        if node.id in self.tensors:
            value = self.tensors[node.id]
            if node.id in self.used and not isinstance(value, ast.Name):  # it would be computed twice
                raise _Dynamic
            self.used.add(node.id)
            return copy.deepcopy(value)
        binding = self.bindings.get(node.id)
        if not isinstance(binding, Imported) or binding.is_ours:
            raise _Dynamic
        self.imports[node.id] = binding
        return node


def _index(value: object) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple(list(map(_index, value)), ast.Load())
    if isinstance(value, slice):
        bounds = (value.start, value.stop, value.step)
        return ast.Slice(*(None if bound is None else _constant(bound) for bound in bounds))
    return ast.Constant(...) if value is ... else _constant(value)


def _constant(value: object) -> ast.expr:
    try:
        node = ast.parse(flat(literal(value)), mode="eval").body
    except TypeError:
        raise _Dynamic from None
    if any(isinstance(part, ast.Name) for part in ast.walk(node)):
        raise _Dynamic
    return node
