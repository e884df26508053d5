"""The matrix: one study over models, shapes and adapters."""
