"""A regular package, so that no other named `tests` can take its place."""
