"""`python -m rlx_studio` is the `rlx-studio` command."""

import sys

from rlx_studio.cli import program

if __name__ == "__main__":
    sys.exit(program())
