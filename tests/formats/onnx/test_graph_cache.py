"""A file that was loaded before gives the same graph unbuilt, and a changed one never does."""

import numpy as np
import onnx
import pytest

import graphcore as gx
from graphcore.formats.onnx import building, graph_cache, load_onnx
from graphcore.formats.untying import untied_from
from graphcore.language.tensor import slot_of
from graphcore.runtime import disk_cache, module_cache
from tests.backends.numba.llvm.test_cache import DAMAGE
from tests.formats.onnx.models import model
from tests.processes import finished, started

TEXT = """(float[n, 40] x, float unread) => (float[n, m] y) {
    a = MatMul(x, w)
    b = Mul(a, ones)
    c = Add(b, ones)
    table = Cast<to = 1>(codes)
    d = MatMul(c, table)
    y = Resize<mode = "nearest">(d, , scales)
}"""
X = np.linspace(0, 1, 80, dtype=np.float32).reshape(2, 40)


def saved(path, seed=0, **options):
    rng = np.random.default_rng(seed)
    weights = {"w": rng.normal(size=(40, 130)), "codes": rng.integers(-9, 9, (130, 50), np.int8)}
    others = {"ones": np.ones(130), "scales": [1.0, 2.0], "spare": [1.0, 2.0]}
    onnx.save(model(TEXT, **weights, **others), path, **options)
    return weights


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(module_cache, "MIN_NODES", 0)
    saved(path := tmp_path / "model.onnx")
    return path


@pytest.fixture
def builds(monkeypatch):
    found, build = [], building.build_graph
    monkeypatch.setattr(building, "build_graph", lambda *given: found.append(1) or build(*given))
    return found


def result(graph):
    return graph.compile(backend="numpy")(x=X)["y"]


def facts(graph, tmp_path):
    """All that a user can tell of it."""
    graph.save(tmp_path / "graph.gx")
    slots = {name: slot_of(x, "test") for name, x in gx.state_dict(graph).items()}
    return {
        "text": (tmp_path / "graph.gx").read_text(),
        "inputs": list(graph.inputs),
        "named": {name: (x.spec, x.node.source) for name, x in graph.core.tensors.named.items()},
        "slots": [(k, s.trainable, s.pinned, s in untied_from) for k, s in slots.items()],
        "result": result(graph).tobytes(),
    }


def test_a_hit_is_the_same_graph(path, builds, tmp_path):
    built, found = (facts(gx.load(path), tmp_path) for _ in range(2))
    assert (builds, found) == ([1], built)
    assert any(pinned for _, _, pinned, _ in built["slots"])
    assert any(untied for *_, untied in built["slots"])


def test_its_untied_weights_train_apart_and_other_graphs_not_at_all(path):
    first, second = gx.load(path), gx.load(path)
    before, one = result(first), gx.state_dict(second)["ones"]
    second.compile([], updates={one: one + 1})()
    values = {k: set(x.get()) for k, x in gx.state_dict(second).items() if k.startswith("ones")}
    assert sorted(map(tuple, values.values())) == [(1,), (2,)]
    np.testing.assert_array_equal(result(first), before)
    np.testing.assert_array_equal(result(gx.load(path)), before)


def test_a_file_with_other_weights_and_the_same_size_and_date_is_a_miss(path, builds):
    before, status = result(gx.load(path)), path.stat()
    weights = saved(path, seed=1)
    graph_cache.os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    graph = gx.load(path)
    np.testing.assert_array_equal(gx.state_dict(graph)["w"].get(), weights["w"].astype("f4"))
    assert (len(builds), (result(graph) == before).all()) == (2, False)


def test_a_file_that_is_replaced_while_it_is_read_is_a_miss(path, builds, monkeypatch):
    gx.load(path)
    read = disk_cache.read

    def overwriting(key):
        saved(path, seed=1)
        graph_cache.os.utime(path, (0, 0))
        return read(key)

    monkeypatch.setattr(disk_cache, "read", overwriting)
    np.testing.assert_array_equal(result(gx.load(path)), result(load_onnx(onnx.load(path))))


def test_external_data_is_read_each_time(path):
    external = {"save_as_external_data": True, "location": "data"}
    for seed in 0, 1:
        path.with_name("data").unlink(missing_ok=True)
        weights = saved(path, seed, **external)
        assert gx.state_dict(gx.load(path))["w"].get()[0, 0] == np.float32(weights["w"][0, 0])


def test_other_options_are_a_miss(path):
    gx.load(path)
    assert len(gx.state_dict(load_onnx(path, untie=False))) < len(gx.state_dict(gx.load(path)))
    assert result(load_onnx(path, {"scales": [1, 3]})).shape == (2, 150)
    assert result(gx.load(path)).shape == (2, 100)


def test_a_damaged_entry_is_a_miss(path, builds):
    expected = result(gx.load(path))
    for count, damage in enumerate(DAMAGE.values(), 2):
        for entry in disk_cache.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        np.testing.assert_array_equal(result(gx.load(path)), expected)
        assert len(builds) == count


def test_large_arrays_stay_in_the_file(path):
    gx.load(path)
    [entry] = disk_cache.entries()
    for array in saved(path).values():
        own = array if array.dtype == np.int8 else array.astype("f4")
        assert own.tobytes()[:64] not in entry.read_bytes()


def test_a_file_whose_weights_are_not_plain_bytes_leaves_no_entry(path):
    proto = onnx.load(path)
    [codes] = (tensor for tensor in proto.graph.initializer if tensor.name == "codes")
    values = onnx.numpy_helper.to_array(codes)
    codes.CopyFrom(onnx.helper.make_tensor("codes", codes.data_type, values.shape, values.ravel()))
    onnx.save(proto, path)
    gx.load(path)
    assert not disk_cache.entries()


def test_a_warm_start_does_not_import_onnx(path, tmp_path):
    script = "import sys, graphcore as gx; gx.load(sys.argv[1]); print('onnx' in sys.modules)"
    runs = (finished(started(script, path, GRAPHCORE_CACHE_DIR=tmp_path))[0] for _ in range(2))
    assert list(runs) == ["True\n", "False\n"]


def test_a_weight_is_found_among_many_that_start_alike(path, builds):
    weights = {f"a{at}": np.zeros(200) for at in range(20)} | {"w": np.r_[np.zeros(1100), 7]}
    text = f"(float[n] x) => (y) {{ y = Concat<axis = 0>(x, {', '.join(weights)}) }}"
    onnx.save(model(text, **weights), path)
    for _ in range(2):
        assert load_onnx(path).compile(backend="numpy")(x=[1])["y"].sum() == 8
    assert len(builds) == 1
