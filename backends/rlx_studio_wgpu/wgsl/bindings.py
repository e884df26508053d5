"""Bindings in WGSL: declaring, reading and writing a kernel's buffers, in any storage format."""

from typing import NamedTuple

from rlx_studio.ir.kernel import Binding, Kernel
from rlx_studio.ir.types import Format
from rlx_studio.ir.weight_layout import padded
from rlx_studio.ir.windows import windows
from rlx_studio.schedule.sizes import LANES, VECTOR_BYTES, ceil_div
from rlx_studio_wgpu.wgsl.formats import FORMATS
from rlx_studio_wgpu.wgsl.text import Code

_ELEMENTS = {Format.F32: "f32", Format.I32: "i32", Format.BOOL: "u32", Format.F16: "f16"}


class VectorAccess(NamedTuple):
    """An access to four adjacent elements, spelled for each way that its buffer may be declared."""

    slot: int
    on_vectors: str
    on_scalars: str


class Bindings:
    """A buffer is an array of vectors unless something accesses a single element of it. Packed f16
    is likewise declared eight values wide, unless something reads fewer."""

    def __init__(self, kernel: Kernel, limit: int) -> None:
        self._bindings = kernel.bindings + kernel.intermediates
        self._buffers = len(kernel.bindings)
        self._windows = windows(kernel, limit)
        self.scalar: set[int] = set()
        self.uses_position = False

    def __len__(self) -> int:
        return sum(map(len, self._windows))

    def __getitem__(self, slot: int) -> Binding:
        return self._bindings[slot]

    @property
    def workgroup_arrays(self) -> list[int]:
        """The bytes of each array that it declares in workgroup memory."""
        return [padded(x.type.nbytes) for x in self._bindings[self._buffers :]]

    def is_packed(self, slot: int) -> bool:
        """Whether the buffer is decoded as it is read, four values at a time."""
        _, held, written = self._bindings[slot]
        return held.format in FORMATS and not written

    def holds_halves(self, slot: int) -> bool:
        return self.is_packed(slot) and self._bindings[slot].type.format is Format.F16

    def _is_wide(self, slot: int) -> bool:
        return self.holds_halves(slot) and slot not in self.scalar

    def spelled(self, code: str | VectorAccess) -> str:
        """Ask only when every access is known, since any of them can make a buffer scalar."""
        if isinstance(code, str):
            return code
        return code.on_scalars if code.slot in self.scalar else code.on_vectors

    def read(self, slot: int, index: str) -> str:
        name = self._bindings[slot].name
        return f"get_{name}({index})" if self._is_windowed(slot) else f"{name}[{index}]"

    def write(self, slot: int, index: str, value: Code) -> str:
        name, text = self._bindings[slot].name, self._encode(slot, value)
        return (
            f"set_{name}({index}, {text});"
            if self._is_windowed(slot)
            else f"{name}[{index}] = {text};"
        )

    def decode(self, slot: int, raw: str, vector: bool) -> str:
        if self._bindings[slot].type.format is Format.BOOL:
            return f"{raw} != {'vec4u()' if vector else '0u'}"
        return raw

    def _encode(self, slot: int, value: Code) -> str:
        format = self._bindings[slot].type.format
        if format not in (Format.BOOL, Format.F16):
            return value.text
        element = _ELEMENTS[format]
        return f"{f'vec4<{element}>' if value.vector else element}({value.text})"

    def declarations(self) -> list[str]:
        lines = []
        for slot, (name, held, written) in enumerate(self._bindings):
            if self.is_packed(slot):
                element = "vec4u" if self._is_wide(slot) else FORMATS[held.format].element
            else:
                element = _ELEMENTS[held.format]
                element = element if slot in self.scalar else f"vec4<{element}>"
            if slot >= self._buffers:
                vectors = ceil_div(held.size, LANES)
                count = vectors * LANES if slot in self.scalar else vectors
                lines.append(f"var<workgroup> {name}: array<{element}, {count}>;")
                continue
            access, count = "read_write" if written else "read", len(self._windows[slot])
            names = (
                [f"{name}_{part}" for part in range(count)] if self._is_windowed(slot) else [name]
            )
            first = sum(map(len, self._windows[:slot]))
            lines += [
                f"@group(0) @binding({first + part}) var<storage, {access}>"
                f" {bound}: array<{element}>;  // {held}"
                for part, bound in enumerate(names)
            ]
            if self._is_windowed(slot):
                lines.append(self._across_windows(slot, element))
        if self.uses_position:
            lines.append(f"@group(0) @binding({len(self)}) var<uniform> position: i32;")
        writes_f16 = any(x.written and x.type.format is Format.F16 for x in self._bindings)
        return ["enable f16;", *lines] if writes_f16 else lines

    def _is_windowed(self, slot: int) -> bool:
        return slot < self._buffers and self._windows[slot][-1].start > 0

    def _element_bytes(self, slot: int) -> int:
        format = self._bindings[slot].type.format
        if format.block.values > 1 or self._is_wide(slot):
            return VECTOR_BYTES
        whole = self.is_packed(slot) or slot not in self.scalar
        return format.block.nbytes * (LANES if whole else 1)

    def _across_windows(self, slot: int, element: str) -> str:
        """Functions that read and write a buffer as one array."""
        (name, _, written), spans = self._bindings[slot], self._windows[slot]
        nbytes = self._element_bytes(slot)
        first, size = (ceil_div(x, nbytes) for x in (spans[0].start, len(spans[0])))
        at = f"(at - {first}u)" if first else "at"

        def switch(statement: str) -> str:
            labels = [f"case {part}u" for part in range(len(spans) - 1)] + ["default"]
            cases = (
                f"{label}: {{ {statement.format(f'{name}_{part}[{at} % {size}u]')} }}"
                for part, label in enumerate(labels)
            )
            return "\n".join([f"switch ({at} / {size}u) {{", *cases, "}"])

        getter = f"fn get_{name}(at: u32) -> {element} {{\n{switch('return {};')}\n}}"
        setter = f"fn set_{name}(at: u32, value: {element}) {{\n{switch('{} = value;')}\n}}"
        return f"{getter}\n{setter}" if written else getter
