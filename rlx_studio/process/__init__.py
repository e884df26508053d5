"""Processes: signals, the environment, garbage collection, and the lives of child processes."""
