"""Compiling each distinct layer once: cutting the repeats out of a graph, and putting them back."""
