"""Find the line that made a submodule or a parameter. Nothing records that, so it is looked for in the source."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from torch import nn

from ...caching import cached_property
from ...description import SourceLine
from ...tracing.places import is_library_file
from .source_lines import is_installed, notebook_cells, source_line

_MOST_CELLS = 200
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class Construction(NamedTuple):
    """An expression that makes a part of a module."""

    file: str
    expression: ast.expr

    @property
    def place(self) -> SourceLine:
        return source_line(self.file, self.expression.lineno)


class _Code(NamedTuple):
    """The calls and assignments of a function, a file or a cell, in the order in which they are written."""

    file: str
    calls: Sequence[ast.Call]
    assignments: Sequence[tuple[tuple[str, ...], ast.expr]]
    """Each target as its steps, such as `("self", "blocks", "0")`, with its value."""


class Constructions:
    """Finds the constructions of one module's parts. Make it in the call of `trace`, whose callers it looks at too."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._files = _callers_files()
        self._code_of = functools.cache(_code_of)  # only for this trace, since a file may be edited

    def find(self, path: str, *, thoroughly: bool = True) -> Construction | None:
        """The construction of the submodule, parameter or buffer at a path, if there is only one that it can be.

        A thorough search also finds a part that was put in afterwards, as in `net.fc = nn.Linear(512, 10)`.
        """
        steps = path.split(".") if path else []
        parts: list[Any] = [self._root]
        for step in steps:
            parts.append(getattr(parts[-1], step, None))
        if thoroughly and (found := self._replacement(steps, parts)):
            return found
        for depth in reversed(range(len(steps))):
            if _methods(parts[depth].__class__):
                return _in_class(self._code_of(parts[depth].__class__), steps[depth:], parts[depth:])
            if not isinstance(parts[depth], _CONTAINERS):  # a part of one of PyTorch's layers is made with that
                return self.find(".".join(steps[:depth]), thoroughly=thoroughly)
        return self._outside_classes(steps, parts)

    @cached_property
    def _scripts(self) -> list[_Code]:
        """The user's code that may have made the module: that of the callers, and the notebook's, latest first."""
        cells = sorted(notebook_cells(), key=notebook_cells().__getitem__, reverse=True)[:_MOST_CELLS]
        files = dict.fromkeys([*cells, *self._files])
        return [_parsed(file, "".join(linecache.getlines(file)), 1) for file in files]

    def _replacement(self, steps: list[str], parts: list[Any]) -> Construction | None:
        for script in self._scripts:
            for (first, *target), value in reversed(script.assignments):
                depth = len(target)
                if first != "self" and target and target == steps[:depth] and _fits(value, parts[depth]):
                    return _inside(script.file, value, steps[depth:], parts[depth:])
        return None

    def _outside_classes(self, steps: list[str], parts: list[Any]) -> Construction | None:
        """For the module itself, or a part of a bare `nn.Sequential`."""
        for script in self._scripts:
            calls = [call for call in script.calls if _fits(call, self._root)]
            if len(calls) > 1 and script.file not in notebook_cells():
                lines = self._files[script.file]
                earlier = ([call for call in calls if call.lineno <= line] for line in lines)
                calls = next(filter(None, earlier), [])
            if calls:
                return _inside(script.file, calls[-1], steps, parts)
        if steps:  # its layers were put into a list first
            for script in self._scripts:
                if found := _only_call(script.file, script.calls, parts[-1]):
                    return found
        return None


def written_argument(construction: Construction, module: nn.Module, name: str) -> ast.expr | None:
    """What a call of the module's class passes for one of its arguments."""
    call = construction.expression
    if not isinstance(call, ast.Call) or _called_name(call) != type(module).__name__:
        return None
    return _arguments(call, type(module)).get(name)


