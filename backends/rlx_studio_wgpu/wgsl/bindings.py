"""Declaring, reading and writing a kernel's buffers, whatever format they hold."""

from rlx_studio.ir.kernel import Binding
from rlx_studio.ir.types import DType
from rlx_studio_wgpu.wgsl.formats import FORMATS
from rlx_studio_wgpu.wgsl.text import LANES, Code, ceil_div

_ELEMENTS = {DType.F32: "f32", DType.I32: "i32", DType.BOOL: "u32", DType.F16: "f16"}


class Bindings:
    """A buffer is an array of vectors unless something accesses a single element of it."""

    def __init__(self, bindings: tuple[Binding, ...], handovers: tuple[Binding, ...]) -> None:
        self._bindings = bindings + handovers
        self._buffers = len(bindings)
        self.scalar: set[int] = set()

    def __len__(self) -> int:
        return self._buffers

    def is_packed(self, slot: int) -> bool:
        """Whether the buffer is read through a function that decodes four values at a time."""
        _, held, written = self._bindings[slot]
        return held.dtype in FORMATS and not written

    def decoder(self, slot: int, functions: dict[str, str]) -> str:
        """Add that function to `functions`, with those that it calls, and return its name."""
        name, held, _ = self._bindings[slot]
        functions |= FORMATS[held.dtype].functions(f"read_{name}", name, held)
        return f"read_{name}"

    def element(self, slot: int, index: str) -> str:
        return f"{self._bindings[slot].name}[{index}]"

    def decode(self, slot: int, raw: str, vector: bool) -> str:
        if self._bindings[slot].type.dtype is DType.BOOL:
            return f"{raw} != {'vec4u()' if vector else '0u'}"
        return raw

    def encode(self, slot: int, value: Code) -> str:
        dtype = self._bindings[slot].type.dtype
        if dtype not in (DType.BOOL, DType.F16):
            return value.text
        element = _ELEMENTS[dtype]
        return f"{f'vec4<{element}>' if value.vector else element}({value.text})"

    def declarations(self) -> list[str]:
        lines = []
        for slot, (name, held, written) in enumerate(self._bindings):
            if self.is_packed(slot):
                element = FORMATS[held.dtype].element
            else:
                element = _ELEMENTS[held.dtype]
                element = element if slot in self.scalar else f"vec4<{element}>"
            if slot >= self._buffers:
                vectors = ceil_div(held.size, LANES)
                count = vectors * LANES if slot in self.scalar else vectors
                lines.append(f"var<workgroup> {name}: array<{element}, {count}>;")
                continue
            access = "read_write" if written else "read"
            lines.append(
                f"@group(0) @binding({slot}) var<storage, {access}> {name}: array<{element}>;"
                f"  // {held}"
            )
        writes_f16 = any(x.written and x.type.dtype is DType.F16 for x in self._bindings)
        return ["enable f16;"] * writes_f16 + lines
