"""Draws modules as JSON, DOT and HTML for `graphc dump`, and objects for notebooks."""
