"""`torch.compile(backend="graphcore")` behaves as eager mode does."""

import copy
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.testing import assert_close

import graphcore as gx
from graphcore.backends.numba.runtime.executable import NativeProgram
from graphcore.formats.pytorch import tensors
from graphcore.formats.pytorch.backend import FallbackWarning
from tests.processes import finished, started


def compiled(function, dynamic=None, **options):
    options = {"strict": True} | options
    return torch.compile(
        function, backend="graphcore", options=options, dynamic=dynamic, fullgraph=True
    )


def agrees(function, *inputs, **options):
    """Compares the results, the gradients and what becomes of the inputs."""

    def outcome(run):
        own = [copy.deepcopy(x) for x in inputs]
        torch.manual_seed(1)
        y = run(*own)
        if torch.is_tensor(y) and y.requires_grad:
            y.backward(torch.linspace(-1, 1, y.numel()).view(y.shape).to(y.dtype))
        return y, own, [getattr(x, "grad", None) for x in own]

    assert_close(outcome(compiled(function, **options)), outcome(function), equal_nan=True)


def graphs_made():
    return counters["stats"]["unique_graphs"]


def convolutions():
    """Its weights are large enough to be packed."""
    return nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 32, 3))


def test_it_is_found_by_name_and_needs_no_compiler():
    script = """
        import sys, graphcore
        graphcore.from_torch
        assert "torch" not in sys.modules
        import torch
        print(torch.compile(lambda x: x.sin() * 2, backend="graphcore")(torch.zeros(2)).tolist())
    """
    assert finished(started(script, PATH=os.devnull))[0] == "[0.0, 0.0]\n"


def test_training_follows_eager_mode_with_its_buffers(backend):
    ours = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 2, 1))
    theirs, x = copy.deepcopy(ours), torch.randn(4, 3, 8, 8)
    for model, run in (ours, compiled(ours, backend=backend)), (theirs, theirs):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            run(x).square().mean().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_one_graph_serves_every_size():
    def function(x, n):
        y = functional.avg_pool1d(x[:, 1:-1].flip(1), 3, 2)
        return torch.cat([y, x[:, :n] / n], 1).softmax(1) * x.shape[1] ** -0.5

    run, before = compiled(function, dynamic=True), graphs_made()
    for rows, length, n in (3, 12, 4), (5, 17, 2), (2, 40, 9):
        x = torch.randn(rows, length, requires_grad=True)
        ours, theirs = run(x, n), function(x, n)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)))
    assert graphs_made() == before + 1


def test_numbers_that_vary_may_be_negative():
    run, x = compiled(lambda x, n, scale: (x + n) * scale, dynamic=True), torch.arange(4.0)
    for n, scale in (3, 0.5), (-7, 2.5), (9, -1.0):
        assert_close(run(x, n, scale), (x + n) * scale)


def test_writes_reach_the_inputs():
    def function(x, y):
        x[1:, ::2].mul_(2)
        y.t().add_(x.sum())
        return x + 1

    agrees(function, torch.randn(3, 4), torch.randn(2, 5))


def test_views_share_their_memory_and_results_have_eager_strides():
    def function(x):
        y = x * 2
        return y, y[1], x[:, 1], (x + 1).t(), y.t() + 1

    ours, theirs = compiled(function)(x := torch.randn(3, 4)), function(x)
    assert [y.stride() for y in ours] == [y.stride() for y in theirs]
    ours[1].zero_(), ours[2].fill_(7)
    assert not ours[0][1].any()
    assert (x[:, 1] == 7).all()


