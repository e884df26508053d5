"""HIR extensions: registered functions that edit a flow's graph after its stages have run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from rlx_studio.flow.hir_module import HirModule

HirExtension = Callable[[HirModule], object]

_REGISTRY: dict[str, HirExtension] = {}


def register_hir_extension(name: str, extension: HirExtension) -> None:
    """Extensions run in the order registered. A name used again is replaced, and moves last."""
    _REGISTRY.pop(name, None)
    _REGISTRY[name] = extension


@dataclass(frozen=True)
class FlowExtensionPlan:
    """Which registered extensions a flow applies: by default, none."""

    enabled: tuple[str, ...] = ()
    apply_all: bool = False

    @classmethod
    def all(cls) -> Self:
        return cls(apply_all=True)

    @classmethod
    def only(cls, names: Iterable[str]) -> Self:
        """A name that is not registered is skipped."""
        return cls((names,) if isinstance(names, str) else tuple(names))

    def apply(self, hir: HirModule) -> None:
        for name, extension in list(_REGISTRY.items()):
            if self.apply_all or name in self.enabled:
                with hir.scope(name):
                    extension(hir)
