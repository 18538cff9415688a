"""NVRTC, and the cubins that it leaves on disk."""

import pytest

import graphcore as gx
from graphcore.backends.cuda import nvrtc

pytestmark = pytest.mark.one_order

SOURCE = 'extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }'


def test_only_what_is_missing_or_damaged_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path))
    calls, compiled = [], nvrtc.compiled
    monkeypatch.setattr(
        nvrtc, "compiled", lambda *given: calls.append(given[1]) or compiled(*given)
    )
    cubin = nvrtc.cubin(SOURCE, "sm_80")
    entry, source = sorted((tmp_path / "kernels").iterdir())
    source.unlink()
    assert nvrtc.cubin(SOURCE, "sm_80") == cubin
    assert (calls, source.read_text()) == (["sm_80"], SOURCE)
    entry.write_bytes(entry.read_bytes()[:-100])
    assert nvrtc.cubin(SOURCE, "sm_80") == cubin != nvrtc.cubin(SOURCE, "sm_90")
    assert calls == ["sm_80", "sm_80", "sm_90"]


def test_an_error_shows_what_the_compiler_said():
    with pytest.raises(gx.BackendError, match=r"(?s)for sm_80.*\"oops\" is undefined"):
        nvrtc.compiled(SOURCE.replace("= 1", "= oops"), "sm_80")
