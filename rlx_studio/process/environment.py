"""Environment variables, for the libraries that take a setting in no other way."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set only while the library reads them, so that no later process inherits them."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def unless_set(name: str, value: str) -> dict[str, str]:
    """A default, which gives way to the user's own setting."""
    return {name: os.environ.get(name, value)}