@pytest.mark.parametrize(
    "strided",
    [
        lambda x: x.permute(3, 0, 2, 1),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[1:, ::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x[:0],
        torch._neg_view,
    ],
)
def test_inputs_may_lie_in_any_way(strided):
    x = strided(torch.randn(2, 4, 3, 5))
    assert_close(compiled(lambda x: x.sum(1).exp())(x), x.sum(1).exp())


def test_dense_tensors_cross_with_no_copy_and_stay_resizable():
    x = torch.randn(3, 4).t()
    array, order = tensors.borrowed(x)
    assert (array.ctypes.data, order) == (x.data_ptr(), (1, 0))
    assert tensors.shared(array).data_ptr() == x.data_ptr()
    compiled(torch.exp)(x)
    assert x.resize_(100).numel() == 100


@pytest.mark.parametrize(
    "change",
    [
        lambda w, array: w.mul_(2),
        lambda w, array: w.data.mul_(2),
        lambda w, array: np.negative(array, out=array),
        lambda w, array: ctypes.memset(array.ctypes.data + w.nbytes - 400, 0, 4),
        lambda w, array: setattr(w, "data", torch.randn_like(w) / 9),
        lambda w, array: setattr(w, "data", (w * 2).contiguous(memory_format=torch.channels_last)),
    ],
)
@torch.no_grad()
def test_a_changed_weight_is_never_stale(change):
    model, x = convolutions().eval(), torch.randn(1, 32, 12, 12)
    run, array = compiled(model), model[3].weight.detach().numpy()
    before = run(x)
    change(model[3].weight, array)
    assert_close(after := run(x), model(x))
    assert not torch.equal(before, after)


@torch.no_grad()
def test_weights_are_packed_once(monkeypatch):
    packings, start = [], NativeProgram.__init__

    def counting(self, *arguments):
        start(self, *arguments)
        runner = self.prologue.runner
        self.prologue.runner = lambda sizes: packings.append(1) or runner(sizes)

    monkeypatch.setattr(NativeProgram, "__init__", counting)
    run = compiled(model := convolutions().eval())
    for _ in range(3):
        run(x := torch.randn(1, 32, 12, 12))
    assert len(packings) == 1
    model[0].weight.data.add_(1)
    run(x)
    assert len(packings) == 2


def test_threads_may_call_one_graph_with_different_weights():
    models, x = (
        [convolutions().eval().requires_grad_(False) for _ in range(3)],
        torch.randn(1, 32, 9, 9),
    )
    runs, before = list(map(compiled, models)), graphs_made()
    expected = [run(x) for run in runs]
    assert graphs_made() == before + 1
    assert_close(expected, [model(x) for model in models])
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(lambda run: run(x), runs * 30)), expected * 30, rtol=0, atol=0)


def test_kernels_run_on_the_threads_of_pytorch():
    script = """
        import os, torch
        torch.set_num_threads(2)
        x = torch.randn(512, 512)
        expected, run = (x @ x).tanh(), torch.compile(lambda x: (x @ x).tanh(), backend="graphcore")
        torch.testing.assert_close(run(x), expected, atol=1e-3, rtol=0)
        from graphcore.backends.numba.runtime import thread_pool
        print(len(thread_pool._pools), len(vars(thread_pool._callers)))
    """
    assert finished(started(script))[0] == "0 1\n"


def test_dropout_follows_the_seed_and_the_mode():
    layer, x = nn.Dropout(0.25), torch.ones(200, 200, requires_grad=True)
    run = compiled(layer)
    torch.manual_seed(5)
    first, second = run(x), run(x)
    torch.manual_seed(5)
    assert torch.equal(run(x), first)
    assert not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs(float((first == 0).float().mean()) - 0.25) < 0.01
    assert_close(torch.autograd.grad(first.sum(), x)[0], first.detach())
    layer.eval()
    assert torch.equal(run(x), x)


def test_two_dropouts_differ():
    first, second = compiled(lambda x: (functional.dropout(x), functional.dropout(x)))(
        torch.ones(99)
    )
    assert not torch.equal(first, second)


def test_draws_can_be_those_of_eager_mode():
    def function(x):
        return functional.dropout(x.t() + torch.randn(9, 7), 0.3) * torch.rand_like(x.t())

    agrees(function, torch.randn(7, 9, requires_grad=True), eager_dropout=True)


def test_graphcores_own_autocast_does_not_stick_to_a_compiled_model():
    model, x = nn.Linear(32, 32), torch.randn(4, 32)
    function = compiled(model)
    with gx.autocast("bfloat16"):
        function(x)
    assert_close(function(x), model(x))


