"""`from blocks import se`: find another file or cell, and take its blocks and constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import HNDLError
from ..limits import Limits
from ..text import did_you_mean
from ..values import FrozenDict
from ..working_folder import working_folder
from . import syntax_tree as s
from .blocks import Block
from .builder import GraphBuilder
from .expressions import Environment
from .interpreter import Interpreter, Watch
from .parsing import parse
from .passed import Passed
from .source import Source, located, read_file
from .tensors import UNKNOWN, Value

GALLERY = Path(__file__).parents[1] / "gallery"
_PYTHON_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "einops", "math", "numpy", "keras", "hndl")


@dataclass(frozen=True)
class Definitions:
    """What a `%%hndl blocks` cell leaves in the notebook's variable, for later cells to import."""

    text: str
    names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<HNDL blocks: {', '.join(self.names)}>"


class Library:
    """Finds what one config imports. It reads each file once, however many fixes are tried on the config.

    `variables` are a notebook's. `unsaved` has the text of each file that is open in an editor, by its real path.
    """

    def __init__(
        self, main: Source, limits: Limits, variables: Mapping[str, object], unsaved: Mapping[Path, str] = FrozenDict()
    ) -> None:
        self._limits = limits
        self._variables = variables
        self._unsaved = unsaved
        self._main = main
        self._sources: dict[Path | str, Source] = {}
        self._size = len(main.text)

    @property
    def _root(self) -> Path:
        return self._main.path.parent if self._main.path else working_folder()

    def find(self, module: str, importer: Source) -> Source:
        """A cell comes before a file, and a file of the user's before the gallery's."""
        if isinstance(cell := self._variables.get(module), Definitions):
            if module not in self._sources:
                self._add(module, Source(cell.text, self._limits), f"the cell {module}")
            return self._sources[module]

        folder = importer.path.parent if importer.path else self._root
        parts = module.removeprefix(".").split(".")
        if not all(parts):
            raise self._outside(module)
        path = folder.joinpath(*parts[:-1], f"{parts[-1]}.hndl")
        in_gallery = parts[:-1] == ["gallery"] and not _is_file(path)
        if in_gallery:
            path = GALLERY / path.name
        if not _is_file(path) and path not in self._unsaved:
            raise _missing(parts, path)
        if in_gallery or folder == GALLERY:
            return self._read(path, f"gallery/{path.name}")
        if not path.resolve().is_relative_to(self._root.resolve()):  # a link may lead anywhere
            raise self._outside(module)
        return self._read(path, path.relative_to(self._root).as_posix())

    def is_python_package(self, module: str, importer: Source) -> bool:
        if module.partition(".")[0] not in _PYTHON_LIBRARIES:
            return False
        try:
            self.find(module, importer)
        except HNDLError:
            return True
        return False

    def _read(self, path: Path, name: str) -> Source:
        real = path.resolve()
        if self._main.path and real == self._main.path.resolve():
            return self._main
        if real not in self._sources:
            if real in self._unsaved:
                contents = located(self._unsaved[real].encode(), path)
            else:
                contents = read_file(path, self._limits)
            self._add(real, Source(contents, self._limits), name)
        return self._sources[real]

    def _add(self, key: Path | str, source: Source, name: str) -> None:
        self._size += len(source.text)
        if self._size > self._limits.max_source_bytes:
            raise self._limits.exceeded("max_source_bytes", f"with {name}, the source is too long")
        source.name = name
        self._sources[key] = source

    def _outside(self, module: str) -> HNDLError:
        message = f"{module} is outside the folder {self._root}"
        return HNDLError("E_NAME", message, help="only .hndl files in that folder or below it are read; copy it there")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # its name is too long
        return False


def _missing(parts: Sequence[str], path: Path) -> HNDLError:
    module = ".".join(parts)
    others = sorted(file.stem for file in path.parent.glob("*.hndl")) if len(module) < 200 else []
    if path.parent == GALLERY:
        remedy = did_you_mean(path.stem, others, "networks")
        return HNDLError("E_NAME", f"the gallery has no {path.stem}", help=remedy)
    remedy = f"write that file, or in a notebook run a cell of definitions that starts with %%hndl {parts[-1]}"
    if _is_file(path.with_suffix(".py")):
        remedy = f"{path.stem}.py is Python: import it there, and pass the class or function in as a constant"
    elif others and (guess := did_you_mean(path.stem, others, "files")).startswith("did"):
        remedy = guess
    return HNDLError("E_NAME", f"there is no {path.name} in {path.parent}", help=remedy)


class _BuildsANetwork(Exception):
    """A statement at the top level of an imported file is part of that file's own network."""


