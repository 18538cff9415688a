"""The backends. Each is found by name, through the `graphcore.backends` entry points."""
