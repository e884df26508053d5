"""Names and figures as they are shown."""

import re
from collections import Counter
from collections.abc import Iterable

from rich.text import Text

from rlx_studio.sanitise import plain


def line(content: str, style: str = "") -> Text:
    """One line that is never read as markup, and is cut short rather than wrapped."""
    return Text(plain(content), style, no_wrap=True, overflow="ellipsis")


def wrapped_name(name: str, width: int) -> list[str]:
    """In lines that break, where they can, after the `+` or `|` between a launch's members."""
    lines = [""]
    for member in re.findall(rf"[^+|]{{1,{width}}}[+|]?|[+|]", name):
        if lines[-1] and len(lines[-1] + member) > width:
            lines.append("")
        lines[-1] += member
    return lines


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def times(count: int) -> str:
    return f"×{count}" if count > 1 else ""


def tallied(names: Iterable[str]) -> str:
    """Each name once, with how often it came: `mul ×2, add`."""
    return ", ".join(f"{name} {times(count)}".rstrip() for name, count in Counter(names).items())


def figure(value: float, sign: str = "") -> str:
    """About three significant digits, with no exponent."""
    decimals = sum(abs(value) < limit for limit in (100, 10, 1))
    return f"{value:{sign},.{decimals}f}".replace("-", "−")


def size(nbytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes >> shift:
            return f"{figure(nbytes / (1 << shift))} {unit}"
    return f"{nbytes} B"


def bar(fraction: float, width: int) -> str:
    full, half = divmod(round(min(max(fraction, 0), 1) * width * 2), 2)
    return ("━" * full + "╸" * half).ljust(width)