def _callers_files() -> dict[str, list[int]]:
    """The user's files on the stack, each with its lines that are running. The innermost come first."""
    files: dict[str, list[int]] = {}
    frame: Any = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not is_library_file(file) and not is_installed(file) and not file.startswith(sys.base_prefix + "/lib"):
            files.setdefault(file, []).append(frame.f_lineno)
        frame = frame.f_back
    return files


def _code_of(cls: type) -> list[_Code]:
    return [_function(code) for code in _methods(cls)]


def _in_class(methods: list[_Code], steps: list[str], parts: list[Any]) -> Construction | None:
    """Search the methods of the class of `parts[0]`."""
    assigned = [
        (method.file, value)
        for method in methods
        for target, value in method.assignments
        if target == ("self", steps[0])
    ]
    fitting = [(file, value) for file, value in assigned if _fits(value, parts[1])]
    if fitting or len(assigned) == 1:
        file, value = (fitting or assigned)[0]
        found = _inside(file, value, steps[1:], parts[1:])
        if _fits(found.expression, parts[-1]) or not isinstance(parts[-1], nn.Module):
            return found
    else:
        found = None
    for method in methods:
        for call in method.calls:  # such as register_buffer("mask", ...) and add_module("conv", ...)
            if len(call.args) > 1 and isinstance(call.args[0], ast.Constant) and call.args[0].value == steps[-1]:
                return Construction(method.file, call.args[1])
    for method in methods:
        taken = [value for target, value in method.assignments if target[0] == "self"]
        if only := _only_call(method.file, [call for call in method.calls if call not in taken], parts[-1]):
            return only
    return found


def _inside(file: str, expression: ast.expr, steps: list[str], parts: list[Any]) -> Construction:
    """Follow a path into the expression that makes `parts[0]`, as far as that is written out."""
    if not steps:
        return Construction(file, expression)
    items = _items(expression) if isinstance(parts[0], _CONTAINERS) else None
    if items is not None and len(items) == len(parts[0]._modules):
        return _inside(file, items[list(parts[0]._modules).index(steps[0])], steps[1:], parts[1:])
    calls = [node for node in ast.walk(expression) if isinstance(node, ast.Call)]
    return _only_call(file, calls, parts[-1]) or Construction(file, expression)


def _items(expression: ast.expr) -> list[ast.expr] | None:
    """The layers of a container that is written out in full, also as a list, a dict or an `OrderedDict`."""
    if isinstance(expression, ast.Dict):
        return expression.values
    if isinstance(expression, ast.List | ast.Tuple):
        items = [item.elts[-1] if isinstance(item, ast.Tuple) and item.elts else item for item in expression.elts]
    elif (
        isinstance(expression, ast.Call) and _called_name(expression) in ("OrderedDict", "dict") and expression.keywords
    ):
        items = [keyword.value for keyword in expression.keywords]
    elif isinstance(expression, ast.Call):
        items = expression.args
        holds_collection = len(items) == 1 and _called_name(items[0]) in ("", "OrderedDict", "dict")
        if holds_collection and not isinstance(items[0], ast.Name | ast.Attribute):
            return _items(items[0].value if isinstance(items[0], ast.Starred) else items[0])
    else:
        return None
    return None if any(isinstance(item, ast.Starred) for item in items) else list(items)


def _only_call(file: str, calls: Sequence[ast.Call], part: object) -> Construction | None:
    fitting = [call for call in calls if _fits(call, part)]
    return Construction(file, fitting[0]) if len(fitting) == 1 else None


def _fits(expression: ast.expr, part: object) -> bool:
    """Whether it calls the part's class, and nothing that is written out in it says otherwise."""
    if not isinstance(expression, ast.Call) or _called_name(expression) != type(part).__name__:
        return False
    if isinstance(part, _CONTAINERS):
        items = _items(expression)
        if items is None:
            return True
        children = list(part._modules.values())
        return len(items) == len(children) and all(map(_may_fit, items, children))
    for name, argument in _arguments(expression, type(part)).items():
        actual = vars(part).get(name)
        if isinstance(actual, tuple) and len(set(actual)) == 1:
            actual = actual[0]
        written = argument.value if isinstance(argument, ast.Constant) else None
        if type(written) is type(actual) is int and written != actual:
            return False
    return True


