"""Layers in which every token sees every other: the parts of text and image encoders."""
