"""RLX Studio's public Python API. Names load on first use, so the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlx_studio.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Python also asks here for submodules, which must not load the whole API.
    if name[0].isupper() or name in ("__all__", "register_hir_extension"):
        api = import_module("rlx_studio.api")
        if hasattr(api, name):
            return getattr(api, name)
    raise AttributeError(f"module 'rlx_studio' has no attribute {name!r}")
