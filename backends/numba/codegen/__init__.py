"""The generators, which write each kind of kernel as vector code."""
