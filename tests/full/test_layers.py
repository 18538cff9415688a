"""Every layer against PyTorch's: names, initial weights, values, gradients and statistics."""

import inspect
from typing import NamedTuple

import numpy as np
import pytest
import torch

import graphcore as gx
from graphcore import nn
from graphcore.language.snapshot import flatten


class Case(NamedTuple):
    name: str
    arguments: tuple
    options: dict
    inputs: list
    """Shapes of floats, or arrays. The size 3 is symbolic."""
    keywords: dict
    """Further arguments of the call, as arrays or plain values."""


CASES = []


def layer(name, *arguments, on, call=None, **options):
    inputs = on if isinstance(on, list) else [on]
    CASES.append(Case(name, arguments, options, inputs, call or {}))


def hidden(*shape):
    """A mask that leaves each query its first key."""
    return (np.random.default_rng(shape).random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


for name in "ReLU", "ReLU6", "ELU", "GELU", "SiLU", "Mish", "Hardswish", "Sigmoid", "Tanh":
    layer(name, on=(3, 4, 5))
for name in "Identity", "Flatten":
    layer(name, on=(3, 4, 5))
for name, argument in ("LeakyReLU", 0.2), ("Softplus", 2), ("Softmax", 1), ("LogSoftmax", 0):
    layer(name, argument, on=(3, 4, 5))
layer("Flatten", 0, 1, on=(3, 4, 5))
layer("Unflatten", 1, (2, -1), on=(3, 4, 5))
layer("Dropout", 0.0, on=(3, 4))
layer("Linear", 5, 7, on=(3, 4, 5))
layer("Embedding", 6, 5, on=np.array([[0, 5, 2], [2, 2, 1]]), padding_idx=1)
layer("LayerNorm", 5, on=(3, 4, 5))
layer("LayerNorm", (4, 5), on=(3, 4, 5), bias=False)
layer("LayerNorm", (4, 5), 0.1, False, on=(3, 4, 5))
layer("RMSNorm", 5, on=(3, 4, 5))
layer("RMSNorm", (4, 5), 0.1, False, on=(3, 4, 5))
layer("GroupNorm", 2, 4, on=(3, 4, 5, 2))
layer("BatchNorm1d", 4, on=(3, 4), momentum=0.3, affine=False)
layer("BatchNorm1d", 4, on=(3, 4), track_running_stats=False)
for rank in 1, 2, 3:
    signal = (3, 4, *(5, 6, 7)[-rank:])
    layer(f"BatchNorm{rank}d", 4, on=signal)
    layer(f"Conv{rank}d", 4, 6, 3, 2, 1, 1, 2, on=signal)
    layer(f"ConvTranspose{rank}d", 4, 6, 3, 2, 1, 1, 2, on=signal)
    for pool in "MaxPool", "AvgPool":
        layer(f"{pool}{rank}d", 3, 2, 1, ceil_mode=True, on=signal)
        layer(f"Adaptive{pool}{rank}d", 2, on=signal)
for mode in "reflect", "replicate", "circular":
    layer("Conv2d", 4, 2, (2, 3), padding="same", padding_mode=mode, bias=False, on=(3, 4, 5, 6))

SOURCE, TARGET = (5, 3, 8), (4, 3, 8)
MASKS = {"attn_mask": hidden(4, 5), "key_padding_mask": hidden(3, 5)}
layer("MultiheadAttention", 8, 2, on=[TARGET, SOURCE, SOURCE], call=MASKS)
layer("MultiheadAttention", 8, 4, bias=False, on=[(4, 8), (5, 8), (5, 8)])
layer(
    "MultiheadAttention",
    *(8, 2),
    kdim=6,
    vdim=7,
    batch_first=True,
    on=[(3, 4, 8), (3, 5, 6), (3, 5, 7)],
    call={"attn_mask": np.sin(np.arange(120.0)).reshape(6, 4, 5), "average_attn_weights": False},
)
LATER = np.triu(np.ones((4, 4), bool), 1)
ENCODING = {"src_mask": hidden(5, 5), "src_key_padding_mask": hidden(3, 5)}
DECODING = {"tgt_mask": LATER, "tgt_is_causal": True, "memory_key_padding_mask": hidden(3, 5)}
layer("TransformerEncoderLayer", 8, 2, 12, 0.0, on=SOURCE, call=ENCODING)
layer("TransformerEncoderLayer", 8, 2, 12, 0.0, "gelu", 1e-3, True, True, False, on=(3, 5, 8))
layer("TransformerDecoderLayer", 8, 2, 12, 0.0, on=[TARGET, SOURCE], call=DECODING)
layer("TransformerDecoderLayer", 8, 2, 12, 0.0, norm_first=True, on=[TARGET, SOURCE])

for name in "RNN", "GRU", "LSTM":
    layer(name, 8, 5, on=TARGET)
    layer(name, 8, 5, bias=False, on=(4, 8))
    state = np.sin(np.arange(60.0)).reshape(4, 3, 5)
    first = {"hx": (state, state**2) if name == "LSTM" else state}
    layer(name, 8, 5, 2, bidirectional=True, batch_first=True, on=(3, 4, 8), call=first)
layer("RNN", 8, 5, 2, "relu", on=TARGET)
layer("LSTM", 8, 5, 2, proj_size=2, bidirectional=True, on=TARGET)

STACKS = {"TransformerEncoder": [SOURCE], "TransformerDecoder": [TARGET, SOURCE]}
LLAMA = {"GroupedQueryAttention", "KVCache", "RotaryEmbedding"}


def test_the_table_has_every_layer():
    layers = {name for name in nn.__all__ if inspect.isclass(getattr(nn, name))}
    others = {"Module", "Sequential", *STACKS, *LLAMA}
    assert layers - {case.name for case in CASES} == others


def both(g, name, arguments, options):
    """Our layer and PyTorch's, in float64."""
    theirs, ours = getattr(torch.nn, name)(*arguments, **options).double(), getattr(nn, name)
    if "g" in inspect.signature(ours).parameters:
        return ours(g, *arguments, **options, dtype="float64"), theirs
    return ours(*arguments, **options), theirs


def as_torch(value):
    if isinstance(value, tuple):
        return tuple(map(as_torch, value))
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple) else [result]


