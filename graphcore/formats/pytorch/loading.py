"""`from_torch`, and the loading of `.pt2` files. Only a call of either imports PyTorch."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graphcore.errors import UsageError
from graphcore.formats.errors import located
from graphcore.language.graph import Graph
from graphcore.runtime.garbage import collector_paused
from graphcore.runtime.locks import importing
from graphcore.source import Source, attributed_to


@collector_paused()
def from_torch(module: Any, example_inputs: Any = None, *, dynamic_shapes: Any = None) -> Graph:
    """Returns a PyTorch model as a graph with `inputs` and `outputs`, and a copy of its weights.

    Args:
        module: A `torch.nn.Module`, in the mode that the graph is to have, or an `ExportedProgram`.
        example_inputs: A tensor, a tuple of the module's arguments, or a dict of them by name.
        dynamic_shapes: The sizes that stay symbolic, as `torch.export.export` takes them.
    """
    _check_installed("from_torch")
    with importing:
        from graphcore.formats.pytorch import building, exported

    program, dim_names = exported.exported(module, example_inputs, dynamic_shapes)
    with located("from_torch", malformed=()):
        return building.build_graph(exported.model_of(program, dim_names))


def load_pt2(path: Path) -> Graph:
    _check_installed(path)
    with importing:
        from graphcore.formats.pytorch import archive, building

    with (
        located(str(path), malformed=(Exception,)),  # PyTorch checks the ops, with any error.
        attributed_to(Source(str(path), 0, "forward")),
    ):
        return building.build_graph(archive.read(path))


def _check_installed(what: object) -> None:
    if find_spec("torch") is None:
        raise UsageError(f"{what} needs the torch extra: in a clone, pip install '.[torch]'")
