"""Rewrites of the IR, one pass a file, and the lowering that backends share."""
