"""Studies: the questions that take many runs to answer, one to a module."""
