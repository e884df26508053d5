"""Bundles: rendered programs as a folder that runs without Studio, in Python or a browser."""
