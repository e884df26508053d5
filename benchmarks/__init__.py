"""Measurements of speed. They need a real GPU, and are no part of the tests."""
