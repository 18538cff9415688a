"""Writes CUDA C for the kernel IR. It needs no GPU, driver or PyCUDA."""
