"""Times graphcore against its peers. Run it with `make bench`, or `python -m benchmarks --help`."""
