"""Runs the README's commands for a machine with no make, under Wine: install, demo and test.

Arguments go to the last, which is pytest. With none, it runs `TESTS`.
"""

import shlex
import sys

from tests.platforms import windows_machine
from tests.test_docs import ROOT, blocks

TESTS = """
    tests/backends tests/test_semantics.py tests/runtime tests/cli tests/test_docs.py
    tests/formats --ignore=tests/formats/onnx/ops --ignore=tests/formats/onnx/test_node_cases.py
    tests/language/test_arrays.py tests/language/test_custom_ops.py tests/language/test_linalg.py
    tests/transforms/test_control.py::test_ctrl_c_stops_an_endless_loop_and_changes_nothing
"""
"""The kernels, and what meets the system: files, signals, processes, encodings and C's types."""


def main():
    [block] = (code for _, code in blocks(ROOT / "README.md", "sh") if "-m pytest" in code)
    install, demo, test = (shlex.split(line, comments=True) for line in block.splitlines())
    with windows_machine.booted():
        for command in install, demo, [*test, *(sys.argv[1:] or TESTS.split())]:
            print(">", shlex.join(command), flush=True)
            windows_machine.run(windows_machine.PYTHON, *command[1:])


if __name__ == "__main__":
    main()
