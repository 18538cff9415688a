"""Runs compiled kernels: the driver, the thread pool, and the plan of a call."""
