"""The optional extra `torch`, and what to say when it is missing."""

import sys
from importlib.util import find_spec

from rlx_studio.errors import StudioError


def is_module(value: object) -> bool:
    """Whoever has a module has already imported torch."""
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.nn.Module)


def require_extra(problem: str, *others: str) -> None:
    """`others` are libraries that this model needs besides the exporter."""
    if missing := [name for name in ("torch", "onnxscript", *others) if not find_spec(name)]:
        wanted = "'rlx-studio[torch]' timm" if "timm" in missing else "'rlx-studio[torch]'"
        raise StudioError(f"{problem} needs {', '.join(missing)}: pip install {wanted}")
