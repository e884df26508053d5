"""Whether a program computes what its profile asks, and what a lossy profile costs."""
