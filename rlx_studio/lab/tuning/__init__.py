"""Tuning: the search for a faster profile."""
