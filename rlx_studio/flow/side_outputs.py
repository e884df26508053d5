"""SideOutputs: values that a flow returns besides its primary output."""

from collections.abc import Iterable, Iterator, Sequence

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Node, join_scope


class SideOutputs:
    """A sink of HIR node ids, which stages fill. It holds those of the latest build alone."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._builder: Builder | None = None

    def push(self, value: Value) -> None:
        if value.builder is not self._builder:
            self._builder = value.builder
            self._ids.clear()
        self._ids.append(value.id)

    def inner(self) -> list[int]:
        """The list itself, which later builds refill."""
        return self._ids

    def is_empty(self) -> bool:
        return not self._ids

    def drain(self) -> list[int]:
        """A copy of the ids. The sink keeps them."""
        return list(self._ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self._ids)


def named_by_place(nodes: Sequence[Node], ids: Iterable[int], taken: str) -> list[tuple[str, int]]:
    """Each id under its node's scope and role, such as `layer0.self_attn.k_cache`."""
    named: dict[str, int] = {}
    for node in ids:
        if node not in range(len(nodes)):
            raise StudioError(f"an extra output must be the id of a HIR node, not {node!r}")
        name = join_scope(nodes[node].scope, nodes[node].role).replace("/", ".")
        named[f"{name}_{len(named)}" if name in (taken, *named) else name] = node
    return list(named.items())
