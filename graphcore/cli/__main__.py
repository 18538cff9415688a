"""Runs `graphc` as `python -m graphcore.cli`."""

from graphcore.cli import main

main()
