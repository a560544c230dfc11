"""`Dim`: an integer polynomial over free axes and floor divisions by constants.

Every free axis is at least 1. Arithmetic keeps a normal form, so equal forms compare equal and constants collapse
to `int`. A comparison whose answer depends on the axes raises `Undecidable` rather than picking a side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeAlias

# A size is a sum of terms, each a whole factor times a monomial, which is a product of atoms.
# An atom is an axis (name, (), 1) or a floor division (_FLOOR, numerator, divisor). Plain tuples sort and hash.
Atom: TypeAlias = tuple[str, Any, int]
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
Size: TypeAlias = "int | Dim"

_FLOOR = "~"
_MAX_WEIGHT = 120  # alternately scaling and pooling doubles a form each time; past this it is probed instead
MAX_PERIOD = 4096


class Undecidable(Exception):
    """The answer depends on the value of a free axis."""


class Dim:
    """A size that depends on free axes, such as `H//2`."""

    __slots__ = ("terms", "_text")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._text = ""

    @staticmethod
    def named(name: str) -> Dim:
        return _of_atom((name, (), 1))

    @property
    def name(self) -> str | None:
        """The axis, when this is nothing but one axis."""
        return str(self) if str(self).isidentifier() else None

    @property
    def direction(self) -> int:
        """1 if the size never shrinks as an axis grows, -1 if it never grows, else 0."""
        signs = {1 if factor > 0 else -1 for monomial, factor in self.terms if monomial}
        return signs.pop() if len(signs) == 1 else 0

    @property
    def period(self) -> int | None:
        """For a size linear in one axis, a step of that axis that always changes the size by the same amount."""
        period = _period(self.terms) if len(names_in(self)) == 1 else None
        return period if period and period <= MAX_PERIOD else None

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _foreign(other)
        return _collect((*self.terms, *_terms(other)))

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _foreign(other)
        return _collect(
            (tuple(sorted(monomial + other_monomial)), factor * other_factor)
            for monomial, factor in self.terms
            for other_monomial, other_factor in _terms(other)
        )

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Size:
        if not isinstance(exponent, int) or not 0 <= exponent <= 8:
            self._undecidable()
        return math.prod([self] * exponent)

    def __floordiv__(self, other: Size) -> Size:
        if isinstance(other, Dim):
            return _exact_quotient(self, other)
        if not isinstance(other, int):
            return _foreign(other)
        return _floor(self.terms, other) if other >= 0 else -self // -other

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __divmod__(self, other: Size) -> tuple[Size, Size]:
        return self // other, self % other

    def _undecidable(self, *_: object) -> NoReturn:
        raise Undecidable(f"{self} has no single value")

    __index__ = __int__ = __float__ = __round__ = __floor__ = __ceil__ = _undecidable
    __truediv__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rdivmod__ = __rpow__ = _undecidable
    __and__ = __rand__ = __rshift__ = __lshift__ = _undecidable

    def _compare(self, relation: str, other: object) -> bool:
        if not isinstance(other, int | Dim):
            return _foreign(other)
        answer = decide(self, relation, other)
        if answer is None:
            raise Undecidable(f"{self} {relation} {other} holds at some sizes only")
        return answer

    def __eq__(self, other: object) -> bool:
        return self._compare("==", other)

    def __ge__(self, other: Size) -> bool:
        return self._compare(">=", other)

    def __le__(self, other: Size) -> bool:
        return self._compare("<=", other)

    def __gt__(self, other: Size) -> bool:
        return not self <= other

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self != 0

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        self._text = self._text or _write(self.terms, str)
        return self._text

    def written(self, rename: Callable[[str], str]) -> str:
        """The size as a Python expression, with each axis spelled as `rename` says."""
        return _write(self.terms, rename)


def same(a: object, b: object) -> bool:
    """Whether two sizes are the same form. Unlike `==` this never raises."""
    if isinstance(a, Dim) or isinstance(b, Dim):
        return isinstance(a, Dim) and isinstance(b, Dim) and a.terms == b.terms
    return a == b


def simplest(sizes: Iterable[Size]) -> Size:
    """Of sizes that must be equal, the one that is best to carry on with."""
    return min(sizes, key=lambda size: len(str(size)) if isinstance(size, Dim) else 0)


def names_in(*sizes: object) -> tuple[str, ...]:
    """The free axes that the sizes depend on, in order of appearance."""
    found: dict[str, None] = {}

    def visit(terms: Terms) -> None:
        for monomial, _ in terms:
            for name, numerator, _ in monomial:
                if name == _FLOOR:
                    visit(numerator)
                else:
                    found[name] = None

    for size in sizes:
        if isinstance(size, Dim):
            visit(size.terms)
    return tuple(found)


def evaluate(size: Size, values: Mapping[str, Any]) -> Any:
    """The size with its axes replaced by `values`, which may be ints or other sizes."""
    return _evaluate(size.terms, values.__getitem__) if isinstance(size, Dim) else size


def bounds(size: Size) -> tuple[float, float]:
    """Limits that the size stays within at every value of its axes."""
    if isinstance(size, int):
        return size, size
    if size.direction:
        first = _evaluate(size.terms, lambda name: 1)
        return (first, math.inf) if size.direction > 0 else (-math.inf, first)
    if period := size.period:
        (name,) = names_in(size)
        values = [evaluate(size, {name: n}) for n in range(1, period + 2)]
        slope = values[-1] - values[0]
        low = -math.inf if slope < 0 else min(values)
        high = math.inf if slope > 0 else max(values)
        return low, high
    return -math.inf, math.inf


def decide(left: Size, relation: str, right: Size) -> bool | None:
    """Whether `left relation right` holds at every size (True), at none (False), or neither is known (None)."""
    difference = right - left if relation == "<=" else left - right
    low, high = bounds(difference)
    if relation != "==":
        if low >= 0:
            return True
        return False if high < 0 else None
    if low > 0 or high < 0:
        return False
    if isinstance(difference, int) or low == high:
        return True
    # 2*H + 1 is never 0: the axes move the difference in steps that cannot make up for the constant.
    step = math.gcd(*(factor for monomial, factor in difference.terms if monomial))
    constant = dict(difference.terms).get((), 0)
    return False if constant % step else None


def _foreign(other: object) -> Any:
    if isinstance(other, float):
        raise Undecidable("a free size cannot be combined with a fraction")
    return NotImplemented


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else (((), int(size)),)


def _of_atom(atom: Atom) -> Dim:
    monomial = (atom,)
    return Dim(((monomial, 1),))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Add terms up into the normal form: like ones merged, the highest degree first and the constant last."""
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    monomials = [monomial for monomial, factor in total.items() if factor]
    if not any(monomials):
        return total.get((), 0)
    monomials.sort(key=lambda monomial: (-len(monomial), monomial))
    kept = tuple([(monomial, total[monomial]) for monomial in monomials])
    if _weight(kept) > _MAX_WEIGHT:
        raise Undecidable("the size has no short form")
    return Dim(kept)


