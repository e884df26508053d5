"""What `--json` prints. Scripts rely on these fields, so none is ever renamed or removed."""
