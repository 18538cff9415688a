import json
import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

import graphcore as gx
from graphcore import nn

WEIGHT, BIAS = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([7, 8])
BOTH = {"weight": WEIGHT, "bias": BIAS}
INDEX = "model.safetensors.index.json"


@pytest.fixture
def layer():
    return nn.Linear(gx.Graph(), 3, 2)


@pytest.fixture
def shards(tmp_path):
    save_file({"weight": WEIGHT}, tmp_path / "1.safetensors", {"format": "pt"})
    save_file({"bias": BIAS}, tmp_path / "2.safetensors")
    names = {"weight": "1.safetensors", "bias": "2.safetensors"}
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {"loss": np.nan}, "weight_map": names}))
    return tmp_path


def assert_loaded(layer):
    assert (layer.weight.get().tolist(), layer.bias.get().tolist()) == (WEIGHT.tolist(), [7, 8])


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: folder,
        lambda folder: str(folder / INDEX),
        lambda folder: sorted(folder.glob("*.safetensors")),
        lambda folder: {"weight": np.asfortranarray(WEIGHT), "bias": [7.0, 8.0]},
        lambda folder: {name: gx.Graph().state(name, x) for name, x in BOTH.items()},
    ],
)
def test_reads_each_kind_of_source(layer, shards, source):
    assert gx.load_weights(layer, source(shards)) == ([], [])
    assert_loaded(layer)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_pythons_numbers_take_the_variables_dtype(dtype):
    layer = nn.Linear(gx.Graph(), 1, 1, dtype=dtype)
    gx.load_weights(layer, {"weight": [[0.1]], "bias": [3]})
    assert (layer.weight.get(), layer.bias.get()) == (np.array(0.1, dtype), 3)


def test_a_folder_may_hold_one_file_of_any_name(layer, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"holds no \.safetensors file"):
        gx.load_weights(layer, tmp_path)
    save_file(BOTH, tmp_path / "a.safetensors")
    gx.load_weights(layer, tmp_path)
    assert_loaded(layer)
    save_file(BOTH, tmp_path / "b.safetensors")
    with pytest.raises(gx.UsageError, match=r"a.safetensors, b.safetensors; name one"):
        gx.load_weights(layer, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_an_index_as_windows_saves_it(layer, shards, encoding):
    (shards / INDEX).write_text((shards / INDEX).read_text(), encoding)
    gx.load_weights(layer, shards)
    assert_loaded(layer)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ('{"bias": "3.safetensors"}', r"cannot read .*3.safetensors: No such file"),
        ('{"bias": "1.safetensors"}', "'bias' is not in 1.safetensors, where the index puts it"),
        ('{"bias": "../2.safetensors"}', "which is no file in its folder"),
        ('{"bias": 2}', "which is no file in its folder"),
        pytest.param(
            '{"bias": "C:/2.safetensors"}',
            "which is no file in its folder",
            marks=pytest.mark.skipif(os.name != "nt", reason="only Windows has drives"),
        ),
        ('{"bias": "1.safetensors", "bias": "2.safetensors"}', "gives 'bias' twice"),
        ("[]", 'has no "weight_map"'),
        ("{", "is not a JSON index of shards: .*line 1"),
    ],
)
def test_refuses_a_bad_index(layer, shards, names, message):
    (shards / INDEX).write_text(f'{{"weight_map": {names}}}')
    with pytest.raises(gx.GraphError, match=message):
        gx.load_weights(layer, shards)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (save(BOTH)[:-1], "cut short"),
        (b"PK\x03\x04" + bytes(99), "it is a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["empty", "cut", "pickle", "pointer"],
)
def test_says_what_a_file_is_instead(layer, tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=f"file is not a safetensors file: .*{message}"):
        gx.load_weights(layer, tmp_path / "file")


def test_the_variable_does_not_share_the_sources_memory(layer):
    bias = BIAS.copy()
    gx.load_weights(layer, BOTH | {"bias": bias})
    bias[:] = 0
    assert_loaded(layer)


def test_without_strict_only_names_may_differ(layer):
    before = layer.weight.get()
    unmatched = gx.load_weights(layer, {"bias": BIAS, "other": BIAS}, strict=False)
    assert (unmatched.missing, unmatched.unexpected) == (["weight"], ["other"])
    with pytest.raises(gx.GraphError, match=r"'weight' must be .* the transpose of \[2, 3\]"):
        gx.load_weights(layer, {"bias": -BIAS, "weight": WEIGHT.T}, strict=False)
    assert (layer.weight.get().tolist(), layer.bias.get().tolist()) == (before.tolist(), [7, 8])


@pytest.mark.parametrize(
    "rename",
    [
        {"net.weight": "weight", "mask": None},
        lambda name: None if name == "mask" else name.removeprefix("net."),
    ],
)
def test_renames_and_drops(layer, rename):
    source = {"net.weight": WEIGHT, "bias": BIAS, "mask": BIAS}
    with pytest.raises(gx.GraphError, match=r"missing; the nearest name there is 'net.weight'"):
        gx.load_weights(layer, source)
    gx.load_weights(layer, source, rename=rename)
    assert_loaded(layer)


