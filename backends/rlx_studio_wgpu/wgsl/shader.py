"""A shader being written: everything that stands outside its entry point."""

from collections.abc import Sequence

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import Expression, Store
from rlx_studio.ir.target import Target
from rlx_studio.ir.weight_layout import padded
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.bindings import Bindings
from rlx_studio_wgpu.wgsl.body import Body, Statement
from rlx_studio_wgpu.wgsl.text import Code

_SHARED_BYTES = {"f32": 4, "i32": 4, "u32": 4, "vec2u": 8, "vec4f": 16, "vec4u": 16}


class Shader:
    def __init__(self, target: Target, threads: int, bindings: Bindings) -> None:
        self.target = target
        self.threads = threads
        self.suffix = ""
        """Keeps the functions of one branch apart from those of the next."""
        self.uses_subgroups = False
        self.uses_matrices = False
        self.chained = False
        """Whether a chain has been written, whose functions all read the private `unit`."""
        self.functions: dict[str, str] = {}
        """Helpers, by name. Each is added by whatever first calls it."""
        self._defined: dict[str, list[Statement]] = {}
        """The functions that were printed from the kernel's expressions."""
        self._bindings = bindings
        self._shared: dict[str, tuple[str, int]] = {}

    def shared(self, name: str, element: str, count: int) -> None:
        """Ask for workgroup memory. A workgroup runs one branch, so branches reuse each other's."""
        self._shared[name] = element, max(count, self.size_of(name))

    def use_matrices(self, staged_vectors: int) -> None:
        self.uses_matrices = True
        self.shared(matrices.STAGED, "vec4u", staged_vectors)

    def size_of(self, name: str) -> int:
        return self._shared.get(name, ("", 0))[1]

    @property
    def workgroup_bytes(self) -> int:
        own = (padded(_SHARED_BYTES[element] * count) for element, count in self._shared.values())
        return sum(own) + sum(self._bindings.workgroup_arrays)

    def scalar(
        self,
        name: str,
        value: Expression,
        variables: Sequence[Variable],
        results: Sequence[Code] = (),
    ) -> str:
        """Define a function that gives one value, and return its name."""
        body = Body(self._bindings, self.functions, None, results)
        code = body.value(value)
        return self._define(name, variables, results, body, code)

    def vector(
        self,
        name: str,
        value: Expression,
        variables: Sequence[Variable],
        results: Sequence[Code] = (),
        padding: str = "0f",
    ) -> str:
        """Define a function that gives four values along the last variable, which then counts
        vectors. Lanes past its end hold `padding`."""
        body = Body(self._bindings, self.functions, variables[-1], results)
        code = body.vector(value, padding=padding)
        return self._define(name, variables, results, body, code)

    def run_body(self, axis: Variable, run: int) -> Body:
        """For a function of `run` adjacent vectors along an axis, which then counts runs."""
        return Body(self._bindings, self.functions, axis, run=run)

    def array(
        self,
        name: str,
        variables: Sequence[Variable],
        body: Body,
        element: str,
        items: Sequence[str],
        parameters: Sequence[str] = (),
    ) -> str:
        """Define a function that gives an array of values which `body` has worked out."""
        lines = body.returning(f"array({', '.join(items)})")
        arrow = f" -> array<{element}, {len(items)}>"
        return self._function(name, [*_parameters(variables), *parameters], arrow, lines)

    def halves(self, name: str, value: Expression, variables: Sequence[Variable]) -> str | None:
        """If a run of two vectors is stored as adjacent f16 values, define a function that gives
        their words as they are."""
        body = Body(self._bindings, self.functions, variables[-1], run=2)
        if not (words := body.halves(value)):
            return None
        lines = body.returning(body.let(words))
        return self._function(name, _parameters(variables), " -> vec4u", lines)

    def stores(
        self,
        name: str,
        stores: Sequence[Store],
        variables: Sequence[Variable],
        results: Sequence[Code] = (),
        *,
        vector: bool,
        needed: Expression | None = None,
        fetched: Sequence[Expression] = (),
    ) -> str:
        """Define a function that makes these stores, for one element or a vector of them. After
        the results, it takes a vector for each value that its caller has `fetched`."""
        body = Body(self._bindings, self.functions, variables[-1] if vector else None, results)
        for number, value in enumerate(fetched):
            results = [*results, Code(f"fetched{number}", value.dtype, vector=True)]
            body.take_as(value, results[-1])
        if needed:
            body.leave_unless(needed)
        for store in stores:
            body.store(store)
        return self._define(name, variables, results, body, None)

    def declarations(self) -> list[str]:
        header = self._bindings.declarations()
        if self.uses_subgroups and self.target.dialect == "standard":
            header.insert(0, "enable subgroups;")
        if self.uses_matrices and self.target.matrix:
            aliases = matrices.aliases(self.target.matrix)
            header = list(dict.fromkeys([*matrices.DIRECTIVES, *header, *aliases]))
        if self.chained:
            header.append("var<private> unit: u32;")
        for name, (element, count) in self._shared.items():
            header.append(f"var<workgroup> {name}: array<{element}, {count}>;")
        defined = ([x.text(self._bindings) for x in lines] for lines in self._defined.values())
        return ["\n".join(header), *self.functions.values(), *map("\n".join, defined)]

    def _define(
        self,
        name: str,
        variables: Sequence[Variable],
        results: Sequence[Code],
        body: Body,
        returned: Code | None,
    ) -> str:
        lines = body.returning(returned.text) if returned else body.lines
        arrow = f" -> {returned.type}" if returned else ""
        return self._function(name, _parameters(variables, results), arrow, lines)

    def _function(
        self, name: str, parameters: list[str], arrow: str, lines: list[Statement]
    ) -> str:
        name += self.suffix
        head = f"fn {name}({', '.join(parameters)}){arrow} {{"
        self._defined[name] = [Statement(head), *lines, Statement("}")]
        return name


def _parameters(variables: Sequence[Variable], results: Sequence[Code] = ()) -> list[str]:
    return [f"{x.name}: u32" for x in variables] + [f"{x.text}: {x.type}" for x in results]
