"""Read einsum's equations, in PyTorch's letters or in names with spaces between them."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

Term = tuple[str, ...]
"""The names of one tensor's axes."""

_EXAMPLE = '"b i d, b j d -> b i j"'


def parse_equation(equation: str) -> list[Term]:
    """The operands' terms, and last the result's. A `ValueError` has a problem, then `; ` and its remedy."""
    if equation.count("->") != 1:
        raise ValueError(f"the equation needs one -> before the result's axes; write it as in {_EXAMPLE}")
    if "(" in equation or ")" in equation:
        raise ValueError("the equation cannot group axes in brackets; split or merge them with rearrange")
    operands, result = equation.split("->")
    texts = [text.strip() for text in (*operands.split(","), result)]
    has_spaces = any(len(text.split()) > 1 for text in texts)
    token = r"\.\.\.|\w+|\S" if has_spaces else r"\.\.\.|\S"
    terms = [tuple(re.findall(token, text)) for text in texts]

    for term in terms:
        for name in term:
            if name != "..." and not (name.isidentifier() and name[0].isalpha()):
                raise ValueError(f"{name!r} in the equation is not an axis name; write it as in {_EXAMPLE}")
        if term.count("...") > 1:
            raise ValueError("the equation has ... twice for one tensor; keep one, and name the other axes")
    names = [[name for name in term if name != "..."] for term in terms]
    long_names = [name for term in names for name in term if len(name) > 1]
    if long_names and all(len(term) < 2 for term in names):  # as in "... ij", which libraries read differently
        raise ValueError(
            f"{long_names[0]} could be one axis or one for each letter; use single letters, with spaces between them"
        )
    return terms


def expanded(term: Term, hidden: int) -> Term:
    """A term with a name for each of the `hidden` axes that its `...` stands for."""
    if "..." not in term:
        return term
    place = term.index("...")
    return (*term[:place], *(f"...{index}" for index in range(hidden)), *term[place + 1 :])


def in_letters(terms: Sequence[Term]) -> str:
    """The equation as `torch.einsum` takes it. A name that is one letter stays."""
    names = dict.fromkeys(name for term in terms for name in term)
    spare = (letter for letter in string.ascii_letters if letter not in names)
    letters = {name: name if len(name) == 1 and name.isascii() else next(spare) for name in names}
    *operands, result = ["".join(letters[name] for name in term) for term in terms]
    return f"{','.join(operands)}->{result}"
