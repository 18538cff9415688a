"""Runs compiled kernels: the driver, the thread pool, and the layout of a call."""
