"""Printing: expressions become WGSL functions, which the templates then call."""
