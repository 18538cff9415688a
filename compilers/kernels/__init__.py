"""The kernel IR, and the way to it from a module. It names no vector width and no thread."""
