"""The questions that take many runs to answer, one to a module."""
