"""Opening a model: its files, its config, and the recipe that turns it into a graph."""
