"""The `rlx-studio` command. Commands import what is heavy as they run, so `--help` is quick."""

from collections.abc import Sequence

from rlx_studio.cli.exit import as_the_process, reporting_faults
from rlx_studio.process.gc_settings import tune_interpreter

__all__ = ["main", "program"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""

    def command() -> int:
        from rlx_studio.cli import app

        return app.main(argv)

    return reporting_faults(command)


def program() -> int:
    """`main`, in a process that does nothing else, and so may take over its signals."""
    tune_interpreter()
    return as_the_process(main)
