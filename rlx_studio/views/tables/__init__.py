"""Tables and dumps of one compilation and its measurement."""
