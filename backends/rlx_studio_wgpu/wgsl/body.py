"""The body of one WGSL function, printed from a stage's expressions.

An address is worked out for each of the four lanes. Four that are adjacent and aligned become one
vector access, four that are equal become one scalar, and anything else is gathered.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

from rlx_studio.ir.index import Atom, Index, Lookup, Quotient, Remainder, Variable
from rlx_studio.ir.kernel import (
    Call,
    Coordinate,
    Expression,
    Load,
    Number,
    Result,
    StepPosition,
    Store,
    unrounded,
)
from rlx_studio.ir.types import DType, Format
from rlx_studio.ir.weight_layout import plane_offsets
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.wgsl.bindings import Bindings, VectorAccess
from rlx_studio_wgpu.wgsl.formats import FORMATS, Decoded, Planes
from rlx_studio_wgpu.wgsl.functions import call, literal
from rlx_studio_wgpu.wgsl.text import Code, type_name, when

Lanes = tuple[int, ...]
_ALL: Lanes = tuple(range(LANES))


class Statement(NamedTuple):
    code: str | VectorAccess
    lead: str = ""
    """What takes the code's value, such as `return`, if the code is an expression."""

    def text(self, bindings: Bindings) -> str:
        code = bindings.spelled(self.code)
        return f"{self.lead} {code};" if self.lead else code


