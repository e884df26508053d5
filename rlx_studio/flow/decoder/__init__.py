"""Decoder layers: the specs that describe them, and the functions that emit them."""
