"""Compiling, running and measuring a model: all that the command line and the TUI share."""
