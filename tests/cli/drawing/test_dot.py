def test_dot_draws_a_box_around_each_kernel(graphc):
    assert graphc("dump", "model.py:build", "--format", "dot", "--stage", "kernels").out == (
        "digraph {\n"
        '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=monospace]\n'
        '  n0 [label="%x = input \\"x\\"\\nf32[n]", fillcolor="#dbeafe"]\n'
        '  n1 [label="%0 = exp %x\\nf32[n]"]\n'
        '  n2 [label="%1 = add %0, %0\\nf32[n]\\noutput 0", penwidth=2]\n'
        '  subgraph cluster_0 { label="kernel 0: exp, add" n1 n2 }\n'
        "  n0 -> n1\n"
        "  n1 -> n2\n"
        "}\n"
    )
