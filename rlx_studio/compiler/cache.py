"""The size of the caches that let a toggle redo only the stages that it changes."""

GRAPH_CACHE_SIZE = 16
"""How many results each stage remembers."""
