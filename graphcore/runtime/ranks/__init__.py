"""Keeps the ranks of an MPI job in step. `graphcore.distributed` is its public API."""
