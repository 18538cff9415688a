import mmap
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.ir import dims
from graphcore.language.tensor import slot_of
from tests.language.functions.oracle import assert_close, compute, refused, sample


def turned(x, positions, base=10000.0):
    """The rotation as a product of complex numbers, whose parts are the halves of `x`."""
    half = x.shape[-1] // 2
    angles = np.asarray(positions)[..., None] * base ** (-np.arange(half) / half)
    z = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([z.real, z.imag], -1)


def expected(layer, x):
    w = {name: variable.get().astype("float64") for name, variable in layer.named_variables()}

    def heads(name):
        y = x @ w[f"{name}_proj.weight"].T + w.get(f"{name}_proj.bias", 0)
        y = y.reshape(*x.shape[:2], -1, layer.head_dim).swapaxes(1, 2)
        if f"{name}_norm.weight" in w:
            y = y / np.sqrt((y * y).mean(-1, keepdims=True) + 1e-6) * w[f"{name}_norm.weight"]
        return y.repeat(layer.num_heads // y.shape[1], 1)

    q, k = (turned(heads(name), np.arange(x.shape[1])) for name in "qk")
    weights = np.tril(np.exp(q @ k.mT / np.sqrt(layer.head_dim)))
    mixed = weights / weights.sum(-1, keepdims=True) @ heads("v")
    return mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1) @ w["o_proj.weight"].T


def cached(backend, capacity=9, **options):
    g = gx.Graph(seed=0)
    layer = nn.GroupedQueryAttention(
        g, 12, 4, 2, head_dim=6, rotary=nn.RotaryEmbedding(6), **options
    )
    cache = layer.new_cache(capacity, batch=2)
    y = layer(g.input("x", ("batch", "n", 12)), cache, g.dim("past"))
    return layer, cache, g.compile(y, backend=backend)


def test_one_program_serves_a_prompt_and_each_token_after_it(backend):
    layer, _, step = cached(backend, bias=True, out_bias=False, qk_norm_eps=1e-6)
    for batch, cuts in (2, [0, 4, 5, 6, 6, 9]), (1, [0, 1, 3]):
        x = sample((batch, cuts[-1], 12))
        pieces = [step(x=x[:, a:b], past=a) for a, b in pairwise(cuts)]
        assert_close(np.concatenate(pieces, 1), expected(layer, x))
    assert_close(layer(layer.o_proj.weight.graph.constant(x[0])).eval(), expected(layer, x)[0])


def test_a_step_does_not_copy_the_cache():
    small, large = (cached("numba", capacity)[2] for capacity in (9, 9000))
    sizes = {"batch": 1, "n": 1, "past": 5}
    assert small.scratch_bytes(**sizes) == large.scratch_bytes(**sizes)
    rows = [[row.extent for row in kernel.rows] for kernel in build_schedule(large.module).kernels]
    assert max(dims.evaluate(dims.product(extents), sizes) for extents in rows) < 9000


def test_a_full_cache_refuses_more_and_loses_nothing():
    layer, cache, step = cached("numpy")
    step(x=sample((2, 8, 12)), past=0)
    before = cache.keys.get()
    with refused(IndexError, "KVCache: .* positions do not fit its capacity of 9"):
        step(x=sample((2, 2, 12)), past=8)
    with refused(ValueError, "KVCache: .* the batch is too large"):
        step(x=sample((3, 1, 12)), past=0)
    np.testing.assert_array_equal(cache.keys.get(), before)
    assert [name for name, _ in layer.named_variables()] == [f"{n}_proj.weight" for n in "qkvo"]


def test_a_past_beyond_the_sequence_is_refused(backend):
    _, cache, step = cached(backend)
    token = sample((2, 1, 12))
    with refused(IndexError, "KVCache: past is 1, but the sequence in the cache has only 0"):
        step(x=token, past=1)
    step(x=sample((2, 8, 12)), past=0)
    step(x=sample((1, 2, 12)), past=0)
    before = cache.keys.get()
    for rows in 1, 2:
        with refused(IndexError, "KVCache: past is 3, but the sequence in the cache has only 2"):
            step(x=token[:rows], past=3)
    np.testing.assert_array_equal(cache.keys.get(), before)
    step(x=token, past=2)
    step(x=token, past=1)
    with refused(IndexError, "KVCache: .* has only 2"):
        step(x=token, past=3)


def test_a_cache_that_is_filled_from_outside_can_be_continued(backend):
    (layer, full, prefill), (_, moved, step) = cached(backend), cached(backend)
    x = sample((2, 6, 12))
    prefill(x=x[:, :5], past=0)
    moved.keys.set(full.keys.get())
    gx.transfer_data([full.values], [moved.values])
    assert_close(step(x=x[:, 5:], past=5), expected(layer, x)[:, 5:])

    step(x=x[:, :1], past=0)
    g = moved.keys.graph
    g.compile(updates={v: v[::-1] for v in (moved.keys, moved.values)}, backend=backend)()
    assert_close(step(x=x[::-1, 1:], past=1), expected(layer, x[::-1])[:, 1:])


