"""What the cuda backend does where it cannot run."""

import subprocess
import sys

import pytest

import graphcore as gx
from graphcore.backends.cuda import CudaBackend, device, nvrtc
from graphcore.cli import main

MODEL = "import graphcore as gx\ndef build(): return gx.exp(gx.Graph().input('x', ('n',)))"


@pytest.fixture
def pycuda(tmp_path, monkeypatch):
    """Replaces PyCUDA by a package whose driver module has the given text, or by nothing."""

    def install(text=None):
        (tmp_path / "pycuda").mkdir()
        (tmp_path / "pycuda" / "__init__.py").touch()
        if text:
            (tmp_path / "pycuda" / "driver.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    for name in "pycuda", "pycuda.driver":
        monkeypatch.setitem(sys.modules, name, None)  # So that what is there now is put back.
        del sys.modules[name]
    monkeypatch.setattr(device, "_device", None)
    monkeypatch.setattr(device, "_opener", None)
    return install


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        (None, r"needs PyCUDA; .*pip install '\.\[cuda\]'"),
        ("raise ImportError('libcuda.so.1: no')", r"\(libcuda.so.1: no\); install the driver"),
        (
            "Error, MemoryError = KeyError, MemoryError\ndef init(): raise Error",
            "no GPU .*gives no reason.* nvidia-smi",
        ),
    ],
)
def test_compile_says_what_is_missing_before_any_pass(pycuda, driver, message):
    pycuda(driver)
    g = gx.Graph()
    with pytest.raises(gx.BackendError, match=message):
        g.compile(g.input("x", (2,)) + 1, backend="cuda", passes=[gx.Pass(pytest.fail)])


def test_the_listing_says_why_it_is_unusable(pycuda, capfd):
    pycuda()
    with pytest.raises(SystemExit):
        main(["backends"])
    assert "unusable: the cuda backend needs PyCUDA" in capfd.readouterr().out


def test_without_nvrtc_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    nvrtc._library.cache_clear()
    with pytest.raises(gx.BackendError, match=r"needs NVRTC .*\[cuda\]"):
        nvrtc.version()


def test_dump_needs_neither_pycuda_nor_nvrtc(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    script = "import sys; sys.modules.update(pycuda=None, cuda=None); import graphcore.cli.__main__"
    arguments = ["dump", f"{tmp_path}/model.py:build", "--backend", "cuda", "--stage", "code"]
    text = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert text.startswith("// kernel 0: exp\n")
    assert "threadIdx.x" in text


def test_a_scalar_op_is_refused_by_name():
    @gx.scalar_op
    def halve(x: float) -> float:
        return x / 2

    g = gx.Graph()
    module = g.compile(halve(g.input("x", (2,))), backend="numpy").module
    with pytest.raises(gx.BackendError, match="cannot run 'halve'"):
        CudaBackend().kernels(module)
