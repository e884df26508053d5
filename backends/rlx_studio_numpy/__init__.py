"""The reference backend: it interprets nodes, so it runs any graph and any launch's body."""

from rlx_studio_numpy.backend import NumpyBackend

__all__ = ["NumpyBackend"]
