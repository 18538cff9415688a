"""A bad model gets one clear line, and reads nothing outside its folder."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, save

import graphcore as gx
from graphcore.formats.errors import FormatError
from graphcore.formats.onnx import external_data, load_onnx
from tests.formats.onnx.models import load, model, run

SCALED = "(float[2] x) => (float[2] y) { y = Mul(x, w) }"


def assert_refused(source, match):
    with pytest.raises(gx.GraphError, match=match) as caught:
        load_onnx(source)
    assert "\n" not in caught.value.message


@pytest.mark.parametrize(
    ("nodes", "match"),
    [
        ("a = Add(x, y) y = Neg(a)", "has a cycle"),
        ("y = Neg(y)", "has a cycle: 'y' depends on itself"),
        ("y = Neg(nowhere)", "nothing defines the value 'nowhere'"),
        ("z = Neg(x)", "the output 'y': nothing defines"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("x = Neg(i) y = Abs(x)", "'x' is defined twice"),
        ("y = Add(x, i)", r"Add 'y': f32\[2\] and i64\[1\] must have one dtype"),
        ("y = Sqrt(i)", "the input X cannot be i64"),
        ("y = Neg(i)", "declared as float32, but is i64"),
        ("y = Add(x)", "cannot take 1 inputs"),
        ('y = Add(x, "")', "the input B is missing"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' must be of the type int"),
        ("y = Softmax<dim = 1>(x)", "has no attribute 'dim'"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Softmax<axis = 4>(x)", "axis 4 is out of range"),
        ("y = Reshape(x, i)", "cannot make"),
        ("y = ConstantOfShape(i)", "the size of a tensor in bytes is .* the limit"),
        ("y = Unsqueeze(x, many)", "the rank is 41, and the limit is 32"),
        ("y = Cast<to = 8>(x)", "the element type string is not supported"),
        ("y = Cast<to = 999>(x)", "999 is not an element type"),
        (
            "a = ImageDecoder(x) b = own.Thing(a) y = MaxRoiPool(b, b)",
            r"supported: ImageDecoder, MaxRoiPool, own\.Thing$",
        ),
        (
            'n = Squeeze(i) y = Loop(n, "", x) '
            "<body = b (t, c, v) => (c, w) {w = Concat<axis = 0>(v, v)}>",
            "the number of nodes is",
        ),
    ],
)
def test_bad_nodes(nodes, match):
    text = f"(float[2] x) => (float[2] y) {{ {nodes} }}"
    assert_refused(model(text, i=[2**50], many=np.arange(40)), match)


@pytest.mark.parametrize(("opset", "match"), [(999, "needs opset 999"), (3, "cannot convert it")])
def test_opsets_out_of_range(opset, match):
    assert_refused(model("(float[2] x) => (float[2] y) { y = Erf(x) }", opset), match)


def chain_of_functions(length, calls):
    text = "(float x) => (float y) { y = own.F0(x) }"
    for at in range(length):
        callee = f"own.F{at + 1}" if at + 1 < length else "Neg"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        text += f'<domain: "own", opset_import: ["": 18]> F{at} (v0) => (v{calls}) {{ {body} }}'
    return text


def test_functions_cannot_recurse_nest_or_multiply_without_end():
    assert_refused(model(chain_of_functions(2, 1).replace("Neg", "own.F0")), "calls itself")
    assert_refused(model(chain_of_functions(40, 1)), "the depth of subgraphs and functions")
    assert_refused(model(chain_of_functions(20, 4)), "the number of nodes")
    assert run(load(chain_of_functions(3, 3)), x=1.0) == -1


def test_a_dim_expression_cannot_grow_without_end():
    steps = " ".join(f"a{i} = Add(v{i}, m) v{i + 1} = Mul(a{i}, a{i})" for i in range(40))
    text = f"(float[n] x, float[m] z) => (y) {{ v0 = Shape(x) m = Shape(z) {steps} "
    g = load(text + "y = ConstantOfShape(v40) }")
    assert g.outputs["y"].shape[0].name in g.core.tensors.binders


@pytest.mark.parametrize(
    ("dims", "match"),
    [([3], "needs 12 bytes, and there are 8"), ([-2], "negative"), ([2**40] * 2, "the limit")],
)
def test_an_initializer_must_be_as_large_as_it_says(dims, match):
    proto = model(SCALED, w=[1.0, 2])
    proto.graph.initializer[0].dims[:] = dims
    assert_refused(proto, f"the initializer 'w': .*{match}")


def test_every_truncation_and_foreign_files_are_refused(tmp_path):
    proto, path = model(SCALED, w=[1.0, 2]), tmp_path / "model.onnx"
    del proto.opset_import[1]
    data = proto.SerializeToString()
    for content in [*(data[:n] for n in range(len(data))), b"PK\x03\x04" * 9, b'{"a": 1}\n']:
        path.write_bytes(content)
        assert_refused(path, "model.onnx: .*not an ONNX model")
    assert_refused(tmp_path / "missing.onnx", "cannot read")
    assert_refused(tmp_path, "it is a folder")


def test_damaged_bytes_load_or_raise_our_errors(tmp_path):
    text = """(float[n, 1, 4] x) => (float[n, ?] y) {
        a = Conv<pads = [1, 1], strides = [2]>(x, w) b = MaxPool<kernel_shape = [2]>(a)
        s = Shape<end = 1>(b) t = Concat<axis = 0>(s, rest) c = Reshape(b, t) y = Softsign(c)
    }"""
    data = model(text, w=np.ones((2, 1, 3)), rest=[-1]).SerializeToString()
    rng, path, messages = np.random.default_rng(0), tmp_path / "model.onnx", []
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            load_onnx(path)
        except gx.GraphError as error:
            messages.append(error.message)
    assert len(messages) > 200
    assert all(message.isprintable() for message in messages)


def with_external_data(folder, location, **entries):
    proto = model(SCALED)
    weight = proto.graph.initializer.add(name="w", dims=[2], data_type=TensorProto.FLOAT)
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "parts").mkdir(parents=True)
    for name in "outside.bin", "model/parts/w.bin":
        np.array([1, 2, 3], "<f4").tofile(tmp_path / name)
    return tmp_path / "model"


def test_external_data_is_read_at_its_offset(folder):
    path = with_external_data(folder, "parts/w.bin", offset=4, length=8)
    assert_array_equal(run(load_onnx(path), x=[1, 1]), [2, 3])


def test_external_data_serves_constants_too(tmp_path):
    proto = model("() => (float[2] y) {}")
    value = helper.make_tensor("c", TensorProto.FLOAT, [2], np.float32([4, 5]).tobytes(), raw=True)
    proto.graph.node.append(helper.make_node("Constant", [], ["y"], value=value))
    path = tmp_path / "model.onnx"
    save(proto, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert_array_equal(run(load_onnx(path)), [4, 5])
    with pytest.raises(FormatError, match="must be loaded by its path"):
        load_onnx(proto)


def test_external_data_stays_in_the_folder(folder):
    for location in "../outside.bin", folder.parent / "outside.bin":
        assert_refused(with_external_data(folder, location), "outside the model's folder")


@pytest.mark.posix
def test_nor_does_a_link_lead_out_of_it(folder):
    (folder / "link.bin").symlink_to(folder.parent / "outside.bin")
    (folder / "up").symlink_to(folder.parent)
    for location in "link.bin", "up/outside.bin":
        assert_refused(with_external_data(folder, location), "outside the model's folder")


@pytest.mark.posix
def test_a_model_and_its_data_may_both_be_links_into_a_cache(folder):
    snapshot = folder.parent / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_data(folder / "parts", "data"))
    (snapshot / "data").symlink_to(folder / "parts" / "w.bin")
    assert_array_equal(run(load_onnx(snapshot / "model.onnx"), x=[1, 1]), [1, 2])


@pytest.mark.parametrize(
    ("location", "entries", "match"),
    [
        ("parts/w.bin", {"offset": 8}, "runs past the end"),
        ("parts/w.bin", {"offset": -4}, "the offset '-4'"),
        ("parts/w.bin", {"length": 2**60}, "needs 8 bytes"),
        ("parts", {}, "it is a folder"),
        ("gone.bin", {}, "cannot read"),
        ("a\0b", {}, "has the location"),
    ],
)
def test_bad_external_data(folder, location, entries, match):
    assert_refused(with_external_data(folder, location, **entries), match)


def test_equal_ranges_are_shared_and_overlaps_are_bounded(folder, monkeypatch):
    monkeypatch.setattr(external_data, "MAX_REREAD_BYTES", 0)
    path = with_external_data(folder, "parts/w.bin")
    proto = onnx.load(path, load_external_data=False)
    twin = proto.graph.initializer.add()
    twin.CopyFrom(proto.graph.initializer[0])
    twin.name = "twin"
    path.write_bytes(proto.SerializeToString())
    g = load_onnx(path)
    assert g.tensor("twin").node is g.tensor("w").node

    twin.external_data.add(key="offset", value="4")
    path.write_bytes(proto.SerializeToString())
    assert_refused(path, "the arrays overlap: they take 16 bytes from files of 12")
