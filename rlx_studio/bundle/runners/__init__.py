"""The files that every bundle gets a copy of. They import nothing from Studio."""