def test_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)), torch.randn(4, 8)
    with torch.autocast("cpu"):
        ours, theirs = compiled(model)(x), model(x)
    assert ours.dtype == theirs.dtype == torch.bfloat16
    assert_close(ours, theirs, atol=0.03, rtol=0.02)
    found = (torch.autograd.grad(y[:, 0].sum(), model[0].weight) for y in (ours, theirs))
    assert_close(*found, atol=0.1, rtol=0.05)


@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
def test_checkpointing_and_custom_gradients():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, g: -g)

    def function(x):
        y = torch.utils.checkpoint.checkpoint(
            lambda x: functional.dropout(x.sin()), x, use_reentrant=False
        )
        return Reversed.apply(y * y) + x.detach()

    agrees(function, torch.randn(5, 5, requires_grad=True))


def test_a_graph_can_be_kept_for_a_second_backward_pass():
    x = torch.randn(4, 4, requires_grad=True)
    y = compiled(lambda x: (x @ x).relu() @ x)(x).sum()
    assert_close(torch.autograd.grad(y, x, retain_graph=True), torch.autograd.grad(y, x))


def test_branches_and_loops():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, [x])
        first = torch.zeros((), dtype=torch.long)
        return torch.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * y), (first, y))

    for sign in 1, -1:
        assert_close(compiled(function)(x := sign * torch.rand(3)), function(x))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(4, 6, proj_size=3, bias=False),
        lambda: nn.GRU(4, 6),
        lambda: nn.RNN(4, 6, nonlinearity="relu"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_takes_any_length(layer):
    layer, before = layer(), graphs_made()
    run = compiled(lambda x: layer(x), dynamic=True)
    for length in 5, 9:
        x = torch.randn(length, length + 2, 4, requires_grad=True)
        ours, theirs = run(x), layer(x)
        assert_close(ours, theirs)
        given = [x, *layer.parameters()]
        found = (torch.autograd.grad(y[0].sum() + y[1][0].sum(), given) for y in (ours, theirs))
        assert_close(*found, atol=1e-4, rtol=1e-4)
    assert graphs_made() == before + 1


def test_another_backend_still_gets_pytorchs_own_recurrent_layers():
    layer, x = nn.LSTM(3, 4), torch.randn(3, 2, 3)
    y = torch.compile(layer, backend="aot_eager")(x)[0]
    assert_close(compiled(lambda x: layer(x))(x)[0], y)
    y.sum().backward()
    assert layer.weight_hh_l0.grad.any()


def lacking(x):
    return torch.special.i0e(x * 2).sum() + torch.fft.fft(x + 1).abs().sum() + x.exp().sum()


def test_ops_that_it_lacks_run_in_pytorch_with_one_notice():
    with pytest.warns(FallbackWarning) as notices:
        agrees(lacking, torch.rand(6).requires_grad_(), strict=False)
    [notice] = notices
    assert all(op in str(notice.message) for op in ("i0e", "i1e", "_fft_r2c", "complex64"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "aten._fft_r2c.*aten.special_i0e"), ({"fast": True}, "no option 'fast'")],
)
def test_strict_and_unknown_options_are_errors(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lacking, **options)(torch.rand(6))


def test_another_device_falls_back():
    with pytest.warns(FallbackWarning, match="device meta"):
        assert compiled(lambda x: x.exp(), strict=False)(torch.ones(3, device="meta")).is_meta


def test_a_fallback_sees_saved_tensors_with_the_strides_that_were_traced():
    def function(x, w):
        return torch.special.i0e(functional.conv2d(x, w).exp()).flatten(1)

    with pytest.warns(FallbackWarning):
        agrees(
            function,
            torch.rand(2, 3, 5, 5),
            (torch.randn(16, 3, 3, 3) / 9).requires_grad_(),
            strict=False,
        )


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_a_size_that_pytorch_finds_in_the_data_is_a_dim():
    def function(x):
        return (x[x > 0] * x.max().item()).cumsum(0)

    run = compiled(function, strict=False)
    with pytest.warns(FallbackWarning):
        run(torch.ones(4))
    for x in torch.tensor([[1.0, -1, 2, 3], [-1, -1, -1, 5], [-1, -1, -1, -1]]):
        assert_close(run(x), function(x))