def _may_fit(expression: ast.expr, part: object) -> bool:
    """A variable or a function may give any layer."""
    name = _called_name(expression)
    return _fits(expression, part) if hasattr(nn, name) or name == type(part).__name__ else True


def _called_name(expression: ast.expr) -> str:
    function = expression.func if isinstance(expression, ast.Call) else None
    if isinstance(function, ast.Attribute):
        return function.attr
    return function.id if isinstance(function, ast.Name) else ""


def _arguments(call: ast.Call, cls: type) -> dict[str, ast.expr]:
    arguments = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    for name, argument in zip(constructor_defaults(cls), call.args):
        if isinstance(argument, ast.Starred):
            break
        arguments[name] = argument
    return arguments


@functools.lru_cache(maxsize=512)
def constructor_defaults(cls: type) -> dict[str, object]:
    """The arguments of a class, in order, each with its default."""
    if issubclass(cls, nn.RNNBase):  # nn.LSTM and nn.GRU take *args
        return {name: default for name, default in _defaults(nn.RNNBase).items() if name != "mode"}
    return _defaults(cls)


def _defaults(cls: Any) -> dict[str, object]:
    try:
        _self, *parameters = inspect.signature(cls.__init__).parameters.values()
    except (ValueError, TypeError):
        return {}
    return {each.name: each.default for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


@functools.lru_cache(maxsize=512)
def _methods(cls: type) -> list[CodeType]:
    """The code that may make a module's parts, constructors first. PyTorch's and HNDL's own is left out."""
    functions = [item for base in cls.__mro__ for item in vars(base).values() if isinstance(item, FunctionType)]
    codes = [getattr(inspect.unwrap(function), "__code__", function.__code__) for function in functions]
    codes = [code for code in codes if not is_library_file(code.co_filename) and code.co_name != "forward"]
    installed = [code for code in codes if is_installed(code.co_filename) and code.co_name != "__init__"]
    if len(installed) > 12:  # a library's base class has hundreds, and none that makes layers
        codes = [code for code in codes if code not in installed]
    return sorted(codes, key=lambda code: code.co_name != "__init__")


def _function(code: CodeType) -> _Code:
    lines = linecache.getlines(code.co_filename)
    last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
    indent = _indent(lines[code.co_firstlineno - 1]) if code.co_firstlineno <= len(lines) else 0
    while last < len(lines) and (not lines[last].strip() or _indent(lines[last]) > indent):
        last += 1  # closing brackets have no code of their own
    return _parsed(code.co_filename, "".join(lines[code.co_firstlineno - 1 : last]), code.co_firstlineno)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


@functools.lru_cache(maxsize=512)
def _parsed(file: str, source: str, first_line: int) -> _Code:
    try:
        tree = ast.parse(textwrap.dedent(source))
    except (SyntaxError, ValueError):  # a cell may hold magics, or another language
        return _Code(file, (), ())
    ast.increment_lineno(tree, first_line - 1)
    nodes: list[Any] = [node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.Assign | ast.AnnAssign)]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return _Code(file, calls, [pair for node in nodes for pair in _assignments(node)])


def _assignments(node: ast.AST) -> Iterator[tuple[tuple[str, ...], ast.expr]]:
    if isinstance(node, ast.AnnAssign) and node.value:
        yield _steps(node.target), node.value
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(_steps, target.elts), node.value.elts)
            else:
                yield _steps(target), node.value


def _steps(target: ast.expr) -> tuple[str, ...]:
    if isinstance(target, ast.Attribute):
        return *_steps(target.value), target.attr
    if isinstance(target, ast.Subscript):
        return *_steps(target.value), ast.unparse(target.slice).strip("'")
    return (target.id if isinstance(target, ast.Name) else "?",)