def test_transposes_the_matrices_that_it_is_told_to(layer):
    turned = {"w": WEIGHT.T, "bias": BIAS}
    with pytest.raises(gx.GraphError, match="'bias' is to be transposed, but is no matrix"):
        gx.load_weights(layer, BOTH, transpose=["bias"])
    with pytest.raises(TypeError, match="list of names"):
        gx.load_weights(layer, BOTH, transpose="weight")
    gx.load_weights(layer, turned, rename={"w": "weight"}, transpose=["weight"])
    assert_loaded(layer)


def test_two_arrays_cannot_have_one_name(layer, shards):
    with pytest.raises(gx.GraphError, match="'bias' and 'b' are both renamed to 'bias'"):
        gx.load_weights(layer, BOTH | {"b": BIAS}, rename={"b": "bias"})
    with pytest.raises(gx.GraphError, match=r"'bias' is in 2.safetensors, and in another"):
        gx.load_weights(layer, [shards, shards / "2.safetensors"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int8"])
def test_casts_only_when_told(layer, tmp_path, dtype):
    save_file({name: x.astype(dtype) for name, x in BOTH.items()}, tmp_path / "file")
    with pytest.raises(gx.GraphError, match="cast=True converts it"):
        gx.load_weights(layer, tmp_path / "file")
    gx.load_weights(layer, tmp_path / "file", cast=True)
    assert_loaded(layer)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int32", np.float32([1.5]), r"must be i32\[1\], but is f32\[1\]"),
        ("int8", np.int64([300]), "holds 300, which does not fit in int8"),
        ("float16", np.float32([1e5]), "too large for float16"),
        ("float32", np.ones(1, ml_dtypes.float8_e4m3fn), "F8_E4M3, which graphs cannot hold"),
    ],
)
def test_refuses_a_cast_that_loses_more_than_rounding(tmp_path, dtype, value, message):
    variable = gx.Graph().state("v", np.zeros(1, dtype))
    save_file({"v": value}, tmp_path / "file")
    with pytest.raises(gx.GraphError, match=message):
        gx.load_weights(variable.graph, tmp_path / "file", cast=True)
    assert variable.get() == 0


def test_a_tied_variable_needs_one_of_its_names_or_equal_values(layer):
    tied, odd = {"embed": layer.bias, "head": layer.bias}, np.float32([np.nan, 1])
    for source in {"embed": odd}, {"head": -odd}, {"embed": odd * 2, "head": odd * 2}:
        assert gx.load_weights(tied, source) == ([], [])
        assert layer.bias.get().tobytes() == next(iter(source.values())).tobytes()
    with pytest.raises(gx.GraphError, match="'embed' and 'head' are tied, but their values differ"):
        gx.load_weights(tied, {"embed": BIAS, "head": -BIAS})


@pytest.mark.parametrize("names", [["embed"], ["head"], ["embed", "head"]])
def test_a_name_that_the_file_ties_to_another_may_be_used_or_not(tmp_path, names):
    save_file({"embed": BIAS}, tmp_path / "file", {"head": "embed", "format": "pt"})
    g = gx.Graph()
    variables = [g.parameter(name, [0.0, 0.0]) for name in names]
    gx.load_weights(g, tmp_path / "file")
    assert all(variable.get().tolist() == [7, 8] for variable in variables)


def test_variables_that_share_a_dim_must_agree_on_it():
    g = gx.Graph()
    keys, values = (g.state(name, [1.0], ("n",)) for name in "kv")
    with pytest.raises(gx.GraphError, match=r"'v' must be f32\[n\].*'k' makes n = 2"):
        gx.load_weights(g, {"k": np.zeros(2, "float32"), "v": np.zeros(3, "float32")})
    assert keys.get().tolist() == values.get().tolist() == [1]


def test_batch_norms_count_may_be_absent():
    model = nn.Sequential(nn.BatchNorm1d(gx.Graph(), 1, affine=False))
    weights = {"0.running_mean": [2.0], "0.running_var": [3.0]}
    gx.load_weights(model, weights | {"0.num_batches_tracked": 7})
    assert gx.load_weights(model, weights | {"0.running_var": [4.0]}) == ([], [])
    assert [variable.get().item() for variable in gx.state_set(model)] == [7, 2, 4]


@pytest.mark.posix
@pytest.mark.parametrize("name", ["pipe.safetensors", "pipe.json"])
def test_does_not_wait_on_a_pipe(tmp_path, name):
    os.mkfifo(tmp_path / name)
    for load in gx.load_weights, lambda g, path: gx.load_checkpoint(path, g):
        with pytest.raises(gx.GraphError, match="not a regular file"):
            load(gx.Graph(), tmp_path / name)


def test_any_byte_but_0_is_true_and_the_graph_still_saves(tmp_path):
    odd, g = np.array([0, 1, 2, 255], np.uint8).view(bool), gx.Graph()
    loaded = g.state("loaded", np.zeros(4, bool))
    save_file({"loaded": odd}, tmp_path / "flags.safetensors")
    gx.load_weights(g, tmp_path / "flags.safetensors")
    g.save(tmp_path / "a.gxb", [loaded, g.state("given", odd), g.constant(odd)])
    for tensor in gx.load(tmp_path / "a.gxb").outputs.values():
        assert tensor.eval().view(np.uint8).tolist() == [0, 1, 1, 1]
