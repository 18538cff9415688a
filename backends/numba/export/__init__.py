"""Exports a module as a library that needs only C's: the JIT's kernels and driver, in one object.

`lowering.py` and `model.py` work out what goes into it. `library.py` writes its functions with the
builder that writes kernels, so exporting takes no C compiler.
"""

from __future__ import annotations

from graphcore.backend import Exported, ExportRequest
from graphcore.backends.numba.export.c_sources import c_sources
from graphcore.backends.numba.export.library import object_file
from graphcore.backends.numba.export.model import ExportedModel


def exported(request: ExportRequest) -> Exported:
    model = ExportedModel(request)
    binaries = {"model.o": [object_file(model)], "model.weights": model.image.file(model.digest)}
    return Exported(c_sources(model), binaries)
