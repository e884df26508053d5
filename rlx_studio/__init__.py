"""RLX Studio's public Python API. Names load on first use, so the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlx_studio.errors import StudioError as StudioError

_HOMES = {
    "StudioError": "errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlx_studio' has no attribute {name!r}")
    return getattr(import_module(f"rlx_studio.{_HOMES[name]}"), name)
