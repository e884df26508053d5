"""JSON output for `--json`. Scripts rely on these fields, so none is renamed or removed."""
