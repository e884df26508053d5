"""Drawing a graph, as SVG or in the terminal."""
