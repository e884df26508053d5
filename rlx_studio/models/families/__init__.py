"""One module a family: how its config.json describes a model."""
