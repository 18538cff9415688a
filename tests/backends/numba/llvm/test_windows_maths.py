import ctypes
import sys

import pytest

from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.listing import ENTRY, Listing


@pytest.mark.skipif(sys.platform != "win32", reason="other systems have one C library")
@pytest.mark.parametrize("name", ["asin", "atan2", "floorf", "fmod", "pow"])
def test_maths_comes_from_pythons_c_library_though_an_older_one_is_loaded(name):
    assert ctypes.CDLL("msvcrt")[name]
    text = f"declare void @{name}()\ndefine ptr @{ENTRY}() {{ ret ptr @{name} }}"
    [loaded] = jit.load_all([Listing(text)])
    linked = ctypes.CFUNCTYPE(ctypes.c_void_p)(loaded.address)()
    assert linked == ctypes.cast(ctypes.CDLL("ucrtbase")[name], ctypes.c_void_p).value
