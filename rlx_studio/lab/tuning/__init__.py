"""The search for a faster profile."""
