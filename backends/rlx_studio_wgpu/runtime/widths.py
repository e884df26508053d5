"""A GPU's width. WebGPU does not report it, so it is estimated from the adapter's name and type."""

import re

from rlx_studio.ir.target import Target

_BY_NAME = {
    r"Apple M\d+ Ultra": 64,
    r"Apple M\d+ Max": 32,
    r"Apple M\d+ Pro": 16,
    r"Apple M\d+": 8,
    r"[RG]TX \d\d[56]0\b|RX \d[456]\d0\b|\bT4\b|Arc": 32,
    r"[RG]TX \d\d[78]0\b|RX \d[789]\d0\b|\b(A10G?|L4)\b": 64,
}
"""From the makers' specifications, rounded. The first that matches holds."""

_INTEGRATED = 16


def cores_of(name: str, adapter_type: str) -> int:
    if adapter_type == "IntegratedGPU" and not name.startswith("Apple"):
        return _INTEGRATED
    return next((cores for x, cores in _BY_NAME.items() if re.search(x, name)), Target().cores)