def compare(g, ours, theirs, inputs, keywords, training):
    random = np.random.default_rng(0)
    for tensor in theirs.state_dict().values():
        low = 0.5 if tensor.ndim == 1 else -0.5  # A variance cannot be negative.
        tensor.copy_(torch.tensor(random.uniform(low, low + 1, tensor.shape)))
    variables = dict(ours.named_variables())
    assert list(variables) == list(theirs.state_dict())
    for name, tensor in theirs.state_dict().items():
        variables[name].set(tensor.numpy())

    arrays = [random.standard_normal(x) * 2 if isinstance(x, tuple) else x for x in inputs]
    fed = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    called = {name: as_torch(value) for name, value in keywords.items()}
    expected = leaves(theirs.train(training)(*fed, **called))
    cotangents = [random.standard_normal(x.shape) for x in expected]
    torch.autograd.backward(expected, as_torch(tuple(cotangents)))
    expected += [x.grad for x in (*fed, *theirs.parameters()) if x.requires_grad]

    shapes = [["n" if size == 3 else size for size in x.shape] for x in arrays]
    tensors = [g.input(f"x{at}", shapes[at], x.dtype) for at, x in enumerate(arrays)]
    results, _ = flatten(ours(*tensors, **keywords, training=training))
    wrt = [x for x in (*tensors, *ours.parameters()) if x.dtype.kind == "f"]
    store = gx.vjp(results, wrt, cotangents)
    found = g.compile([*results, *(store[x] for x in wrt)], inputs=tensors)(*arrays)

    found += [variable.get() for variable in variables.values()]
    for value, tensor in zip(found, [*expected, *theirs.state_dict().values()], strict=True):
        np.testing.assert_allclose(value, tensor.detach().numpy(), 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_gradients_and_statistics(case):
    for training in (True, False) if "BatchNorm" in case.name else (True,):
        g = gx.Graph(seed=0)
        compare(g, *both(g, *case[:3]), case.inputs, case.keywords, training)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", STACKS)
def test_stacks_with_their_dropout_off(name):
    g = gx.Graph(seed=0)
    blocks, (block, _) = zip(*(both(g, name + "Layer", (8, 2, 12), {}) for _ in "ab"), strict=True)
    our_norm, their_norm = both(g, "LayerNorm", (8,), {})
    ours, theirs = (
        getattr(nn, name)(blocks, our_norm),
        getattr(torch.nn, name)(block, 2, their_norm),
    )
    keywords = DECODING if "Decoder" in name else {"mask": hidden(5, 5)}
    compare(g, ours, theirs, STACKS[name], keywords, training=False)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("Linear", (300, 500), {}),
        ("Embedding", (300, 50), {"padding_idx": 0}),
        ("Conv2d", (8, 600, 3), {"groups": 2}),
        ("ConvTranspose2d", (8, 600, 3), {"groups": 2}),
        ("BatchNorm2d", (4,), {}),
        ("GroupNorm", (2, 4), {}),
        ("RMSNorm", (4,), {}),
        ("MultiheadAttention", (64, 4), {"kdim": 200}),
        ("TransformerDecoderLayer", (512, 4, 600), {}),
        ("LSTM", (30, 200, 2), {"proj_size": 50, "bidirectional": True}),
    ],
)
def test_variables_start_as_pytorchs_do(name, arguments, options):
    torch.manual_seed(0)
    ours, theirs = both(gx.Graph(seed=0), name, arguments, options)
    for (name, variable), tensor in zip(
        ours.named_variables(), theirs.state_dict().values(), strict=True
    ):
        found, expected = (np.quantile(x, [0.02, 0.3, 0.7, 0.98]) for x in (variable.get(), tensor))
        np.testing.assert_allclose(found, expected, atol=0.1 * np.ptp(expected), err_msg=name)


@pytest.mark.parametrize("factor", [0.29, 0.7, 1.15, 1 / 3])
def test_a_named_dim_is_interpolated_to_pytorchs_size(factor):
    y = nn.interpolate(gx.Graph().input("x", (1, 1, "n")), scale_factor=factor)
    program = y.graph.compile(y, backend="numpy")
    for n in range(10, 400, 10):
        x = torch.arange(float(n))[None, None]
        expected = torch.nn.functional.interpolate(x, scale_factor=factor)
        np.testing.assert_array_equal(program(x.numpy()), expected.numpy(), strict=True)
