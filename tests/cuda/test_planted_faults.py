"""The stand-in can fail: it finds each of these faults, planted in the code that we generate."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.cuda import codegen, device, nvrtc
from tests.cuda import architectures

pytestmark = pytest.mark.usefixtures("stand_in")

BODIES = {
    "race: .* of shared tile": "tile[t] = t; x[t] = tile[255 - t];",
    "race: write .* which another thread read": """
        tile[t] = t; __syncthreads(); x[t] = tile[0];
        if (t == 100) tile[0] = 1;
        __syncthreads(); x[t] += tile[t];""",
    "race: .* of allocation": "if (t == 0) all[0] += 1;",
    "out of bounds: read of 4 bytes at offset 2048 of": "x[t] = all[512];",
    "out of bounds: write of 4 bytes at offset -4 of": "if (t == 0) x[-1] = 0;",
    "out of bounds: atomic update": "atomicAdd(x + t + 1, 1.f);",
    "out of bounds: an array's index": "tile[t + 1] = 1; __syncthreads(); x[t] = tile[t];",
    "out of bounds: write of 4 bytes at offset 1024 of shared tile": """
        float* next = (float*)((char*)tile + 4 * one); next[t] = 1;
        __syncthreads(); x[t] = tile[t];""",
    "misaligned access": """
        struct alignas(16) Four { float at[4]; };
        if (t == 0) *(Four*)(x + 1) = Four{};""",
    "divergence: .* is at the barrier": "if (t < 64) __syncthreads();",
    "divergence: .* is at the shuffle": "if (t % 2) x[t] = __shfl_xor_sync(~0u, t + 0u, 1);",
    "signed overflow": "x[t] = int(one) * 0x7FFFFFFF + t;",
    "undefined integer division": "x[t] = t / (one - 1);",
}


def launched(body):
    """The 512 floats, fresh from the driver, after two blocks have run `body`."""
    source = f"""extern "C" __global__ void planted(float* all, long long one) {{
        __shared__ float tile[256];
        const int t = threadIdx.x;
        float* x = all + blockIdx.x * 256;
        {body}
    }}"""
    gpu, result = device.current(), np.empty(512, np.float32)

    def run():
        gpu.modules.load({source: nvrtc.cubin(source, gpu.architecture)})
        block = gpu.allocate(result.nbytes)
        launch = gpu.launcher(source, "planted", "Pq")
        launch((2, 1, 1), (256, 1, 1), gpu.stream, int(block.handle), 1)
        gpu.download(result, int(block.handle))

    gpu.run(run)
    return result


def test_a_sound_kernel_passes():
    found = launched("tile[t] = t; __syncthreads(); x[t] = tile[255 - t];")
    assert found.tolist() == [*range(255, -1, -1)] * 2


@pytest.mark.parametrize("message", BODIES)
def test_a_fault_is_named(message):
    with pytest.raises(gx.BackendError, match=message):
        launched(BODIES[message])


def test_fresh_memory_is_nan():
    found = launched(
        "if (t == 0) tile[blockIdx.x] = 1; __syncthreads(); if (t < 2) x[t] = tile[t];"
    )
    assert np.flatnonzero(~np.isnan(found)).tolist() == [0, 257]


def test_the_threads_run_in_the_order_chosen(stand_in):
    found = launched("atomicCAS((unsigned*)all, ~0u, blockIdx.x * 256 + t);")
    assert found.view(np.uint32)[0] == (511 if stand_in.reverse else 0)


@pytest.fixture
def plant(monkeypatch):
    """Changes one place in a header, in the kernels that are generated from then on."""

    def plant(name, old, new, place=0):
        header = codegen.header
        pieces = header(name).split(old)
        assert len(pieces) > place + 1
        changed = old.join(pieces[: place + 1]) + new + old.join(pieces[place + 1 :])
        monkeypatch.setattr(codegen, "header", lambda x: changed if x == name else header(x))

    return plant


def run(function, *shapes):
    g = gx.Graph()
    inputs = [g.input(f"x{at}", shape) for at, shape in enumerate(shapes)]
    program = g.compile(function(*inputs), inputs=inputs, backend="cuda")
    return program(*(np.ones(shape, "f") for shape in shapes))


@pytest.mark.parametrize(
    ("name", "place", "function", "shapes"),
    [
        ("team.cuh", 0, gx.sort, [(600,)]),
        ("team.cuh", 1, lambda x: x.cumsum(0), [(3000,)]),
        ("team.cuh", 2, lambda x: x.sum(), [(3000,)]),
        *(("tiles.cuh", place, gx.matmul, [(40, 40), (40, 40)]) for place in range(3)),
        ("attention.cuh", 0, lambda x: nn.attention(x, x, x), [(40, 8)]),
    ],
)
def test_a_missing_barrier(plant, name, place, function, shapes):
    plant(name, "__syncthreads();", ";", place)
    # An index that is read too early is -1.
    with pytest.raises(gx.BackendError, match=r"race|read .* at offset -4 of shared"):
        run(function, *shapes)


@pytest.mark.parametrize(("place", "access"), [(0, "read"), (1, "write")])
def test_one_element_past_the_end_of_a_tensor_in_the_arena(plant, place, access):
    plant("prelude.cuh", "if (lane < count)", "if (lane <= count)", place)
    with pytest.raises(gx.BackendError, match=f"{access} of 4 bytes at offset 52 of argument"):
        run(nn.relu, (13,))


@pytest.mark.one_order
def test_spilt_registers_and_code_that_one_architecture_refuses():
    hungry = """extern "C" __global__ __launch_bounds__(1024) void hungry(float* x, int n) {
        float sums[100] = {};
        for (int step = 0; step < n; ++step)
          _Pragma("unroll") for (int at = 0; at < 100; ++at) sums[at] += x[step + at];
        _Pragma("unroll") for (int at = 0; at < 100; ++at) x[at] = sums[at];
    }"""
    architectures.check(hungry)
    headers = map(codegen.header, ["prelude.cuh", architectures.TILED])
    with pytest.raises(AssertionError, match="bytes spill on sm_80"):
        architectures.check("".join(headers) + hungry)
    with pytest.raises(gx.BackendError, match="sm_90"):
        architectures.check(hungry + "static_assert(__CUDA_ARCH__ < 900);")