def _weight(terms: Terms) -> int:
    return sum(1 + _weight(numerator) for monomial, _ in terms for _, numerator, _ in monomial)


def _floor(terms: Terms, divisor: int) -> Size:
    """Normalise `terms // divisor`: numerators keep factors in [0, divisor) only, in lowest terms, un-nested."""
    whole = _collect((monomial, factor // divisor) for monomial, factor in terms)
    rest = _collect((monomial, factor % divisor) for monomial, factor in terms)
    if isinstance(rest, int):
        return whole
    if divisor > 2**62:
        raise Undecidable("the size has no short form")
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms if monomial))
    if common > 1:
        return whole + _floor(tuple((m, factor // common) for m, factor in rest.terms), divisor // common)
    for monomial, factor in rest.terms:  # (a//m + b) // n is (a + m*b) // (m*n)
        if factor == 1 and len(monomial) == 1 and monomial[0][0] == _FLOOR:
            _, numerator, inner = monomial[0]
            merged = Dim(numerator) + inner * (rest - _of_atom(monomial[0]))
            return whole + _floor(_terms(merged), inner * divisor)
    return whole + _of_atom((_FLOOR, rest.terms, divisor))


def _exact_quotient(dividend: Dim, divisor: Dim) -> Size:
    """Polynomial long division; anything that leaves a remainder has no closed form here."""
    lead, lead_factor = divisor.terms[0]
    quotient: Size = 0
    rest: Size = dividend
    while not same(rest, 0):
        monomial, factor = _terms(rest)[0]
        if factor % lead_factor or any(monomial.count(atom) < lead.count(atom) for atom in lead):
            raise Undecidable(f"{divisor} does not divide {dividend} at every size")
        atoms = list(monomial)
        for atom in lead:
            atoms.remove(atom)
        step = _collect([(tuple(atoms), factor // lead_factor)])
        quotient = quotient + step
        rest = rest - step * divisor
    return quotient


def _evaluate(terms: Terms, value_of: Callable[[str], Any]) -> Any:
    total = 0
    for monomial, factor in terms:
        for name, numerator, divisor in monomial:
            value = _evaluate(numerator, value_of) // divisor if name == _FLOOR else value_of(name)
            factor = factor * value
        total = total + factor
    return total


def _period(terms: Terms) -> int | None:
    period = 1
    for monomial, _ in terms:
        for name, numerator, divisor in monomial:
            inner = _period(numerator) if name == _FLOOR else 1
            if inner is None or len(monomial) > 1:
                return None
            period = math.lcm(period, inner * divisor)
    return period


def _write(terms: Terms, rename: Callable[[str], str]) -> str:
    text = ""
    for monomial, factor in sorted(terms, key=lambda term: term[1] < 0):
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        # A division needs brackets in a product, and after a leading minus: -H//2 rounds the other way.
        bare = len(monomial) == 1 and not parts and (factor > 0 or bool(text))
        for name, numerator, divisor in monomial:
            if name != _FLOOR:
                parts.append(rename(name))
                continue
            top = _write(numerator, rename)
            division = f"({top})//{divisor}" if len(numerator) > 1 else f"{top}//{divisor}"
            parts.append(division if bare else f"({division})")
        if factor < 0:
            text += "-"
        elif text:
            text += "+"
        text += "*".join(parts)
    return text
