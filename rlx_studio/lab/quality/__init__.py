"""Quality: how far a profile moves what a model says on a text, and the search for a mix."""
