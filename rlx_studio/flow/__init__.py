"""ModelFlow: describing a model as a sequence of stages, and building its HIR."""
