"""Measurements of speed. They are no part of the tests, and most need a real GPU."""

import os

# An installed package has its bytecode cached, so the processes that are timed must have it too.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
