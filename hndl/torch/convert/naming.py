"""Names for nodes, blocks and variables, from those in the user's module."""

from __future__ import annotations

import functools
import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ...registry import Registry
from .program import Block

_TAKEN = ("self", "range", "out", "_")


def identifier(text: str) -> str:
    """A path such as `layer1.0.conv` as `layer1_0_conv`, and `blocks.3` as `blocks3`, which is how a loop counts."""
    text = re.sub(r"(?<=[^\d.])\.(?=\d)", "", unicodedata.normalize("NFKC", text))
    text = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in text).strip("_")
    return text if text.isidentifier() else f"layer{text}"


def snake_case(class_name: str) -> str:
    class_name = re.sub(r"(?<=[A-Z][a-z])LU", "lu", class_name)  # ReLU and SiLU are one word each
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=[A-Z][a-z])", "_", class_name)
    return identifier(words.lower())


def stem_and_number(path: str) -> tuple[str, int | None]:
    """`blocks.3` as `("blocks.", 3)`, and `stage2` as `("stage", 2)`."""
    match = re.fullmatch(r"(.*?)([0-9]{1,6})", path)
    return (match[1], int(match[2])) if match else (path, None)


class Names:
    """Hands out names that differ from each other, and from all that the language has a meaning for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*_TAKEN, *taken}

    def variable(self, wanted: str, suffix: str = "") -> str:
        """`suffix` is tried first, before numbers."""
        name = identifier(wanted)
        candidates = [name, *([f"{name}_{suffix}"] if suffix else [])]
        free = next(filter(self.is_free, candidates), None)
        number = 2
        while free is None:
            numbered = f"{name}_{number}" if name[-1].isdigit() else f"{name}{number}"
            free = numbered if self.is_free(numbered) else None
            number += 1
        self.taken.add(free)
        return free

    def is_free(self, name: str) -> bool:
        return name not in self.taken and not keyword.iskeyword(name) and name not in _operators()


@functools.cache
def _operators() -> frozenset[str]:
    return frozenset(Registry.builtins().aliases)


def name_blocks(blocks: Sequence[Block], names: Names) -> None:
    """Name each after its class. Of several with one class, the commonest gets the plain name."""
    for block in blocks:
        names.taken.update(parameter.name for parameter in block.parameters)
    commonest: dict[str, Block] = {}
    for block in sorted(blocks, key=lambda block: -block.calls):
        wanted = snake_case(block.kind.__name__)
        if block.kind.__module__.startswith("torch.nn.modules.container"):
            wanted = stem_and_number(block.path.rpartition(".")[2])[0].strip("_") or "stage"
        usual = commonest.setdefault(wanted, block)
        block.name = names.variable(wanted, "block" if usual is block else _what_sets_it_apart(block, usual))


def _what_sets_it_apart(block: Block, usual: Block) -> str:
    def words(each: Block) -> list[str]:
        statements = each.body.statements
        return [statement.name or str(statement.callee) for statement in statements]

    own = [word for word in words(block) if word not in words(usual) and word.isidentifier()]
    if own:
        return own[0].rstrip("0123456789_")
    return "plain" if len(words(block)) < len(words(usual)) else ""
