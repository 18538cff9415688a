"""Builds an export with a C compiler, and calls it through ctypes as any other language would."""

import ctypes
import os
import re
import subprocess
from ctypes import c_char_p, c_int64, c_size_t, c_void_p

import numpy as np

import graphcore as gx
from graphcore.backends.numba.export.interface import Status
from graphcore.ir.dtypes import as_dtype
from tests.processes import installed


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()
    return done.stdout


class Span(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("bytes", c_size_t)


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("dtype", c_char_p), ("bytes", c_size_t)),
        *(("rank", c_int64), ("shape", c_int64 * 32)),
    )

    def empty(self):
        return np.empty(self.shape[: self.rank], as_dtype(self.dtype.decode()))


class StatusError(Exception):
    """Its text is the status's name, and the message."""


def spans(arrays):
    return (Span * len(arrays))(*(Span(x.ctypes.data, x.nbytes) for x in arrays))


def listed(folder, kind):
    """Returns the names that the header's comments give for the enumerators of one kind."""
    return re.findall(rf'  GX_M_{kind}\w*, // "(.*)": ', (folder / "model.h").read_text())


class Library:
    def __init__(self, program, folder, threads=0, **options):
        gx.export(program, folder, name="m", **options)
        run(installed("make"), "-s", "libgx_m.so", cwd=folder)
        self.folder, self._library = folder, ctypes.CDLL(str(folder / "libgx_m.so"))
        self._library.gx_m_error.restype = c_char_p
        self.dims, self.state = listed(folder, "DIM"), listed(folder, "STATE")
        self.inputs, self.outputs = listed(folder, "INPUT"), listed(folder, "OUTPUT")
        self.model = self.create(folder / "model.weights", threads)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._library.gx_m_destroy(self.model)

    def call(self, name, *arguments):
        words = (c_int64(x) if isinstance(x, int) else x for x in arguments)
        if status := self._library[f"gx_m_{name}"](*words):
            raise StatusError(f"{Status(status).name}: {self._library.gx_m_error().decode()}")

    def create(self, path, threads=0):
        self.call("create", os.fsencode(path), threads, ctypes.byref(model := c_void_p()))
        return model

    def sizes(self, given):
        return (c_int64 * len(self.dims))(*(given[name] for name in self.dims))

    def tensor(self, kind, *where):
        self.call(f"describe_{kind}", *where, ctypes.byref(tensor := Tensor()))
        return tensor

    def __call__(self, **given):
        """Takes every dim and input by name, and returns a list of the outputs."""
        dims = self.sizes(given)
        inputs = [self.tensor("input", at, dims).empty() for at in range(len(self.inputs))]
        for array, name in zip(inputs, self.inputs, strict=True):
            array[...] = given[name]
        outputs = [self.tensor("output", at, dims).empty() for at in range(len(self.outputs))]
        self.call("run", self.model, dims, spans(inputs), spans(outputs), None)
        return outputs

    def read(self, name):
        value = self.tensor("state", at := self.state.index(name)).empty()
        self.call("read_state", self.model, at, value.ctypes.data, value.nbytes)
        return value

    def write(self, name, value):
        self.call(
            "write_state", self.model, self.state.index(name), value.ctypes.data, value.nbytes
        )
