import re
from dataclasses import replace

from graphcore.cli.optimize import changes
from graphcore.ir import Module
from graphcore.ir.parser import parse_module
from graphcore.ir.printer import format_module
from graphcore.passes import Step


def table(err):
    """The rows of the report, less the time."""
    rows = [re.split(r"\s{2,}", line) for line in err.splitlines()]
    assert rows[0] == ["pass", "nodes", "ops", "kernels", "ms", "changes"]
    return [row[:4] + row[5:] for row in rows[1:]]


def test_reports_what_each_pass_changed(graphc):
    options = "--backend", "numpy", "--passes", "cse, dead_code,dead_code"
    code, out, err = graphc("optimize", "model.py:build", *options)
    assert code == 0
    assert out.splitlines()[1:] == ["%0 = exp %x : f32[n]", "%1 = add %0, %0 : f32[n]", "return %1"]
    assert table(err) == [
        ["(source)", "4", "3", "-"],
        ["cse", "3", "2", "-", "-1 exp"],
        ["dead_code", "3", "2", "-", "none"],
        ["dead_code", "3", "2", "-", "none"],
    ]


def test_reports_a_change_that_leaves_the_counts_alone():
    before = parse_module("""
        %x = input "x" : f32[4]
        %a = exp %x
        %b = neg %x
        %y = add %a, %b
        return %y
    """)
    x, a, b, y = before.nodes
    assert changes(Step("", before, replace(before, nodes=(x, b, a, y)), 0)) == "reordered"
    assert changes(Step("", before, Module.of([b + a]), 0)) == "rewired"


def test_counts_kernels_once_fused_and_prints_text_that_reads_back(graphc):
    code, out, err = graphc("optimize", "model.py:build")
    assert code == 0
    [row] = [row for row in table(err) if row[0] == "fuse"]
    assert row[3:] == ["1", "grouped into kernels"]
    assert format_module(parse_module(out)) == out


def test_printing_after_each_pass_leaves_the_result_alone(graphc):
    arguments = "optimize", "model.py:build", "--backend", "numpy", "--passes", "dead_code,cse"
    result = graphc(*arguments).out
    code, out, err = graphc(*arguments, "--print-after-each")
    assert (code, out) == (0, result)
    source = graphc("dump", "model.py:build").out
    assert err.startswith(f"# after dead_code\n{source}\n# after cse\n{result}\n")
