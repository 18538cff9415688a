"""A compiled graph, and the path that each of its calls takes."""
