"""Functions that build more graph from tensors, or that move and cut what a graph holds."""
