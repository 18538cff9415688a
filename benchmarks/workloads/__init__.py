"""One kind of work a file. Each lists its `WORKLOADS`, and is found without being registered.

A `-ragged` workload has sizes near its namesake's that no vector width or tile divides. Those
listed as `LARGE` are for `make bench-cuda` alone.
"""
