"""Kernel forming. A kernel is a function of its set of nodes, so rules need only name nodes."""
