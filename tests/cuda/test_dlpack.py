"""Other libraries' arrays on the GPU go in and come out with no copy."""

import copy
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore.backends.cuda import CudaBackend, device
from graphcore.ir.dtypes import BFLOAT16, SHORT_NAMES
from graphcore.runtime import dlpack
from tests.cuda import driver

pytestmark = pytest.mark.one_order


class Foreign:
    """A view of an array on the GPU, as another library's. `view` picks it by NumPy's indexing."""

    def __init__(self, array, view=lambda x: x, ordinal=0):
        self.memory, self._view, self._ordinal = CudaBackend().upload(array), view, ordinal
        self.shape, self.streams = view(array).shape, []
        self.__array_interface__ = {
            "version": 3,
            "data": (self.memory.address, False),
            "shape": array.shape,
            "typestr": f"<u{array.itemsize}",
        }

    def __dlpack_device__(self):
        return dlpack.CUDA, self._ordinal

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        capsule = self._view(np.asarray(self)).__dlpack__()
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.code = dlpack.CUDA, dlpack.code_of(self.memory.dtype)
        return capsule


def doubling(dtype="float32"):
    g = gx.Graph()
    x = g.input("x", ("n", 3), dtype)
    return g.compile(gx.concatenate([x, x]), backend="cuda")


def numbers(rows, dtype="float32"):
    return (np.arange(rows * 3).reshape(rows, 3) % 7).astype(dtype)


def test_nothing_is_copied_and_the_producer_is_told_the_stream(stand_in):
    program, x = doubling(), Foreign(numbers(40_000))
    before = stand_in.bytes_in, stand_in.bytes_out, stand_in.copies_within
    y = program(x)
    assert (stand_in.bytes_in, stand_in.bytes_out, stand_in.copies_within) == before
    assert x.streams == [device.current().stream.handle]
    assert_array_equal(program(y), np.tile(numbers(40_000), (4, 1)))
    assert isinstance(program(numbers(40_000)), np.ndarray)
    alive = weakref.ref(x)
    del x
    assert alive() is None


@pytest.mark.parametrize("dtype", [np.dtype(bool), np.dtype("int8"), BFLOAT16, np.dtype(float)])
@pytest.mark.parametrize("rows", [0, 5])
def test_a_slice_goes_in_and_the_result_describes_itself(dtype, rows):
    y = doubling(dtype)(Foreign(numbers(6, dtype), lambda x: x[1 : 1 + rows]))
    assert_array_equal(y, np.tile(numbers(6, dtype)[1 : 1 + rows], (2, 1)), strict=True)
    tensor = dlpack.tensor_in(capsule := y.__dlpack__(stream=1, max_version=(1, 0)))
    assert (tensor.device_type, tensor.data, tensor.shape[:2]) == (2, y.address, [2 * rows, 3])
    assert (tensor.code, tensor.bits) == {
        "bool": (6, 8),
        "i8": (0, 8),
        "bf16": (4, 16),
        "f64": (2, 64),
    }[SHORT_NAMES[dtype]]
    del capsule


def test_memory_that_was_lent_is_reused_only_after_every_stream_has_finished(monkeypatch):
    gpu, program, x, waits = device.current(), doubling(), Foreign(numbers(9)), []
    wait = gpu.cuda.Context.synchronize
    monkeypatch.setattr(gpu.cuda.Context, "synchronize", lambda: waits.append(wait()))
    y = program(x)
    capsule, lent = y.__dlpack__(), weakref.ref(y)
    del y
    gc.collect()
    assert program(x).address != lent().address
    waits.clear()
    del capsule
    assert lent() is not None
    program(x)
    assert (len(waits), lent() is None) == (0, False)
    monkeypatch.setattr(device, "MAX_RETURNED", 1)
    program(x)
    assert (len(waits), lent()) == (1, None)


