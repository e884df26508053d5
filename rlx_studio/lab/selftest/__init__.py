"""Small graphs that put every template, storage format and function to the test on an adapter."""
