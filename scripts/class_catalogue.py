"""Writes docs/classes.md from the registry. Usage: python scripts/class_catalogue.py"""

from pathlib import Path

from rlx_studio.profile.registry import CLASSES, FusionClass, find_class

PAGE = Path(__file__).parent.parent / "docs" / "classes.md"

INTRODUCTION = """\
# Fusion classes

<!-- Written by scripts/class_catalogue.py from rlx_studio/profile/classes.toml. -->

Each class is a switch: `--on AddNorm`, `--off add_norm`, or space in the TUI.
`rlx-studio exemplar:AddNorm` opens a minimal graph on which it fires. [Fusion](fusion.md) says how
switches combine, and where a class fires.

A class that changes values, or that usually costs time, is off by default. A *substitute* does
the nearest real thing where WebGPU cannot do what the name says. Names are those of LOGOS's
`ClassId` and axonml's `FusionPattern`, but for those marked *Studio's own*.
"""


def row(entry: FusionClass) -> str:
    notes = [entry.meaning]
    notes += [f"*Substitute:* {entry.substitute}"] * bool(entry.substitute)
    notes += ["*Lossy.*"] * entry.lossy + ["*Studio's own.*"] * (entry.origin == "studio")
    names = ", ".join(f"`{name}`" for name in (entry.name, *entry.aliases))
    needs = ", ".join(find_class(needed).name for needed in entry.needs)
    return f"| {names} | {'on' if entry.default else 'off'} | {' '.join(notes)} | {needs} |"


def catalogue() -> str:
    lines = [INTRODUCTION]
    for group in dict.fromkeys(entry.group for entry in CLASSES):
        lines += [f"## {group}\n", "| Class | Default | Meaning | Needs |", "|---|---|---|---|"]
        lines += [*(row(entry) for entry in CLASSES if entry.group == group), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(catalogue(), encoding="utf-8")
