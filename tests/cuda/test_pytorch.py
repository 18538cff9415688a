"""`torch.compile` on CUDA tensors. The stand-in cannot run PyTorch's CUDA build, so there the two
halves are tested apart: how a graph of such tensors is split, and how a stage passes them."""

import os

import pytest

from graphcore.backends.cuda import CudaBackend
from graphcore.ir import Module, ops
from graphcore.runtime import dlpack
from tests.cuda import driver

if not os.environ.get("CI"):
    pytest.importorskip("torch")

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from graphcore.formats.pytorch.backend import compile_graph, placement
from graphcore.formats.pytorch.device_stage import DeviceStage
from graphcore.formats.pytorch.partition import Partition
from graphcore.formats.pytorch.recurrence import kept_whole
from graphcore.formats.pytorch.stage import Stage

pytestmark = pytest.mark.one_order


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = torch.nn.Conv2d(3, 8, 3), torch.nn.LSTM(8, 8)

    def forward(self, x):
        rows = self.lstm(self.conv(x).relu().flatten(2).mT)[0][None]
        return torch.nn.functional.scaled_dot_product_attention(rows, rows, rows, is_causal=True)


@pytest.mark.skipif(not driver.has_gpu(), reason="it needs a GPU")
def test_training_matches_eager_mode_on_a_side_stream(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = Mixed().cuda()
    fast = torch.compile(model, backend=compile_graph, options={"strict": True})
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in 2, 5:
            x = torch.randn(batch, 3, 5, 5, device="cuda")
            ours, theirs = (
                (y := f(x), torch.autograd.grad(y.square().sum(), list(model.parameters())))
                for f in (fast, model)
            )
            torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_model_on_the_cpu_may_run_on_the_gpu_too():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.LayerNorm(36)
    model, x = torch.nn.Sequential(*layers), torch.randn(2, 3, 5, 5)
    fast = torch.compile(model, backend=compile_graph, options={"backend": "cuda", "strict": True})
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


def test_a_graph_goes_to_the_gpu_but_for_what_it_computes_on_the_cpu():
    def model(x, number):
        return torch.ops.aten.mul.Tensor(x.exp(), number), number.sin()

    with FakeTensorMode():
        inputs = torch.empty(4, device="cuda"), torch.empty(())
        graph = make_fx(model)(*inputs).graph
    assert placement(inputs, "numba")[0] == torch.device("cpu")
    where, backend = placement(inputs, None)
    assert (where.type, type(backend)) == ("cuda", CudaBackend)
    modules, partition = [], Partition(graph, False, True, where)
    partition.function(
        (), lambda module, *_: modules.append(module) or DeviceStage(module, *_, backend, 1)
    )
    assert [[node.op.name for node in module.outputs] for module in modules] == [["mul"]]
    assert [reason.partition(" ")[0] for reason in partition.refused] == ["aten.sin"]


def test_a_model_on_another_gpu_is_left_to_pytorch(monkeypatch):
    with FakeTensorMode():
        x = torch.empty(4, device="cuda")
    monkeypatch.setattr(CudaBackend, "ordinal", lambda _: 1)
    assert placement([x], None)[0] == torch.device("cpu")


def test_the_attention_that_pytorch_uses_on_a_gpu_and_its_gradients():
    aten, shapes = torch.ops.aten, [(2, 3, 5, 8), *[(2, 3, 7, 8)] * 2, (2, 3, 5, 7), (2, 3, 5, 8)]

    def model(q, k, v, mask, g):
        y, *saved = aten._scaled_dot_product_efficient_attention(q, k, v, mask, True, 0.0, True)
        rest = y, *saved, 0.0, [True, True, True, False], True
        return y, *aten._scaled_dot_product_efficient_attention_backward(g, q, k, v, mask, *rest)[
            :3
        ]

    with FakeTensorMode():
        graph = make_fx(model)(*(torch.empty(shape, device="cuda") for shape in shapes)).graph
    stages, partition = [], Partition(graph, False, True, torch.device("cuda", 0))
    function = partition.function(
        (), lambda *given: stages.append(Stage(*given, CudaBackend(), 1)) or stages[-1]
    )
    assert (partition.refused, len(stages)) == ([], 1)
    *operands, mask, g = (torch.randn(shape).requires_grad_() for shape in shapes)
    causal = mask.detach() + torch.full((5, 7), -torch.inf).triu(1)
    y = torch.nn.functional.scaled_dot_product_attention(*operands, causal)
    expected = y, *torch.autograd.grad(y, operands, g)
    torch.testing.assert_close([*function([*operands, mask, g])], [*expected])


def test_a_recurrent_layer_is_kept_whole_on_the_device_that_graphcore_runs():
    def lstm(x, h, c, *weights):
        return torch.lstm(x, (h, c), weights, False, 1, 0.0, False, False, False)

    # PyTorch's CPU build cannot index even a fake CUDA tensor, so another device plays the part.
    for device, is_whole in ("meta", True), ("cpu", False):
        with FakeTensorMode(), enable_python_dispatcher(), kept_whole(torch.device(device)):
            shapes = (3, 2, 4), (1, 2, 4), (1, 2, 4), (16, 4), (16, 4)
            graph = make_fx(lstm)(*(torch.empty(shape, device="meta") for shape in shapes)).graph
        assert ("graphcore.recurrence" in str(graph)) == is_whole


def test_a_stage_takes_any_strides_and_gives_those_that_were_traced(stand_in, monkeypatch):
    """The stand-in's memory is the host's, so a CPU tensor can pose as one on the GPU."""
    from_dlpack = torch.from_dlpack

    def relabelled(capsule, kind):
        dlpack.tensor_in(capsule).device_type = kind
        return capsule

    def on_the_gpu(tensor):
        return from_dlpack(
            relabelled(CudaBackend().upload(tensor.numpy()).__dlpack__(), dlpack.CPU)
        )

    values = torch.arange(12.0).reshape(3, 4)
    x = on_the_gpu(values)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (dlpack.CUDA, 0))
    monkeypatch.setattr(
        torch.Tensor, "__dlpack__", lambda x, stream: relabelled(torch.to_dlpack(x), dlpack.CUDA)
    )
    monkeypatch.setattr(
        torch, "from_dlpack", lambda x: from_dlpack(relabelled(x.__dlpack__(), dlpack.CPU))
    )
    given = ops.input_(name="x", shape=(4, 3), dtype="float32")
    stage = DeviceStage(Module.of([ops.add(given, given)]), 0, [(1, 0)], CudaBackend(), 1)
    for view in (lambda x: x.T), (lambda x: x.reshape(4, 3)):
        stage((), view(x))  # Compiling sends the program's constants.
        before = stand_in.bytes_in, stand_in.bytes_out
        [y] = stage((), view(x))
        assert (stand_in.bytes_in, stand_in.bytes_out) == before
        assert (y.tolist(), y.stride()) == ((2 * view(values)).tolist(), (1, 4))
