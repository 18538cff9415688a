"""Large work has a block for every multiprocessor, whatever its shape. Nothing here runs."""

import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.cuda import CudaBackend
from graphcore.backends.cuda.call_plan import Generated, lowered
from graphcore.backends.cuda.codegen import TYPICAL_PROCESSORS
from graphcore.backends.cuda.codegen.tiling import TileShape, fastest
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import optimize, pipeline

LONG = 1 << 24
MERGES = "merge", "merge_runs", "use_order"
"""These are as small as the result may be."""

CASES = {
    "sum": (gx.sum, [("n",)], LONG),
    "var": (gx.var, [("n",)], LONG),
    "argmax": (gx.argmax, [("n",)], LONG),
    "softmax": (nn.softmax, [(8, "n")], 1 << 20),
    "batch statistics": (lambda x: (x - x.mean(0)) / x.std(0), [("n", 64)], 1 << 20),
    "short outer axis": (lambda x, y: (x * y).sum(), [(2, "n"), ("n",)], LONG),
    "cumsum": (lambda x: x.cumsum(0) + 1, [("n",)], LONG),
    "a scan of a scan": (lambda x: gx.cummax(x.cumsum(0), 0), [("n",)], LONG),
    "beside one element": (lambda x, y: x.mean() + y.mean(), [("n",), (1,)], LONG),
    "beside a product": (lambda x, y: x.sum() * y.prod(), [("n",), (3,)], LONG),
    "a row for each": (lambda x: x.sum(1), [(128, "n")], 1 << 20),
    "sort": (gx.sort, [("n",)], 1 << 20),
    "top-k of logits": (lambda x: gx.top_k(x - x.max(), 5).indices, [(4, 8, "n")], 1 << 20),
    "weight gradient": (lambda a, b: a.T @ b, [("n", 256), ("n", 256)], 1 << 20),
    "decoding": (nn.attention, [(8, 1, 64), (8, "n", 64), (8, "n", 64)], 4096),
}


def codes(function, *shapes):
    g = gx.Graph()
    result = function(*(g.input(f"x{at}", shape) for at, shape in enumerate(shapes)))
    passes = pipeline(None, CudaBackend.passes)
    module = optimize(snapshot(g, [result], {}), passes, CudaBackend.composites)
    return list(Generated(lowered(module).schedule).codes.values())


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_few_results_are_shared_between_blocks(name, symbolic):
    function, shapes, n = CASES[name]
    shapes = shapes if symbolic else [[n if size == "n" else size for size in s] for s in shapes]
    for code in codes(function, *shapes):
        launches = [x for x in code.work({"n": n}).launches if x.function not in MERGES]
        # Tiles keep a multiprocessor busy one or two at a time. To stream memory takes more.
        least = 0.8 if "tiles.cuh" in code.headers else 4
        assert min(launch.blocks for launch in launches) > least * TYPICAL_PROCESSORS


@pytest.mark.parametrize("processors", [46, 108, 132])
@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (1013, 1031, 1021), (4093, 4111, 4099)])
def test_a_product_leaves_little_of_its_last_wave_idle(shape, processors):
    tiles = [TileShape(*each) for each in ((8, 8), (8, 4), (4, 4), (2, 2))]
    tile, count, parts = fastest(tiles, 1, *shape, processors)
    assert tile != (2, 2)
    assert count * parts > 0.75 * -(-count * parts // processors) * processors


def test_a_transpose_has_no_idle_threads_where_an_axis_turns_out_short():
    [code] = codes(lambda x: x.T + 1, ("m", "n"))
    [launch] = code.work({"m": 1 << 20, "n": 3}).launches
    assert launch.blocks == 3 * (1 << 20) // (4 * 256)
