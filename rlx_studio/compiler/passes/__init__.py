"""Graph-to-graph passes that run before fusion."""
