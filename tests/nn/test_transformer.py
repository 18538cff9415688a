import numpy as np

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import assert_close, refused, sample


def test_the_weights_are_those_that_made_the_result():
    g, x = gx.Graph(seed=0), sample((2, 3, 4))
    layer = nn.MultiheadAttention(g, 4, 1, dropout=0.5, batch_first=True)
    padding = np.array([[False, True, False], [True, True, True]])
    values = x @ layer.in_proj_weight.get()[8:].T
    for training in False, True:
        both = layer(g.constant(x), key_padding_mask=padding, is_causal=True, training=training)
        result, weights = g.compile(both, backend="numpy")()
        assert_close(result, weights @ values @ layer.out_proj.weight.get().T)
        assert not np.triu(weights, 1).any()
        assert not weights[0, :, 1].any()
        assert not weights[1].any()
        assert np.allclose(weights[0].sum(-1), 1) != training


def test_a_causal_stack_does_not_look_ahead(backend):
    g = gx.Graph(seed=0)
    model = nn.TransformerDecoder([nn.TransformerDecoderLayer(g, 4, 2, 6)], nn.LayerNorm(g, 4))
    y = model(
        g.input("x", ("n", 4)), g.constant(sample((3, 4))), tgt_is_causal=True, training=False
    )
    program, x = g.compile(y, backend=backend), sample((5, 4))
    assert_close(program(x[:2]), program(x)[:2])


def test_a_mode_is_needed_only_with_dropout():
    g = gx.Graph()
    x = g.ones((3, 2, 4))
    assert nn.TransformerEncoderLayer(g, 4, 2, 6, dropout=0)(x).shape == x.shape
    with refused(TypeError, "MultiheadAttention: training must be True or False"):
        nn.TransformerEncoderLayer(g, 4, 2, 6)(x)


def test_bad_arguments():
    g = gx.Graph()
    layer, x = nn.MultiheadAttention(g, 4, 2), g.ones((3, 2, 4))
    with refused(ValueError, "MultiheadAttention: 4 features do not divide into 3 heads"):
        nn.MultiheadAttention(g, 4, 3)
    with refused(ValueError, r"MultiheadAttention: needs \[length, batch, 4\]"):
        layer(x, g.ones((3, 2, 5)))
    with refused(ValueError, r"MultiheadAttention: key_padding_mask must have the shape \[2, 3\]"):
        layer(x, key_padding_mask=np.ones((3, 2), bool))
    with refused(TypeError, "MultiheadAttention: attn_mask holds bools, or floats"):
        layer(x, attn_mask=np.ones((3, 3), int))
    with refused(TypeError, "TransformerEncoder: takes a list of layers"):
        nn.TransformerEncoder(nn.TransformerEncoderLayer(g, 4, 2), 6)
