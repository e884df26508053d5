"""The screen's state and its background work. Nothing here is a widget."""
