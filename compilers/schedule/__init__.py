"""Orders a module's kernels, and decides where each buffer lives."""
