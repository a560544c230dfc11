"""Every name in a config, and where each is bound. This reads the syntax alone, so it works on a wrong config too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..language import syntax_tree as s
from ..language.parsing import parse
from ..language.source import Source
from ..limits import Limits


@dataclass(frozen=True)
class Binding:
    """A place that gives a name its value. Offsets are into the source."""

    name: str
    start: int
    end: int
    since: int
    """Where the value takes effect. In `h = relu(h)`, that is after the call."""
    module: str | None = None
    """What it is imported from. For `import *` the name is `*`."""
    name_there: str = ""
    parameters: tuple[Binding, ...] = ()


@dataclass
class Namespace:
    """The top level, a block or a comprehension."""

    parent: Namespace | None = None
    bindings: list[Binding] = field(default_factory=list)


@dataclass(frozen=True)
class Mention:
    name: str
    start: int
    end: int
    namespace: Namespace
    role: Literal["variable", "keyword", "module", "node"] = "variable"
    """A node's name is the string in `name=` or `share=`."""
    callee: str = ""
    """For a keyword, what is called."""
    binds: Binding | None = None


class Names:
    def __init__(self, source: Source) -> None:
        self.top = Namespace()
        self._mentions: list[Mention] = []
        self._node_names: list[Mention] = []
        self._base = 0
        self._read(parse(source, Limits())[0], self.top)

    def mention_at(self, offset: int) -> Mention | None:
        return next((mention for mention in self._mentions if mention.start <= offset <= mention.end), None)

    def node_named(self, mention: Mention) -> Mention | None:
        """The `name=` that a `share=` means: the last one before it."""
        earlier = [named for named in self._node_names if named.name == mention.name and named.start <= mention.start]
        return earlier[-1] if earlier else None

    def bindings_of(self, mention: Mention) -> Iterator[Binding]:
        """The likeliest first: the last before it. A block may also read a name that is assigned below it."""
        if mention.binds:
            yield mention.binds
            return
        namespace: Namespace | None = mention.namespace
        while namespace:
            fitting = [binding for binding in namespace.bindings if binding.name in (mention.name, "*")]
            yield from (binding for binding in reversed(fitting) if binding.since <= mention.start)
            if mention.namespace is not self.top:
                yield from (binding for binding in fitting if binding.since > mention.start)
            namespace = namespace.parent

    def _read(self, statements: Sequence[s.Statement], namespace: Namespace) -> None:
        for statement in statements:
            self._base = statement.base
            inner = namespace
            match node := statement.node:
                case s.Assign(targets=targets, value=value):
                    self._expression(value, namespace)
                    for target in targets:
                        self._target(target, namespace, node.end)
                case s.For(target=target, values=values):
                    self._expression(values, namespace)
                    self._target(target, namespace, node.end)
                case s.Branch(test=expression) | s.Return(value=expression):
                    self._expression(expression, namespace)
                case s.Import():
                    self._import(node, namespace)
                case s.Def():
                    inner = self._block(node, namespace)
            self._read(statement.body, inner)

    def _block(self, node: s.Def, namespace: Namespace) -> Namespace:
        inner = Namespace(namespace)
        for name, default in node.parameters:
            self._expression(default, namespace)
            self._target(name, inner, node.end)
        start, end = self._place(node.name)
        self._bind(Binding(node.name.name, start, end, end, parameters=tuple(inner.bindings)), namespace)
        return inner

    def _import(self, node: s.Import, namespace: Namespace) -> None:
        module = node.module.name
        since = self._base + node.end
        self._mentions.append(Mention(module, *self._place(node.module), namespace, "module"))
        if not node.names:
            namespace.bindings.append(Binding("*", *self._place(node), since, module))
        for there, here in node.names:
            binding = Binding(here.name, *self._place(here), since, module, there.name)
            self._bind(binding, namespace)
            self._mentions.append(Mention(there.name, *self._place(there), namespace, binds=binding))

    def _target(self, target: s.Node, namespace: Namespace, since: int) -> None:
        if isinstance(target, s.Name):
            self._bind(Binding(target.name, *self._place(target), self._base + since), namespace)
        for part in s.parts_of(target):
            assert part
            self._target(part, namespace, since)

    def _bind(self, binding: Binding, namespace: Namespace) -> None:
        namespace.bindings.append(binding)
        self._mentions.append(Mention(binding.name, binding.start, binding.end, namespace, binds=binding))

    def _expression(self, expression: s.Node | None, outermost: Namespace) -> None:
        """A stack replaces recursion, as a line may have thousands of operands."""
        stack = [(expression, outermost)]
        while stack:
            node, namespace = stack.pop()
            parts = list(s.parts_of(node))
            match node:
                case s.Name(name=name):
                    self._mentions.append(Mention(name, *self._place(node), namespace))
                case s.Call(callee=callee):
                    parts.append(callee)
                    self._keywords(node, namespace)
                case s.Dict(pairs=pairs):
                    parts = [part for pair in pairs for part in pair]
                case s.Comprehension(clauses=clauses):
                    first = clauses[0].loop.values  # as in Python, this alone is read outside
                    stack.append((first, namespace))
                    parts = [part for part in parts if part is not first]
                    namespace = Namespace(namespace)
                    for clause in clauses:
                        self._target(clause.loop.target, namespace, node.start)
            stack += [(part, namespace) for part in parts]

    def _keywords(self, call: s.Call, namespace: Namespace) -> None:
        callee = call.callee.name if isinstance(call.callee, s.Name) else ""
        for keyword, value in call.arguments:
            if keyword is None:
                continue
            self._mentions.append(Mention(keyword.name, *self._place(keyword), namespace, "keyword", callee))
            if keyword.name in ("name", "share") and isinstance(value, s.Literal) and isinstance(value.value, str):
                mention = Mention(value.value, *self._place(value), namespace, "node")
                self._mentions.append(mention)
                if keyword.name == "name":
                    self._node_names.append(mention)

    def _place(self, node: s.Node) -> tuple[int, int]:
        return self._base + node.start, self._base + node.end
