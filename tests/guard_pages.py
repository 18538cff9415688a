"""Memory between pages that cannot be touched, so that a stray access is a crash."""

import ctypes
import mmap
import sys

import numpy as np

GUARD_BYTES = 1 << 20
"""A stray access may be a whole row or panel out. Pages that are never touched cost nothing."""

if sys.platform == "win32":
    _UNTOUCHABLE, _READ_ONLY, _WRITABLE = 1, 2, 8  # PAGE_NOACCESS, PAGE_READONLY, PAGE_WRITECOPY

    def _set_access(start, size, access):
        former = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(start, size, access, former)

else:
    _UNTOUCHABLE, _READ_ONLY, _WRITABLE = 0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
    _mprotect = ctypes.CDLL(None).mprotect

    def _set_access(start, size, access):
        assert _mprotect(start, size, access) == 0


class Fenced:
    """`count` blocks of `nbytes`, `pitch` apart. Each lies against a guard page at one end.

    The blocks start out as `fill`, and so does the rest of their pages.
    """

    def __init__(self, nbytes, at_end, fill=0, count=1):
        inner = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self.pitch, self._fill = inner + GUARD_BYTES, fill
        pages = mmap.mmap(-1, GUARD_BYTES + count * self.pitch, access=mmap.ACCESS_COPY)
        memory = np.frombuffer(pages, np.uint8)
        _protect(memory, _UNTOUCHABLE)
        self._pages = memory[GUARD_BYTES:].reshape(count, self.pitch)[:, :inner]
        for row in self._pages:
            _protect(row, _WRITABLE)
        self._pages[...] = fill
        start = (inner - nbytes) * at_end
        self.bytes = self._pages[0, start : start + nbytes]
        self.address = memory.ctypes.data + GUARD_BYTES + start
        self._margins = self._pages[:, :start] if at_end else self._pages[:, nbytes:]

    def freeze(self):
        """From now on, a write is a crash too."""
        for row in self._pages:
            _protect(row, _READ_ONLY)

    @property
    def is_intact(self):
        """Whether nothing was written beside a block, at the end that has no guard page."""
        return bool((self._margins == self._fill).all())


def fenced(array, at_end):
    """A copy of `array` such that to read past one end of it, or to write it, is to crash."""
    block = Fenced(array.nbytes, at_end)
    copy = block.bytes.view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    block.freeze()
    return copy


def _protect(memory, access):
    if memory.size:
        _set_access(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size), access)
