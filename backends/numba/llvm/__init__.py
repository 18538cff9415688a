"""Builds LLVM functions, and compiles and loads them for this CPU."""
