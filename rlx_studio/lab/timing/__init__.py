"""Timing: the method, its confidence intervals, and the work that a launch must do."""
