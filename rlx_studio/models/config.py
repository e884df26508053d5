"""Reading a model's JSON files. Every value is checked, and a bad one is refused by name."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text

T = TypeVar("T")

MAX_LAYERS = 4096
_MAX_SIZE = 2**24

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
    """A JSON object. A key that is null counts as absent, and one with no default is required."""

    values: Mapping[str, Any]
    origin: str
    """How messages name the file."""
    path: str = ""
    """The keys that lead here, if this is a nested object."""

    @classmethod
    def read(cls, file: Path, origin: str | None = None) -> "Config":
        origin = origin or str(file)

        def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            values = dict(pairs)
            for key, value in pairs:
                if value is not values[key] and value != values[key]:
                    raise StudioError(f"{origin}: {key} is given twice, with different values")
            return values

        try:
            values = json.loads(read_text(file), object_pairs_hook=unambiguous)
        except (ValueError, RecursionError) as error:
            raise StudioError(f"{origin} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise StudioError(f"{origin} must hold a JSON object")
        return cls(values, origin)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def size(self, key: str, default: int | None = None, *, most: int = _MAX_SIZE) -> int:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 1 <= value <= most or value % 1:
            raise self.refusal(key, f"it must be a whole number from 1 to {most}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.refusal(key, "it must be a positive number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.refusal(key, "it must be true or false")
        return value

    def choice(self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
        value = self._get(key, default)
        if not isinstance(value, str) or value not in options:
            raise self.refusal(key, f"Studio supports {', '.join(options)}")
        return options[value]

    def items(self, key: str, kind: type[T]) -> list[T]:
        """A list, which may be absent or written as its only item."""
        value = self._get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(type(item) is kind for item in items):
            raise self.refusal(key, f"it must be a list of {kind.__name__}")
        return items

    def section(self, key: str) -> "Config":
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self.refusal(key, "it must be an object")
        return Config(value, self.origin, f"{self.path}{key}.")

    def require(self, **supported: object) -> None:
        """Refuse any of these keys that is set to something else, since it changes the maths."""
        for key, value in supported.items():
            if key in self and self.values[key] != value:
                only = "does not support it" if value is None else f"needs {json.dumps(value)}"
                raise self.refusal(key, f"Studio {only}")

    def refusal(self, key: str, reason: str) -> StudioError:
        shown = "set" if isinstance(value := self.values.get(key), dict) else json.dumps(value)
        return StudioError(f"{self.origin}: {self.path}{key} is {shown}, but {reason}")

    def _get(self, key: str, default: object) -> Any:
        if key in self:
            return self.values[key]
        if default is None:
            raise StudioError(f"{self.origin}: {self.path}{key} is missing")
        return default
