"""Tables, dumps and pictures, as functions of a compilation and its measurement."""
