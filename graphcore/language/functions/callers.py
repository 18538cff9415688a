"""Finds out from the stack how a tensor is being used, for an error that says what to write."""

from __future__ import annotations

import opcode
import sys
from types import FrameType

from graphcore.source import Source

_LOAD_ATTR = opcode.opmap["LOAD_ATTR"]


def is_method_call(frame: FrameType) -> bool:
    """Whether `frame` is reading an attribute in order to call it, as in `x.size(0)`.

    A callable subclass of `int` would tell too, but NumPy promotes one unlike an `int`.
    """
    instruction, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if sys.version_info < (3, 12):
        return opcode.opname[instruction] == "LOAD_METHOD"
    return instruction == _LOAD_ATTR and bool(argument & 1)


def pytorch_layer(frame: FrameType | None) -> tuple[str, Source | None] | None:
    """If `frame` is within a layer of PyTorch's, returns a complaint, and the line that used it."""
    layers = []
    while frame and frame.f_globals.get("__name__", "").startswith("torch."):
        if frame.f_code.co_name == "forward" and "self" in frame.f_locals:
            layers.append(type(frame.f_locals["self"]).__name__)
        frame = frame.f_back
    if not layers:
        return None
    complaint = (
        f"PyTorch's {layers[0]} cannot take a graphcore tensor; write `from graphcore import nn`, "
        "whose layers have PyTorch's names and take the graph first, as in nn.Linear(g, 4, 2), or "
        "import the whole model with gx.from_torch(model, example_inputs)"
    )
    return complaint, frame and Source(
        frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
    )