class Importer(Interpreter):
    """Adds `from ... import`. Of an imported file's top level, only what needs no tensor is run."""

    def __init__(
        self,
        builder: GraphBuilder,
        source: Source,
        constants: Mapping[str, Value],
        library: Library,
        watch: Watch | None = None,
    ) -> None:
        super().__init__(builder, source, constants, watch)
        self._library = library
        self._modules: dict[Source, Environment | None] = {}
        """The names that each file defines, or `None` if it is wrong."""
        self._importing = [source]

    def execute(self, node: s.Node, statement: s.Statement) -> None:
        if isinstance(node, s.Import):
            self._import(node)
        elif len(self._importing) == 1 or self.environment.parent:
            super().execute(node, statement)
        else:
            self._define(node, statement)

    def _define(self, node: s.Node, statement: s.Statement) -> None:
        try:
            if not isinstance(node, s.Assign) or node.targets:
                super().execute(node, statement)
        except _BuildsANetwork:
            for name in s.bound_in([statement]):
                self.environment.values.pop(name, None)

    def count_calls(self, calls: int) -> None:
        if len(self._importing) > 1:
            raise _BuildsANetwork
        super().count_calls(calls)

    def _undefined(self, node: s.Name, may_be_text: bool) -> Value:
        if len(self._importing) > 1:  # an input, or the result of a layer
            raise _BuildsANetwork
        return super()._undefined(node, may_be_text)

    def _unassigned(self, node: s.Name, alias: str, argument: str | int) -> Value:
        return self.evaluate(node) if len(self._importing) > 1 else super()._unassigned(node, alias, argument)

    def _expand(self, block: Block, passed: list[Passed], node: s.Call) -> Value:
        current = self.builder.current
        try:
            return super()._expand(block, passed, node)
        finally:
            if len(self._importing) > 1:
                self.builder.current = current

    def _branch(self, node: s.Branch, body: Sequence[s.Statement], was_taken: bool | None) -> bool | None:
        if len(self._importing) == 1 or self.environment.parent:
            return super()._branch(node, body, was_taken)
        try:
            return super()._branch(node, body, was_taken)
        except _BuildsANetwork:
            return True

    def _import(self, node: s.Import) -> None:
        if self._library.is_python_package(node.module.name, self.source):
            message = f"{node.module.name} is a Python package, but a config imports only .hndl files"
            remedy = "remove the line: every operator is already available by its name"
            self.fail("E_SYNTAX", message, node, remedy, "")
            return
        source = self.attempt(node.module, self._library.find, node.module.name, self.source)
        module = None if source is UNKNOWN else self._module(source, node)
        if module is None:
            self.environment.values.update({here.name: UNKNOWN for _, here in node.names})
            self.builder.may_lack_blocks |= not node.names
            return
        public = [s.Name(node.start, node.end, name) for name in module.values if not name.startswith("_")]
        names = node.names or [(name, name) for name in public]
        self.tell_watch(node, {here.name: module.values.get(there.name) for there, here in names})
        for there, here in names:
            value = module.values.get(there.name, UNKNOWN)
            if there.name not in module.values:
                remedy = did_you_mean(there.name, module.values, "blocks and constants")
                self.fail("E_NAME", f"{source.name} does not define {there.name}", there, remedy)
            self._assign(here, value)

    def _module(self, source: Source, node: s.Import) -> Environment | None:
        if source in self._importing:
            circle = [file.name for file in (*self._importing[self._importing.index(source) :], source)]
            message = f"these imports form a cycle: {' imports '.join(circle)}"
            self.fail("E_NAME", message, node.module, "move the blocks that both need into a file of their own")
            return None
        if source not in self._modules:
            limits = self.builder.limits
            if len(self._importing) > limits.max_block_depth:
                raise limits.exceeded("max_block_depth", "imports nest too deeply", self.span(node))
            self._modules[source] = self._run_file(source, node)
        return self._modules[source]

    def _run_file(self, source: Source, node: s.Import) -> Environment | None:
        span = self.span(node.module)
        try:
            statements, problems = parse(source, self.builder.limits)
        except HNDLError as error:
            raise HNDLError.of([replace(error.diagnostics[0], span=span, notes=(f"in {source.name}",))]) from None
        if problems:
            problem = problems[0]
            assert problem.span
            place = source.quote(source.offset(problem.span.line, 1))
            self.builder.report(replace(problem, span=span, notes=(place,), fixes=()))
            return None

        module = Environment()
        self.steps_left += len(source.text)
        self._importing.append(source)
        try:
            self.execute_inside(statements, module, source, span)
        finally:
            self._importing.pop()
        return module