class Body:
    def __init__(
        self,
        bindings: Bindings,
        helpers: dict[str, str],
        vectorised: Variable | None = None,
        results: Sequence[Code] = (),
        run: int = 1,
    ) -> None:
        """The function's parameter for `vectorised` counts runs of whole vectors."""
        self.lines: list[Statement] = []
        self._bindings = bindings
        self._helpers = helpers
        self._vectorised = vectorised
        self._results = results
        self._lanes = _ALL if vectorised else (0,)
        self._spans = [tuple(vector * LANES + lane for lane in _ALL) for vector in range(run)]
        self._names: dict[str | VectorAccess, str] = {}
        self._values: dict[tuple[Expression, Lanes], Code] = {}

    def value(self, expression: Expression, lanes: Lanes | None = None) -> Code:
        key = expression, lanes or self._lanes
        if key not in self._values:
            self._values[key] = self._print(*key)
        return self._values[key]

    def take_as(self, expression: Expression, given: Code) -> None:
        """Its four lanes are already at hand, and need not be worked out."""
        self._values[expression, _ALL] = given
        self._values |= {(expression, (lane,)): given.lane(lane) for lane in _ALL}

    def vector(self, expression: Expression, lanes: Lanes = _ALL, padding: str = "0f") -> Code:
        """Four lanes, of which those past the end hold `padding`. Only a run of one has any."""
        code, axis = self.value(expression, lanes).widened(), self._vectorised
        if axis is None or axis.extent % LANES == 0:
            return code
        inside = f"{axis.name} * {LANES}u + vec4u(0, 1, 2, 3) < vec4u({axis.extent})"
        return code._replace(text=f"select({code.type}({padding}), {code.text}, {inside})")

    def run(self, expression: Expression) -> list[str]:
        return [self.vector(expression, lanes).text for lanes in self._spans]

    def factors(self, expression: Expression) -> list[Decoded]:
        """Each vector of a run, with the scale and the minimum of a block format kept apart."""
        return [self._factors(expression, lanes) for lanes in self._spans]

    def int8_run(self, expression: Expression) -> list[str] | None:
        """If a run decodes one block of int8 activations: its words, then its scale's bits."""
        match expression:
            case Call(
                function="mul",
                arguments=(
                    Call(
                        function="to_f32",
                        arguments=(Call(function="signed_byte", arguments=(word, byte)),),
                    ),
                    scale,
                ),
            ) if isinstance(byte, Coordinate):
                places = [self._resolve(byte.index, x) for lanes in self._spans for x in lanes]
                words = [self.value(word, lanes) for lanes in self._spans]
                first, *others = {self.value(scale, lanes) for lanes in self._spans}
                in_order = places == [Index(offset=x) for x in _ALL] * len(self._spans)
                if in_order and not others and not any(x.vector for x in (first, *words)):
                    return [f"bitcast<u32>({x.text})" for x in (*words, first)]
        return None

    def halves(self, value: Expression) -> VectorAccess | None:
        """The words of a run of two vectors, if they are stored as eight adjacent f16 values."""
        bindings = self._bindings
        if not isinstance(value, Load) or not bindings.holds_halves(value.binding):
            return None
        runs = ([self._resolve(value.address, lane) for lane in lanes] for lanes in self._spans)
        low, high = map(self._as_vector, runs)
        if not low or high != low + 1 or low.split(2)[1] != Index():
            return None
        whole, *parts = (
            bindings.read(value.binding, self._index(x)) for x in (low // 2, low, high)
        )
        return VectorAccess(value.binding, whole, f"vec4u({', '.join(parts)})")

    def returning(self, value: str) -> list[Statement]:
        if self.lines and self.lines[-1].lead == f"let {value} =":
            return [*self.lines[:-1], Statement(self.lines[-1].code, "return")]
        return [*self.lines, Statement(value, "return")]

    def leave_unless(self, condition: Expression) -> None:
        unneeded = f"!any({self.value(condition).widened().text})"
        self.lines.append(Statement(when(unneeded, True, "return;")))

    def store(self, store: Store) -> None:
        """An operand of subgroup matrices is rounded by its conversion to f16, as in staging."""
        slot, axis = store.binding, self._vectorised
        converted = self._bindings[slot].type.format is Format.F16
        value = self.value((converted and unrounded(store.value)) or store.value)
        addresses = [self._resolve(store.address, lane) for lane in self._lanes]
        in_last = axis.extent % LANES if axis else 0
        if not in_last and (whole := self._as_vector(addresses)):
            put = partial(self._bindings.write, slot)
            each = (put(self._index(x), value.lane(lane)) for lane, x in enumerate(addresses))
            at_once = put(self._index(whole), value.widened())
            self.lines.append(Statement(VectorAccess(slot, at_once, "\n".join(each))))
            return
        self._bindings.scalar.add(slot)
        for lane, address in enumerate(addresses):
            write = self._bindings.write(slot, self._index(address), value.lane(lane))
            if axis:
                exists = f"{axis.name} < {axis.extent // LANES}u"
                write = when(exists, 0 < in_last <= lane, write)
            self.lines.append(Statement(write))

    def _print(self, expression: Expression, lanes: Lanes) -> Code:
        dtype = expression.dtype
        match expression:
            case Number(value=number):
                return Code(literal(number, dtype, self._helpers), dtype)
            case StepPosition(offset=offset):
                self._bindings.uses_position = True
                return Code(self.let(f"position + {offset}i") if offset else "position", dtype)
            case Result(number=number):
                result = self._results[number]
                return result if len(lanes) > 1 else result.lane(lanes[0])
            case Coordinate(index=index):
                indices = [self._resolve(index, lane) for lane in lanes]
                return self._gather([f"i32({self._index(each)})" for each in indices], dtype)
            case Load(binding=slot, address=address):
                addresses = [self._resolve(address, lane) for lane in lanes]
                if not self._as_vector(addresses):
                    addresses = [self._resolve(address, lane, bounded=True) for lane in lanes]
                return self._load(slot, addresses, dtype)
            case Call(function=function, arguments=arguments):
                vector = any(self.value(x, lanes).vector for x in arguments)
                return Code(self.let(self._call(function, arguments, lanes)), dtype, vector)
        raise NotImplementedError(expression)

    def _call(self, function: str, operands: Sequence[Expression], lanes: Lanes) -> str:
        arguments = [self.value(operand, lanes) for operand in operands]
        if all(isinstance(operand, Number) for operand in operands):
            # WGSL refuses a constant expression that overflows, and a `let` is not one.
            arguments = [x._replace(text=self.let(x.text)) for x in arguments]
        return call(function, arguments, self._helpers)

    def _load(self, slot: int, addresses: list[Index], dtype: DType) -> Code:
        bindings, whole = self._bindings, self._as_vector(addresses)
        if not whole:
            return self._gather([self._element(slot, address) for address in addresses], dtype)
        if bindings.is_packed(slot):
            return Code(self.let(self._decoded(slot, whole).text), dtype, True)

        def read(index: Index, vector: bool) -> str:
            return bindings.decode(slot, bindings.read(slot, self._index(index)), vector)

        gathered = f"{type_name(dtype, True)}({', '.join(read(x, False) for x in addresses)})"
        return Code(self.let(VectorAccess(slot, read(whole, True), gathered)), dtype, True)

    def _element(self, slot: int, address: Index) -> str:
        bindings = self._bindings
        bindings.scalar.add(slot)
        if bindings.holds_halves(slot):
            word, half = address.divmod(2)
            pair = f"{bindings.read(slot, self._index(word // 2))}[{self._index(word % 2)}]"
            return f"unpack2x16float({self.let(pair)} >> ({self._index(half * 16)})).x"
        if bindings.is_packed(slot):
            vector, lane = address.divmod(LANES)
            return f"{self.let(self._decoded(slot, vector).text)}[{self._index(lane)}]"
        return bindings.decode(slot, self.let(bindings.read(slot, self._index(address))), False)

    def _decoded(self, slot: int, index: Index) -> Decoded:
        held, read = self._bindings[slot].type, partial(self._bindings.read, slot)
        self._bindings.scalar.add(slot)
        planes = Planes(read, plane_offsets(held), self.let, self._index, self._helpers)
        return FORMATS[held.format].decode(planes, index)

    def _factors(self, value: Expression, lanes: Lanes) -> Decoded:
        if isinstance(value, Load) and self._bindings.is_packed(value.binding):
            addresses = [self._resolve(value.address, lane) for lane in lanes]
            if whole := self._as_vector(addresses):
                return self._decoded(value.binding, whole)
        return Decoded(self.vector(value, lanes).text)

    def _as_vector(self, addresses: list[Index]) -> Index | None:
        whole, misaligned = addresses[0].split(LANES)
        adjacent = addresses == [addresses[0] + lane for lane in _ALL]
        return whole if adjacent and misaligned == Index() else None

    def _gather(self, elements: list[str], dtype: DType) -> Code:
        if len(set(elements)) == 1:
            return Code(self.let(elements[0]), dtype)
        return Code(self.let(f"{type_name(dtype, True)}({', '.join(elements)})"), dtype, True)

    def _resolve(self, index: Index, lane: int, bounded: bool = False) -> Index:
        """The index in one lane, over this function's parameters and values. If `bounded`, a lane
        past the end of its axis stands for the last one, so that it stays within its buffer."""
        values: dict[Atom, Index] = {}
        if axis := self._vectorised:
            width = LANES * len(self._spans)
            values[axis] = Index.variable(axis.name, ceil_div(axis.extent, width)) * width + lane
            if bounded and 0 < axis.extent % width <= lane and axis in index.atoms():
                last = self.let(f"min({self._index(values[axis])}, {axis.extent - 1}u)")
                values[axis] = Index.variable(last, axis.extent)
        for atom in index.atoms():
            if isinstance(atom, Lookup):
                found = self.value(cast(Expression, atom.expression), (lane,))
                within = self.let(f"u32(clamp({found.text}, 0, {atom.extent - 1}))")
                values[atom] = Index.variable(within, atom.extent)
        return index.substitute(values)

    def _index(self, index: Index) -> str:
        terms = [
            self._atom(x) + (f" * {factor}u" if factor > 1 else "") for x, factor in index.terms
        ]
        if index.offset > 0 or not terms:
            terms.append(f"{index.offset}u")
        return " + ".join(terms)

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Quotient(dividend, divisor):
                return self.let(f"{self.let(self._index(dividend))} / {divisor}u")
            case Remainder(dividend, divisor):
                return self.let(f"{self.let(self._index(dividend))} % {divisor}u")
        return cast(Variable, atom).name

    def let(self, text: str | VectorAccess) -> str:
        """A name for this text, the same one each time."""
        if isinstance(text, str) and text.isidentifier():
            return text
        if text not in self._names:
            self._names[text] = f"v{len(self._names)}"
            self.lines.append(Statement(text, f"let {self._names[text]} ="))
        return self._names[text]
