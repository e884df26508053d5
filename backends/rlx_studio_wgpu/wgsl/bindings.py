"""Declaring, reading and writing a kernel's buffers, whatever format they hold."""

from rlx_studio.ir.kernel import Binding
from rlx_studio.ir.types import DType
from rlx_studio_wgpu.wgsl.text import Code

_ELEMENTS = {DType.F32: "f32", DType.I32: "i32", DType.BOOL: "u32", DType.F16: "f16"}

_WIDEN_PAIR = {
    DType.F16: "unpack2x16float({0})",
    DType.BF16: "bitcast<vec2f>(vec2u({0} << 16u, {0} & 0xffff0000u))",
}
"""Half formats are read as words, which needs no device feature."""


class Bindings:
    """A buffer is an array of vectors unless something accesses a single element of it."""

    def __init__(self, bindings: tuple[Binding, ...]) -> None:
        self._bindings = bindings
        self.scalar: set[int] = set()

    def __len__(self) -> int:
        return len(self._bindings)

    def is_paired(self, slot: int) -> bool:
        """Whether each word that is read holds two values."""
        return self._bindings[slot].type.dtype in _WIDEN_PAIR

    def element(self, slot: int, index: str) -> str:
        return f"{self._bindings[slot].name}[{index}]"

    def decode(self, slot: int, raw: str, vector: bool) -> str:
        """The values in an element as it was read. A paired scalar gives both of its values."""
        dtype = self._bindings[slot].type.dtype
        if dtype in _WIDEN_PAIR:
            pair = _WIDEN_PAIR[dtype].format
            return f"vec4f({pair(f'{raw}.x')}, {pair(f'{raw}.y')})" if vector else pair(raw)
        if dtype is DType.BOOL:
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
            if self.is_paired(slot) and not written:
                element = "u32" if slot in self.scalar else "vec2u"
            else:
                element = _ELEMENTS[held.dtype]
                element = element if slot in self.scalar else f"vec4<{element}>"
            access = "read_write" if written else "read"
            lines.append(
                f"@group(0) @binding({slot}) var<storage, {access}> {name}: array<{element}>;"
                f"  // {held}"
            )
        writes_f16 = any(x.written and x.type.dtype is DType.F16 for x in self._bindings)
        return ["enable f16;"] * writes_f16 + lines
