"""Schedules: which template runs a stage, and its tiles and threads, in no particular language."""
