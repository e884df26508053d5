"""Encoder layers, with bidirectional attention, for text and image models."""
