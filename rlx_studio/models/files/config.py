"""Config: checked access to a model's JSON files. A bad value is refused by name."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text
from rlx_studio.limits import SIZE
from rlx_studio.models.files.config_keys import may_change_maths
from rlx_studio.models.files.json_text import parse_json, place_of

T = TypeVar("T")

_LARGEST_F32 = 3.4e38
_MAX_SHOWN = 80

ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_approx",
    "gelu_pytorch_tanh": "gelu_approx",
    "relu": "relu",
}
"""The pointwise function for each `hidden_act`."""


@dataclass(frozen=True)
class Config:
    """A JSON object. A key that is null counts as absent, and one with no default is required.

    Its keys, and the names that its values choose from, may be in any letter case. It notes which
    keys are read, so that `refuse_unknown` can look at the rest.
    """

    values: Mapping[str, Any]
    origin: str
    """How messages name the file."""
    path: str = ""
    """The keys that lead here, if this is a nested object."""
    text: str = field(default="", compare=False, repr=False)
    """The whole file, in which a message finds a key's line."""
    _known: set[str] = field(default_factory=set, compare=False, repr=False)
    """The paths that were read, shared with its sections. That of a section ends in a dot."""

    @classmethod
    def read(cls, file: Path, origin: str | None = None) -> "Config":
        origin, text = origin or str(file), read_text(file)
        return cls.of(parse_json(text, origin), origin, text)

    @classmethod
    def of(cls, document: object, origin: str, text: str) -> "Config":
        """From the text of a file, once it is parsed."""
        if not isinstance(document, dict):
            raise StudioError(f"{origin} must hold a JSON object")
        return cls(document, origin, text=text)._in_lower_case()

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        """Fill in the keys that are left out. One that is null stays so: it turns something off."""
        return replace(self, values={**defaults, **self.values})

    def spelling(self, *keys: str) -> str:
        """Whichever of one setting's names is used here. If several are, they must agree."""
        self.ignore(*keys)
        first, *others = [key for key in keys if key in self] or keys[:1]
        for other in others:
            if _folded(self.values[other]) != _folded(self.values[first]):
                raise self.refusal(other, f"{first} says otherwise")
        return first

    def size(
        self, key: str, default: int | None = None, *, least: int = 1, most: int = SIZE.most
    ) -> int:
        value = self._get(key, default)
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.refusal(key, f"it must be a whole number from {least} to {most}")
        return int(value)

    def count(self, key: str) -> int:
        """A size that may be 0, and is if absent."""
        return self.size(key, 0, least=0)

    def number(self, key: str, default: float | None = None, *, zero: bool = False) -> float:
        value = self._get(key, default)
        if not _is_positive(value) and not (zero and value == 0):
            raise self.refusal(key, "it must be a positive number that f32 can hold")
        return float(value)

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if key in self else None

    def numbers(self, key: str, length: int) -> list[float]:
        value = self._get(key, None)
        if not isinstance(value, list) or len(value) != length or not all(map(_is_positive, value)):
            raise self.refusal(key, f"it must be a list of {length} positive numbers")
        return [float(item) for item in value]

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.refusal(key, "it must be true or false")
        return value

    def choice(self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
        value = self._get(key, default)
        for name, option in options.items():
            if _folded(name) == _folded(value):
                return option
        raise self.refusal(key, f"Studio supports {', '.join(options)}")

    def items(self, key: str, kind: type[T]) -> list[T]:
        """A list, which may be absent or written as its only item."""
        value = self._get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(type(item) is kind for item in items):
            raise self.refusal(key, f"it must be a list of {kind.__name__}")
        return items

    def names(self, key: str) -> list[str]:
        """A list of names, in lower case."""
        return [_folded(name) for name in self.items(key, str)]

    def labels(self) -> int:
        """How many classes a classifier tells apart."""
        named = self.values.get("id2label")
        return len(named) if named and isinstance(named, dict) else self.size("num_labels", 2)

    def section(self, key: str) -> "Config":
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self.refusal(key, "it must be an object")
        self.ignore(f"{key}.")
        return replace(self, values=value, path=f"{self.path}{key}.")._in_lower_case()

    def require(self, **supported: object) -> None:
        """Refuse any of these keys that is set to something else, since it changes the maths."""
        self.ignore(*supported)
        for key, value in supported.items():
            if key in self and _folded(self.values[key]) != _folded(value):
                only = "does not support it" if value is None else f"needs {json.dumps(value)}"
                raise self.refusal(key, f"Studio {only}")

    def ignore(self, *keys: str) -> None:
        """Count these keys as known, though they may not be read."""
        self._known.update(self.path + key for key in keys)

    def refuse_unknown(self) -> None:
        """Once a family has read all that it knows, refuse every other key that may matter."""
        if not (unknown := list(self._unknown())):
            return
        (section, key), paths = unknown[0], [x.path + key for x, key in unknown]
        reason = "Studio does not know that key in this family, and it may change the maths"
        message = str(section.refusal(key, reason))
        if paths[1:]:
            message += f". The same goes for {', '.join(paths[1:])}"
        if self.text:
            message += f". To go on regardless, give --ignore-keys {','.join(paths)}"
        raise StudioError(message)

    def _unknown(self) -> Iterator[tuple["Config", str]]:
        for key, value in self.values.items():
            if f"{self.path}{key}." in self._known:
                yield from self.section(key)._unknown()
            elif self.path + key not in self._known and may_change_maths(key, value):
                yield self, key

    def refusal(self, key: str, reason: str) -> StudioError:
        shown = json.dumps(value := self.values.get(key))
        if isinstance(value, dict) or len(shown) > _MAX_SHOWN:
            shown = "set"
        place = place_of(self.text, self.path + key)
        return StudioError(f"{self.origin}: {self.path}{key} is {shown}, but {reason}{place}")

    def _in_lower_case(self) -> "Config":
        """Only what is read as settings: two labels, say, may differ in case alone."""
        spellings: dict[str, str] = {}
        for key, value in self.values.items():
            if (first := spellings.setdefault(_folded(key), key)) != key and value != self.values[
                first
            ]:
                raise self.refusal(key, f"{first} says otherwise")
        return replace(self, values={name: self.values[key] for name, key in spellings.items()})

    def _get(self, key: str, default: object) -> Any:
        self.ignore(key)
        if key in self:
            return self.values[key]
        if default is None:
            raise StudioError(f"{self.origin}: {self.path}{key} is missing")
        return default


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value <= _LARGEST_F32
