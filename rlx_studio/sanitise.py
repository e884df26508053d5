"""Sanitising of untrusted names and text, so that they are safe to print."""

import re

_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(name: str) -> str:
    """A name from a model, with nothing left that a terminal or an XML parser would act on."""
    if name.isprintable():
        return name
    return "".join(char if char.isprintable() else "\ufffd" for char in name)


def without_controls(text: str) -> str:
    """`plain` for whole passages, which keep their lines, tabs, and every script's joiners."""
    return _CONTROLS.sub("\ufffd", text)
