"""A stage over only a part of its work."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

from rlx_studio.ir.index import Atom, Index, Lookup, Variable
from rlx_studio.ir.kernel import Chain, Load, Stage, Store

Work = TypeVar("Work", bound=Stage | Chain)


class Span(NamedTuple):
    start: Index
    length: int


def restricted(
    stage: Work,
    spans: Mapping[Variable, Span],
    readdress: Callable[[int, Index], Index] = lambda _, index: index,
) -> Work:
    """Each of these variables now counts through its span. `readdress` has the last word on where
    a load or store in a slot goes."""
    own = {variable: replace(variable, extent=span.length) for variable, span in spans.items()}
    values: dict[Atom, Index] = {x: span.start + Index.of(own[x]) for x, span in spans.items()}
    done: dict[int, Any] = {}

    def moved(item: Any) -> Any:
        if id(item) not in done:  # What was shared stays shared.
            done[id(item)] = rebuilt(item)
        return done[id(item)]

    def rebuilt(item: Any) -> Any:
        match item:
            case Variable():
                return own.get(item, item)
            case Index():
                lookups = (atom for atom in item.atoms() if isinstance(atom, Lookup))
                return item.substitute(values | {atom: Index.of(moved(atom)) for atom in lookups})
            case Load():
                return replace(item, address=readdress(item.binding, moved(item.address)))
            case Store(slot, address, value):
                return Store(slot, readdress(slot, moved(address)), moved(value))
            case tuple():
                return getattr(item, "_make", tuple)(map(moved, item))
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{x.name: moved(getattr(item, x.name)) for x in fields(item)})
        return item

    placed: Work = moved(stage)
    return placed
