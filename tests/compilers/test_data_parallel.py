"""The pass that splits a batch over ranks: its all-reduces, its results, and what it refuses."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.compilers.data_parallel import buckets, data_parallel
from graphcore.errors import InvalidModuleError
from graphcore.ir.text.parser import parse_module
from tests.ranks import assert_as_one_process, compiled, cut, on_ranks
from tests.rewriting import assert_rewrites, assert_unchanged

RNG = np.random.default_rng(0)
BATCH = {"x": RNG.normal(size=(7, 4)).astype(np.float32), "y": np.array([2, 0, 1, 1, 3, 0, 0])}
UNEVEN = 4, 0, 3


def inputs():
    g = gx.Graph(seed=0)
    return g, g.input("x", ("batch", 4)), g.input("y", ("batch",), "int64")


def sgd(g, loss, clip=None):
    grads = gx.grad(loss, g.parameters())
    return optim.SGD(g.parameters(), lr=0.5).step(
        grads.clip_by_global_norm(clip) if clip else grads
    )


def test_sums_over_rows_share_a_bucket():
    assert_rewrites(
        data_parallel,
        before="""
        %x = input "x" : f32[batch, 3]
        %columns = sum %x {axes=[0]} : f32[3]
        %rows = sum %x {axes=[1]} : f32[batch]
        %total = sum %rows {axes=[0]} : f32[]
        return %columns, %total
        """,
        after="""
        %x = input "x" : f32[batch, 3]
        %columns = sum %x {axes=[0]} : f32[3]
        %rows = sum %x {axes=[1]} : f32[batch]
        %total = sum %rows {axes=[0]} : f32[]
        %bucket = all_reduce %columns, %total {combine="sum", turn=0} : (f32[3], f32[])
        %all_columns = result %bucket {index=0}
        %all_total = result %bucket {index=1}
        return %all_columns, %all_total
        """,
    )


def test_a_backend_with_one_array_a_node_gets_one_vector():
    inputs = '%a = input "a" : f32[3]\n%b = input "b" : f32[1, 2]\n'
    assert_rewrites(
        "inline",
        before=inputs
        + """
        %both = all_reduce %a, %b {combine="max", turn=0} : (f32[3], f32[1, 2])
        %all_b = result %both {index=1}
        return %all_b
        """,
        after=inputs
        + """
        %gap = full 0 : f32[13]
        %flat = reshape %b : f32[2]
        %bucket = concatenate %a, %gap, %flat {axis=0}
        %both = all_reduce %bucket {combine="max", turn=0} : f32[18]
        %part = slice %both {starts=[16], steps=[1]} : f32[2]
        %all_b = reshape %part : f32[1, 2]
        return %all_b
        """,
    )


@pytest.mark.parametrize("shared_keys", [False, True])
def test_attention_keeps_its_kernels_where_it_goes_row_by_row(shared_keys):
    """If the rows are queries, the gradient of the keys is a sum over them, and is decomposed."""
    g, x, _ = inputs()
    q = nn.Linear(g, 4, 4)(x) if shared_keys else nn.Linear(g, 4, 8)(x).reshape(-1, 2, 4)
    k = g.parameter("k", BATCH["x"]) if shared_keys else q * 2
    loss = gx.tanh(nn.attention(q, k, k)).mean()
    names = [node.op.name for node in compiled(g, [loss], sgd(g, loss))[0].nodes]
    assert [names.count(f"attention{x}") for x in ("", "_forward", "_gradient")] == [0, 1, 1]
    assert_as_one_process(g, [loss], sgd(g, loss), {"x": BATCH["x"]}, UNEVEN, "numba")


def test_an_all_reduce_is_never_merged_folded_or_dropped():
    assert_unchanged(
        ["simplify", "constant_folding", "cse", "dead_code"],
        """
        %one = constant [1.0, 2.0] : f32[2]
        %a = all_reduce %one {combine="sum", turn=0} : f32[2]
        %b = all_reduce %one {combine="sum", turn=1} : f32[2]
        %unread = all_reduce %one {combine="sum", turn=2} : f32[2]
        return %a, %b
        """,
    )


@pytest.mark.parametrize("numbers", [(1, 0), (0, 0)])
def test_a_sequence_that_cannot_be_kept_is_refused(numbers):
    with pytest.raises(InvalidModuleError, match="cannot run in the sequence"):
        parse_module(f"""
        %x = input "x" : f32[2]
        %a = all_reduce %x {{combine="sum", turn={numbers[0]}}} : f32[2]
        %b = all_reduce %a {{combine="sum", turn={numbers[1]}}} : f32[2]
        return %b
        """)


@pytest.mark.parametrize("passes", [None, []])
def test_a_clipped_step_is_that_of_the_whole_batch(backend, passes):
    """The first rank's targets count once or not at all, and the second has no rows."""
    g, x, y = inputs()
    logits = nn.Sequential(nn.Linear(g, 4, 5), nn.ReLU(), nn.Linear(g, 5, 4))(x)
    loss = nn.cross_entropy(logits, y, ignore_index=0)
    updates = sgd(g, loss, clip=0.1)
    for outcome in assert_as_one_process(
        g, [loss, logits], updates, BATCH, UNEVEN, backend, passes=passes
    ):
        (_, count), (_, gradients), commit = outcome.steps
        # Five parts, each on a cache line: the loss and four gradients, of which two take two.
        assert (count.size, -(-gradients.size // 16), commit) == (1, 7, "commit")


def penalised(g, x, y):
    layer = nn.Linear(g, 4, 4)
    return nn.mse_loss(layer(x), x) + gx.square(layer.weight).sum()


def tied(g, x, y):
    table = nn.Embedding(g, 4, 4)
    return nn.cross_entropy(gx.tanh(table(y) + x) @ table.weight.T, y, weight=[1, 2, 3, 4.0])


def attending(g, x, y):
    heads = nn.Linear(g, 4, 12)(x).reshape(-1, 1, 3, 4)
    return nn.attention(heads, heads, heads, causal=True).var(ddof=1)


def convolving(g, x, y):
    layers = nn.Conv2d(g, 1, 3, 3, padding=1), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(g, 3, 4)
    return nn.cross_entropy(nn.Sequential(*layers)(x.reshape(-1, 1, 2, 2)), y)


LOSSES = {
    "a penalty on the weights": penalised,
    "tied weights": tied,
    "attention": attending,
    "convolution": convolving,
    "a sum": lambda g, x, y: nn.cross_entropy(nn.Linear(g, 4, 4)(x), y, reduction="sum"),
    "a masked mean": lambda g, x, y: (nn.Linear(g, 4, 1)(x)[:, 0] * (y > 0)).sum() / (y > 0).sum(),
    "picked by arange": lambda g, x, y: nn.Linear(g, 4, 4)(x)[g.arange(x.shape[0]), y].mean(),
    "nll": lambda g, x, y: nn.nll_loss(nn.log_softmax(nn.Linear(g, 4, 4)(x)), y),
    "the worst row": lambda g, x, y: nn.Linear(g, 4, 2)(x).max(0).sum() + x.argmin(0).sum(),
    "two views": lambda g, x, y: gx.concatenate([nn.Linear(g, 4, 4)(x), x]).std(),
    "dropout": lambda g, x, y: nn.dropout(nn.Linear(g, 4, 9)(x), 0.5, training=True).mean(),
    "noise": lambda g, x, y: (nn.Linear(g, 4, 4)(x) * g.normal(x.shape, "float64")).mean(),
    "batch norm": lambda g, x, y: nn.mse_loss(nn.BatchNorm1d(g, 4)(x * x, training=True), x),
    "a histogram": lambda g, x, y: gx.square(
        g.parameter("p", x.shape[1] * [1.0]).at[y].add(1)
    ).sum(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_any_loss_is_that_of_the_whole_batch(loss):
    g, x, y = inputs()
    loss = LOSSES[loss](g, x, y)
    assert_as_one_process(g, [loss], sgd(g, loss), BATCH, UNEVEN)


def test_a_weight_that_is_used_often_is_sent_once():
    g, x, _ = inputs()
    layer = nn.Linear(g, 4, 4, bias=False)
    module, _ = compiled(g, [], sgd(g, layer(gx.tanh(layer(layer(x)))).sum()))
    assert [[part.shape for part in node.operands] for node in module.effects] == [[(4, 4)]]


def test_large_gradients_fill_several_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 2 * 4 * 4 * 4)
    g, x, _ = inputs()
    loss = nn.Sequential(*(nn.Linear(g, 4, 4, bias=False) for _ in range(5)))(x).sum()
    [outcome, *_] = assert_as_one_process(g, [], sgd(g, loss), BATCH, UNEVEN)
    assert [bucket.size // 16 for _, bucket in outcome.steps[:-1]] == [2, 2, 1]


def test_ranks_may_pad_to_lengths_of_their_own():
    g = gx.Graph(seed=0)
    ids = g.input("ids", ("batch", "length"), "int64")
    labels = g.input("labels", ("targets",), "int64")
    places = g.parameter("places", RNG.normal(size=(5, 3)).astype(np.float32))
    logits = nn.Embedding(g, 3, 3)(ids) + places[: ids.shape[1]]
    loss = nn.cross_entropy(logits.reshape(-1, 3), labels, ignore_index=-1)
    whole, updates = np.array([[1, 2, -1, -1], [0, 1, 2, 1]]), sgd(g, loss)
    shards = [{"ids": part % 3, "labels": part.ravel()} for part in (whole[:1, :2], whole[1:])]
    outcomes = on_ranks(g, [loss], updates, shards, backend="numpy")
    wanted = g.compile(loss, updates=updates, backend="numpy")(ids=whole % 3, labels=whole.ravel())
    for outcome in outcomes:
        np.testing.assert_allclose(outcome.outputs[0], wanted, rtol=1e-6)
        np.testing.assert_allclose(outcome.variables[places], places.get(), rtol=1e-5)


def test_halves_travel_as_float32():
    g = gx.Graph()
    module, _ = compiled(g, [g.input("x", ("batch", 2), "float16").max(0)], backend="numpy")
    assert [n.dtype for n in module.effects if n.attrs["combine"] == "max"] == [np.float32]


def test_the_whole_batch_has_to_have_enough_rows():
    g, x, _ = inputs()
    outcomes = on_ranks(g, [x.max()], None, cut(BATCH, 0, 0), backend="numpy")
    assert any("is empty: over all ranks" in str(outcome.outputs) for outcome in outcomes)


MIXING = {
    "pairs rows": lambda g, x, y: x @ x.T,
    "not a multiple": lambda g, x, y: x[1:],
    "from row to row": lambda g, x, y: x.cumsum(0),
    "by their places": lambda g, x, y: x[::-1],
    "other than arange": lambda g, x, y: x[y],
    "of particular rows": lambda g, x, y: x[0],
    "deals the rows": lambda g, x, y: x.reshape(4, -1),
    "name no sharded dim": lambda g, x, y: x + g.input("fixed", (9, 4))[: x.shape[0]],
    "a position from": lambda g, x, y: g.arange(9)[x.shape[0]],
    "would differ between ranks": lambda g, x, y: g.state("h", np.zeros((2, 4)), x.shape) + x,
}


@pytest.mark.parametrize("reason", MIXING)
def test_an_op_that_mixes_rows_is_refused(reason):
    g, x, y = inputs()
    with pytest.raises(gx.UsageError, match=f"cannot shard 'batch'.*{reason}") as caught:
        g.compile(MIXING[reason](g, x, y), shard="batch")
    assert caught.value.source.file == __file__


CUT_ACROSS = {
    "in one step": lambda x, n: x.reshape(2, -1),
    "in two steps": lambda x, n: (x.reshape(-1) * 2).reshape(4, -1),
    "by a slice": lambda x, n: gx.exp(x).reshape(-1)[:n],
    "once transposed": lambda x, n: gx.exp(x.T.reshape(-1)).reshape(-1, 4),
    "once joined": lambda x, n: gx.concatenate([x, -x]).reshape(-1, 8),
}


@pytest.mark.parametrize("how", CUT_ACROSS)
def test_a_flattened_batch_cannot_be_cut_across_its_rows(how):
    g, x, _ = inputs()
    with pytest.raises(gx.UsageError, match=r"cannot shard 'batch'.*cuts across the rows"):
        g.compile(CUT_ACROSS[how](x, x.shape[0]), shard="batch")


CUT_BETWEEN = {
    "rows first": lambda x, n: gx.exp(x.reshape(-1)).reshape(-1, 2)[:, 0],
    "rows last": lambda x, n: gx.exp(x.T.reshape(-1)).reshape(2, -1)[1],
    "joined": lambda x, n: gx.exp(gx.concatenate([x, -x])).reshape(2, n, 4)[1],
    "unlike parts": lambda x, n: gx.exp(gx.concatenate([x[:, 0], x.reshape(-1)]))[n:],
    "between fills": lambda x, n: gx.exp(
        gx.concatenate([x.graph.ones((n,)), x[:, :2].reshape(-1), x.graph.ones((n,))])
    )[n : 3 * n].reshape(n, 2),
    "a slice": lambda x, n: gx.exp(x.T.reshape(-1))[n : 3 * n],
}


@pytest.mark.parametrize("how", CUT_BETWEEN)
def test_a_flattened_batch_can_be_cut_between_its_rows(how):
    g, x, _ = inputs()
    loss = CUT_BETWEEN[how](nn.Linear(g, 4, 4)(x), x.shape[0]).mean()
    assert_as_one_process(g, [loss], sgd(g, loss), BATCH, UNEVEN)


def dropped(x):
    return nn.dropout(x, 0.5, training=True)


def heads_first(x):
    heads = x.reshape(-1, 2, 2, 1).transpose(1, 0, 2, 3)
    return nn.attention(heads, heads, heads, dropout_p=0.5)


def halves(x, n):
    noise = x.graph.uniform((2 * n, 4))
    return x * noise[:n] + noise[n:] ** 2


DRAWS = {
    "rows last": lambda x, n: dropped(x.T),
    "rows between": lambda x, n: dropped(gx.stack([x, -x, x * x])),
    "normal": lambda x, n: x.T * x.graph.normal((4, n), "float64"),
    "a draw alone": lambda x, n: x.graph.uniform((3, n, 2)).sum((0, 2)) * x.T,
    "a draw of no order": lambda x, n: x * x.graph.uniform((2, 3 * n)).max(1)[1],
    "transposed after": lambda x, n: x * x.graph.uniform((4, n)).T,
    "flattened, rows first": lambda x, n: dropped(x.reshape(-1)),
    "flattened, rows last": lambda x, n: dropped(x.T.reshape(-1, 1)),
    "flattened both ways": lambda x, n: gx.concatenate(
        [dropped(x.reshape(-1)), dropped(x.T.reshape(-1))]
    ),
    "drawn flat": lambda x, n: x.T * x.graph.uniform((4 * n,)).reshape(4, n),
    "joined": lambda x, n: dropped(gx.concatenate([x, x * x])),
    "joined, rows last": lambda x, n: dropped(gx.concatenate([x.T, -x.T], 1)),
    "unlike runs": lambda x, n: dropped(gx.concatenate([x[:, 0], x.reshape(-1)])),
    "joined with a fill": lambda x, n: dropped(gx.concatenate([x.graph.ones((n, 4)), x])),
    "joined after": lambda x, n: (
        gx.concatenate([x, x.graph.uniform((2 * n, 4))]).reshape(3, n, 4) * x
    ),
    "sliced after": halves,
    "padded": lambda x, n: dropped(gx.pad(x.T, ((1, 0), (0, 0))).reshape(-1)),
    "in a product": lambda x, n: x.T.reshape(-1) @ x.graph.uniform((4 * n, 2)),
    "attention": lambda x, n: heads_first(x),
    "arange": lambda x, n: x.T.reshape(-1) * x.graph.arange(4 * n) / 28,
    "argmax": lambda x, n: x * x.T.reshape(-1).argmax() / 28,
}


@pytest.mark.parametrize("how", DRAWS)
def test_positions_are_those_of_one_process_wherever_the_rows_lie(how):
    g, x, _ = inputs()
    loss = gx.tanh(DRAWS[how](nn.Linear(g, 4, 4)(x), x.shape[0])).mean()
    assert_as_one_process(g, [loss], sgd(g, loss), BATCH, UNEVEN)


def test_a_draw_over_two_sharded_dims_and_a_length_is_that_of_one_process(backend):
    g = gx.Graph(seed=0)
    a, b = g.input("a", ("time", "batch", 2)), g.input("b", ("time", "more", 2))
    both = dropped(gx.concatenate([a, b], 1).reshape(-1, 2))
    outputs = [gx.square(both).sum(0), nn.attention(*[a[:, :, None]] * 3, dropout_p=0.5).sum()]
    whole = {name: RNG.normal(size=(3, n, 2)).astype("f") for name, n in [("a", 5), ("b", 4)]}
    cuts = zip(np.split(whole["a"], [2, 2], 1), np.split(whole["b"], [0, 3], 1), strict=True)
    shards = [{"a": a.copy(), "b": b.copy()} for a, b in cuts]
    outcomes = on_ranks(g, outputs, None, shards, backend=backend, shard=["batch", "more"])
    wanted = g.compile(outputs, backend="numpy")(whole)
    for outcome in outcomes:
        for found, value in zip(outcome.outputs, wanted, strict=True):
            np.testing.assert_allclose(found, value, rtol=1e-5)


def test_rows_in_different_orders_cannot_be_paired():
    g, x, _ = inputs()
    with pytest.raises(gx.UsageError, match=r"cannot shard 'batch'.*in different orders"):
        g.compile(x.reshape(-1) * x.T.reshape(-1), shard="batch")


def test_rows_may_be_regrouped_by_sizes_that_only_a_call_shows_to_fit():
    g = gx.Graph()
    x = g.input("x", ("batch", "length"))
    rest = gx.exp(x[:, 1:].reshape(-1)).reshape(x.shape[0], x.shape[1] - 1)
    assert_as_one_process(g, [rest.sum(0)], None, {"x": BATCH["x"]}, UNEVEN)


@pytest.mark.parametrize(
    ("shard", "error", "message"),
    [
        ("rows", gx.UsageError, "no dim 'rows'; the graph has 'batch'"),
        (True, gx.DTypeError, "names a dim"),
        ([], gx.DTypeError, "names a dim"),
    ],
)
def test_shard_has_to_name_a_dim(shard, error, message):
    g, x, _ = inputs()
    with pytest.raises(error, match=message):
        g.compile(x.sum(), shard=shard)
