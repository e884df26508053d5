"""The built-in fusion classes: a module of rules and exemplars for each group."""
