"""Index arithmetic: element addresses as sums of bounded terms, simplified as they are built.

Views turn into this arithmetic, and a printer reads from it whether a load is contiguous.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rlx_studio.ir.types import Dims


@dataclass(frozen=True)
class Variable:
    """An integer in `range(extent)` that a template supplies."""

    name: str
    extent: int


@dataclass(frozen=True)
class Lookup:
    """An integer in `range(extent)` that the kernel computes, such as a token id."""

    expression: object
    extent: int


@dataclass(frozen=True)
class Quotient:
    dividend: Index
    divisor: int

    @property
    def extent(self) -> int:
        return self.dividend.highest // self.divisor + 1


@dataclass(frozen=True)
class Remainder:
    dividend: Index
    extent: int


Atom = Variable | Lookup | Quotient | Remainder
Term = tuple[Atom, int]


@dataclass(frozen=True)
class Index:
    """`offset + Σ atom * factor`, with nothing negative in it."""

    terms: tuple[Term, ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, atom: Atom) -> Index:
        return cls(((atom, 1),) if atom.extent > 1 else ())

    @classmethod
    def variable(cls, name: str, extent: int) -> Index:
        return cls.of(Variable(name, extent))

    @property
    def highest(self) -> int:
        return self.offset + sum((atom.extent - 1) * factor for atom, factor in self.terms)

    @property
    def size(self) -> int:
        """How many terms it takes to write out, those inside its divisions included."""
        divisions = (atom for atom, _ in self.terms if isinstance(atom, Quotient | Remainder))
        return len(self.terms) + sum(division.dividend.size for division in divisions)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return _recombined(factors, self.offset + other.offset)

    def __mul__(self, scale: int) -> Index:
        terms = tuple((atom, factor * scale) for atom, factor in self.terms if scale)
        return Index(terms, self.offset * scale)

    def __floordiv__(self, divisor: int) -> Index:
        return self.divmod(divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return self.divmod(divisor)[1]

    def split(self, unit: int) -> tuple[Index, Index]:
        """`(high, low)` such that this is `high * unit + low`, without dividing any atom."""
        high = tuple((atom, factor // unit) for atom, factor in self.terms if factor % unit == 0)
        low = tuple((atom, factor) for atom, factor in self.terms if factor % unit)
        return Index(high, self.offset // unit), Index(low, self.offset % unit)

    def divmod(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self.split(divisor)
        if rest.highest < divisor:
            return whole, rest
        # Terms too small to reach the next multiple of a common factor stay out of the division.
        for unit in sorted({math.gcd(divisor, factor) for _, factor in rest.terms} - {1})[::-1]:
            high, low = rest.split(unit)
            if low.highest < unit:
                quotient, remainder = high.divmod(divisor // unit)
                return whole + quotient, remainder * unit + low
        return whole + Index.of(Quotient(rest, divisor)), Index.of(Remainder(rest, divisor))

    def substitute(self, values: Mapping[Atom, Index]) -> Index:
        total = Index(offset=self.offset)
        for atom, factor in self.terms:
            if isinstance(atom, Quotient):
                value = atom.dividend.substitute(values) // atom.divisor
            elif isinstance(atom, Remainder):
                value = atom.dividend.substitute(values) % atom.extent
            else:
                value = values.get(atom, Index.of(atom))
            total += value * factor
        return total

    def atoms(self) -> Iterable[Variable | Lookup]:
        for atom, _ in self.terms:
            yield from atom.dividend.atoms() if isinstance(atom, Quotient | Remainder) else [atom]

    def restride(self, shape: Dims, strides: Dims) -> Index:
        """Read this as a row-major index into `shape`, and address that element by `strides`."""
        runs: list[tuple[int, int]] = []
        for length, stride in zip(reversed(shape), reversed(strides), strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * length, runs[-1][1])
            elif length > 1:
                runs.append((length, stride))
        address, rest = Index(), self
        for count, (length, stride) in enumerate(runs, 1):
            rest, coordinate = rest.divmod(length) if count < len(runs) else (Index(), rest)
            address += coordinate * stride
        return address


def _recombined(factors: dict[Atom, int], offset: int) -> Index:
    """The sum, with any `x / n * n + x % n` put back together, largest factor first."""
    for atom, factor in factors.items():
        if isinstance(atom, Remainder):
            quotient = Quotient(atom.dividend, atom.extent)
            if factors.get(quotient) == factor * atom.extent:
                others = tuple(term for term in factors.items() if term[0] not in (atom, quotient))
                return Index(others, offset) + atom.dividend * factor
    return Index(tuple(sorted(factors.items(), key=lambda term: -term[1])), offset)
