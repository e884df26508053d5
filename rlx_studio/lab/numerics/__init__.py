"""Numerics: whether a program computes what its profile asks, and what a lossy one costs."""
