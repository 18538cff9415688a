"""Finds the C library's maths functions on Windows, where a process may have several C libraries.

The linker would take each from the one that was loaded last. That is often msvcrt.dll, which is
older than C99, so results would depend on what else the process has imported.
"""

from __future__ import annotations

import ctypes
import sys

_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fma fmod
    ldexp log log10 log1p log2 pow rint round sin sinh sqrt tan tanh trunc
"""


def _addresses() -> dict[str, int]:
    library = ctypes.CDLL("ucrtbase")  # Python's own, and NumPy's.
    names = (name + suffix for name in _FUNCTIONS.split() for suffix in ("", "f"))
    found = {name: getattr(library, name, None) for name in names}
    return {name: ctypes.cast(x, ctypes.c_void_p).value or 0 for name, x in found.items() if x}


ADDRESSES = _addresses() if sys.platform == "win32" else {}
"""Elsewhere there is one C library, and the linker finds it."""