def test_an_output_that_another_library_shares_is_read_only_after_its_streams(monkeypatch):
    context, program, waits = device.current().cuda.Context, doubling(), []
    monkeypatch.setattr(
        context, "synchronize", lambda wait=context.synchronize: waits.append(wait())
    )
    y = program(Foreign(numbers(2)))
    program(y), np.asarray(y)
    assert not waits
    capsule = y.__dlpack__()
    program(y), np.asarray(y)
    assert len(waits) == 2
    del capsule


def test_an_output_means_on_the_host_what_an_array_would():
    g = gx.Graph()
    x, v = g.input("x", (2, 3)), g.state("v", np.zeros((2, 3), "float32"))
    program = g.compile([x.sum() > 100, x.sum(), x * 2], backend="cuda")
    is_large, total, y = program(Foreign(numbers(2)))
    assert not is_large
    assert (total == 15, float(total), total.item(), f"{total:.1f}") == (True, 15, 15, "15.0")
    assert (len(y), y.ndim, y[1, 2], (y + 1).max(), copy.deepcopy(y)[0, 1]) == (2, 2, 10, 11, 2)
    v.set(y)
    assert v.get().tolist() == y.tolist() == (2 * x).eval(numbers(2)).tolist()


@pytest.mark.skipif(not driver.has_gpu(), reason="it needs a GPU")
@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_a_real_librarys_arrays(name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library, program = pytest.importorskip(name), doubling()
    y = program(library.asarray(numbers(4), **({"device": "cuda"} if name == "torch" else {})))
    assert y.__dlpack_device__()[0] == dlpack.CUDA
    assert (library.from_dlpack(y) + 1).tolist() == (np.tile(numbers(4), (2, 1)) + 1).tolist()


@pytest.mark.skipif(not driver.has_gpu(), reason="it needs a GPU")
def test_a_call_waits_for_the_stream_that_is_still_writing_its_input():
    torch, program = pytest.importorskip("torch"), doubling()
    x = torch.zeros(4, 3, device="cuda")
    program(x.fill_(1))  # Nothing that follows has to compile, allocate or load a kernel.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        assert_array_equal(program(x.fill_(7)), 7)


def without_memory(capsule):
    dlpack.tensor_in(capsule).data = 0
    return capsule


def test_what_would_need_a_copy_is_refused():
    program = doubling()
    for x, message in [
        (Foreign(numbers(4), lambda x: x[::2]), "not aligned and in C's order"),
        (Foreign(numbers(3), lambda x: x.T), "not aligned and in C's order"),
        (Foreign(numbers(4, "float64")), "must be float32, but is float64"),
        (Foreign(numbers(4), ordinal=5), "is on GPU 5, but the cuda backend uses GPU 0"),
        (Foreign(numbers(4), lambda x: x.reshape(3, 4)), "has the shape"),
    ]:
        with pytest.raises(gx.GraphError, match=message):
            program(x)
    hollow = Foreign(numbers(4))
    hollow.__dlpack__ = lambda stream: without_memory(Foreign.__dlpack__(hollow, stream=stream))
    with pytest.raises(gx.GraphError, match="has no memory of its own"):
        program(hollow)


def test_beside_inputs_from_the_host_in_stages_loops_and_checks():
    g = gx.Graph()
    x, scale = g.input("x", ("n", 3)), g.input("scale", ())
    _, sums = gx.scan(lambda total, row: (total + row,) * 2, g.zeros(3), x * scale)
    outputs = [sums, x[x > 4], gx.linalg.det(x[:3]), g.constant(2.0)]
    program = g.compile(outputs, backend="cuda", check_finite=True)
    expected = g.compile(outputs, backend="numpy")(x=numbers(5), scale=2)
    for ours, theirs in zip(program(x=Foreign(numbers(5)), scale=2), expected, strict=True):
        assert ours.__dlpack_device__() == (dlpack.CUDA, 0)
        assert_allclose(ours, theirs, rtol=1e-5)
    with pytest.raises(FloatingPointError, match="input 'x'"):
        program(x=Foreign(numbers(5) * np.float32("nan")), scale=2)
