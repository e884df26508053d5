"""Vector widths, and the integer arithmetic that sizes tiles and thread groups."""

LANES = 4
"""Every template works on vectors of this many elements along its innermost axis."""

VECTOR_BYTES = 4 * LANES

CHUNK = 8
"""Operands of subgroup matrices are staged in workgroup memory in chunks of this many f16 values. A
line of chunks is padded by one, which keeps the matrix loads free of bank conflicts."""

ROLLED = 0
"""An unroll factor that hides the loop's length from the driver. Lavapipe would otherwise unroll a
short loop itself, and take seconds to compile the result."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
