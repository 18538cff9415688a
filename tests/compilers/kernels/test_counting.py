import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers import pipeline
from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.compilers.kernels.counting import kernel_cost
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import optimize
from graphcore.runtime.pipelines import pipeline as find_passes

N = 10


@pytest.fixture
def g():
    return gx.Graph()


def lowered(*outputs):
    source = snapshot(outputs[0].graph, outputs, None)
    module = optimize(source, find_passes(None, pipeline.PASSES), KEPT_COMPOSITES)
    return module, build_schedule(module).kernels


def costs(*outputs, n=N):
    return [kernel_cost(kernel, {"n": n}) for kernel in lowered(*outputs)[1]]


def test_a_fused_chain_moves_only_its_ends(g):
    x, row = g.input("x", ("n", 8)), g.input("row", (8,))
    assert costs(gx.exp(x + row) * x) == [(3 * N * 8, 4 * (N * 8 + 8 + N * 8))]
    assert costs(gx.exp(x), n=0) == [(0, 0)]


def test_work_on_a_reduction_counts_once_a_row(g):
    x = g.input("x", ("n", 8))
    assert costs(x - gx.sqrt(x.sum(-1, keepdims=True))) == [(N * (8 + 1 + 8), 2 * 4 * N * 8)]


def test_work_on_a_scan_counts_once_a_step(g):
    x = g.input("x", ("n", 8))
    assert costs(gx.exp(gx.cumsum(x, 1))) == [(2 * N * 8, 2 * 4 * N * 8)]


def test_integers_and_casts_are_not_flops(g):
    i = g.input("i", ("n",), "int32")
    assert costs((i * i).astype("float64")) == [(0, N * (4 + 8))]


def test_a_gather_reads_only_what_it_selects(g):
    table, i = g.input("table", (1000, 8)), g.input("i", ("n",), "int64")
    moved = sum(cost.bytes for cost in costs(table[i]))
    assert 2 * 4 * N * 8 < moved <= 2 * 4 * N * 8 + 3 * 8 * N


def test_a_split_sum_adds_each_term_once(g):
    *parts, last = costs(g.input("x", (1 << 20,)).sum())
    assert sum(cost.flops for cost in parts) == 1 << 20
    assert 0 < last.flops < 1 << 11


@pytest.mark.parametrize(("causal", "scores"), [(False, N * N), (True, N * (N + 1) // 2)])
def test_attention_counts_its_products(g, causal, scores):
    q, k, v = (g.input(name, (3, "n", 16)) for name in "qkv")
    [cost] = costs(nn.attention(q, k, v, causal=causal))
    scaling = N * N
    assert cost == (3 * (2 * 2 * 16 * scores + scaling), 4 * 4 * 3 * N * 16)


def test_kernels_name_all_that_the_module_computes_and_nothing_else(g):
    table, i = g.input("table", (100_000, 2)), g.input("i", ("n",), "int64")
    rows = gx.concatenate([table[i], gx.exp(table[i])])
    module, kernels = lowered(gx.grad((rows * rows).sum(), table)[table], rows)
    named = {node for kernel in kernels for node in kernel.nodes}
    assert {node for node in module.nodes if node.operands} <= named <= set(module.nodes)
    assert {"concatenate", "scatter_add"} <= {node.op.name for node in named}