@pytest.mark.parametrize(
    ("function", "index"),
    [
        (lambda x, i: x[i], 3),
        (lambda x, i: functional.embedding(i, x), -1),
        (lambda x, i: x.index_select(0, i), -1),
        (lambda x, i: x.gather(0, i[None]), 3),
        (lambda x, i: x.index_add(0, i, x[:1]), -1),
        (lambda x, i: functional.cross_entropy(x[:1], i), 4),
        (lambda x, i: i // i, 0),
    ],
)
def test_bad_values_raise_as_in_pytorch(function, index):
    arguments = torch.ones(3, 4), torch.tensor([index])
    with pytest.raises((IndexError, RuntimeError)) as theirs:
        function(*arguments)
    with pytest.raises(theirs.type) as ours:
        compiled(function)(*arguments)
    assert isinstance(ours.value, gx.GraphError)
    assert "test_compile.py" in str(ours.value)


INTEGERS = torch.tensor([-7, -1, 0, 5, 300])
FLOATS = torch.tensor([-300.7, -1.5, -0.0, 2.5, 1e10, torch.inf, torch.nan])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (
            lambda x: [x / 2, x // -2, x % -3, x.fmod(-3), x.div(-2, rounding_mode="trunc")],
            INTEGERS,
        ),
        (
            lambda x: [x.byte() + 200, x.byte() - 9, x.char() * x.byte(), x * 0.5, x**2, x > 0.5],
            INTEGERS,
        ),
        (
            lambda x: [x.bool() + x.bool(), x.bool().sum(), x.short().cumsum(0), x.byte().any()],
            INTEGERS,
        ),
        (lambda x: [x.int(), x.long(), x[:4].byte(), x[:4].char(), x.bool(), x.half()], FLOATS),
        (
            lambda x: [x.sign(), x.round(), x.relu(), x.clamp(1, 0), x // 2, x.signbit()[:-1]],
            FLOATS,
        ),
        (lambda x: [x.half() * 1e-9, x.bfloat16() + x.double()[0], x.half() / x], FLOATS),
        (lambda x: [*x.max(0), x.argmin(), *x.sort(descending=True), *x.median(0)], FLOATS),
        (
            lambda x: [*x.max(0), *x.cummin(0), *x.mode(0), x.argsort()],
            torch.tensor([2, 1, 2, 1, 1]),
        ),
        (
            lambda x: [x.sum(0), x.prod(0), x.mean(0), x.all(0), x.logsumexp(0), x.T @ x],
            torch.ones(0, 2),
        ),
    ],
)
def test_where_numpy_differs_the_answer_is_pytorchs(function, x, backend):
    agrees(function, x, backend=backend)


def test_heads_may_be_symbolic():
    def function(q, k, mask):
        return functional.scaled_dot_product_attention(q, k, k * 2, mask, enable_gqa=True)

    q, k = torch.randn(3, 4, 5, 8, requires_grad=True), torch.randn(3, 2, 7, 8, requires_grad=True)
    agrees(function, q, k, torch.randn(5, 7), dynamic=True)


def test_a_filled_index_may_count_from_the_end():
    x = torch.randn(3, 4, requires_grad=True)
    agrees(lambda x, i: x.index_fill(0, i, 2.0), x, torch.tensor([-1, 0]))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_pytorchs_own_transformer(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[5], [2], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        masked = layer(x, causal), layer(x, None, padding), layer(x, causal, padding)
        return layer(x), masked, layer.self_attn(x, x, x, padding)

    with torch.no_grad():
        agrees(function, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.binary_cross_entropy(x, x / 2),
        torch.bernoulli,
        lambda x: x.half().masked_fill(x > 0, -1e9),
    ],
)
def test_what_pytorch_refuses_is_no_value(function):
    for run in function, compiled(function):
        with pytest.raises(RuntimeError):
            run(torch.full((3,), 1.5))


@pytest.mark.parametrize("kind", [nn.GRU, nn.RNN])
def test_a_recurrent_layer_under_autocast_has_the_dtype_of_eager_mode(kind):
    layer, x = kind(3, 4), torch.randn(5, 2, 3)
    with torch.autocast("cpu"):
        assert_close(compiled(lambda x: layer(x))(x), layer(x), atol=0.03, rtol=0)
