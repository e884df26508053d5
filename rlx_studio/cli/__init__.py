"""The `rlx-studio` command. Commands import what is heavy as they run, so `--help` is quick."""

from rlx_studio.cli.app import main

__all__ = ["main"]