def test_two_uses_of_a_cache_need_two_programs(backend):
    g = gx.Graph()
    cache = nn.KVCache(g, 1, 1, 3, 1, "bfloat16")
    one = g.ones((1, 1, 1, 1))
    (first, _), (second, _) = cache(one, one, 0), cache(one * 2, one, 1)
    for together in lambda: g.compile([first, second], backend=backend), (first + second).eval:
        with refused(ValueError, "the cache 'cache.keys' is used 2 times in one program"):
            together()
    prefill, decode = (g.compile(keys, backend=backend) for keys in (first, second))
    assert prefill().dtype == "float32"
    memory = slot_of(cache.keys, "test").array
    assert decode().ravel().tolist() == [1, 2]
    assert cache.keys.get().ravel().tolist() == [1, 2, 0]
    assert backend != "numba" or slot_of(cache.keys, "test").array is memory


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_cache_takes_memory_only_where_it_is_written():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    g, size = gx.Graph(), 2**27
    one = g.ones((1, 64, 1, 4))
    write = g.compile(nn.KVCache(g, 1, 64, size // 1024, 4)(one, one, g.dim("past")))
    before = resident()
    assert [write(past=past)[0].sum() for past in (0, 1)] == [256, 512]
    assert resident() - before < size // 2


def test_padding_on_the_left_changes_nothing():
    layer = cached("numpy")[0]
    g, x = layer.o_proj.weight.graph, sample((1, 5, 12))
    real = np.arange(5) >= 2
    y = layer(g.constant(x), mask=real, positions=g.constant([[0, 0, 0, 1, 2]]))
    assert_close(y.eval()[:, 2:], expected(layer, x[:, 2:]))


def test_rotations(backend):
    x, places = sample((2, 3, 8)), np.array([[4, 0, 9], [1, 1, 2]])
    woven = [0, 4, 1, 5, 2, 6, 3, 7]

    def rotations(x):
        return [
            nn.RotaryEmbedding(8, 50.0)(x, places),
            nn.RotaryEmbedding(8, interleaved=True)(x[..., woven], 7),
            nn.RotaryEmbedding(4)(x),
            nn.RotaryEmbedding(8, scaling={"type": "linear", "factor": 4})(x),
        ]

    given, interleaved, partial, slowed = compute(backend, rotations, x)
    assert_close(given, turned(x, places, 50.0))
    assert_close(interleaved, turned(x, [7, 8, 9])[..., woven])
    assert_close(partial, np.concatenate([turned(x[..., :4], range(3)), x[..., 4:]], -1))
    assert_close(slowed, turned(x, np.arange(3) / 4))


def test_llama3_scaling_slows_only_the_long_waves():
    settings = {
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 128,
    }
    rope = nn.RotaryEmbedding(6, 1000.0, scaling={"rope_type": "llama3", "factor": 8, **settings})
    kept = (128 / (20 * np.pi) - 1) / 3
    assert rope.frequencies == pytest.approx([1, 0.1 * (kept + (1 - kept) / 8), 0.01 / 8])


def test_bad_arguments():
    g = gx.Graph()
    layer, x = nn.GroupedQueryAttention(g, 8, 2), g.ones((1, 3, 8))
    with refused(ValueError, "GroupedQueryAttention: num_kv_heads, 3, must divide num_heads, 4"):
        nn.GroupedQueryAttention(g, 8, 4, 3)
    with refused(ValueError, "GroupedQueryAttention: say how much of the cache is filled"):
        layer(x, layer.new_cache(4))
    with refused(
        ValueError, r"KVCache: a cache of f32\[1, 1, 4, 4\] cannot take f32\[1, 2, 3, 4\]"
    ):
        layer(x, nn.KVCache(g, 1, 1, 4, 4), 0)
    with refused(ValueError, "RotaryEmbedding: features rotate in pairs"):
        nn.RotaryEmbedding(5)
    with refused(ValueError, "RotaryEmbedding: the scaling's 'rope_type' must be one of"):
        nn.RotaryEmbedding(4, scaling={"rope_type": "yarn"})
    with refused(ValueError, "RotaryEmbedding: needs .* at least 16"):
        nn.RotaryEmbedding(16)(x)
    with refused(ValueError, "RotaryEmbedding: cannot broadcast"):
        nn.RotaryEmbedding(8)(x, np.zeros((2, 3)))


def test_a_cache_too_large_for_any_memory_says_so():
    cache = nn.KVCache(gx.Graph(), 1 << 10, 1 << 10, 1 << 20, 1 << 15)
    with pytest.raises(MemoryError, match="KVCache: there is not enough memory"):
        cache.keys.get()


def test_a_base_in_the_scaling_is_not_passed_over():
    scaling = {"rope_type": "default", "rope_theta": 100}
    assert nn.RotaryEmbedding(4, 100, scaling=scaling).frequencies[1] == 0.1
    with pytest.raises(gx.GraphError, match="write base=100"):
        nn.RotaryEmbedding(4, scaling=scaling)
