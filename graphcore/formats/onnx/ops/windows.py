"""Reads the window geometry of a convolution or a pool, from the attributes that they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.context import Context, with_length
from graphcore.ir import Shape, Size, dims
from graphcore.language.tensor import Tensor
from graphcore.nn.spatial import spans

Width = tuple[Size, Size]


class Windows(NamedTuple):
    sizes: Shape
    steps: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: list[Width]
    """As the op gives them. See `same` for those that it leaves to be worked out."""
    same: str | None
    """The end that gets the odd element, "UPPER" or "LOWER", if the pads keep the size."""

    def widths(self, lengths: Shape) -> list[Width]:
        """Returns the padding around an input of these spatial `lengths`."""
        if not self.same:
            return self.pads
        reach = spans(self.sizes, self.dilations)
        totals = (
            dims.maximum((dims.ceil_divide(length, step) - 1) * step + span - length, 0)
            for length, step, span in zip(lengths, self.steps, reach, strict=True)
        )
        return [self.split_padding(total) for total in totals]

    def split_padding(self, total: Size) -> Width:
        less, more = total // 2, total - total // 2
        return (less, more) if self.same == "UPPER" else (more, less)


def spatial_rank(x: Tensor) -> int:
    if x.ndim < 3:
        raise FormatError(f"it needs [batch, channels, ...], not {x.spec}")
    return x.ndim - 2


def read_windows(ctx: Context, rank: int, sizes: Sequence[Size]) -> Windows:
    def per_axis(name: str, least: int, count: int) -> tuple[int, ...]:
        values = with_length(name, ctx[name] or [least] * count, count)
        if min(values) < least:
            raise FormatError(f"{name} must be at least {least}, not {values}")
        return tuple(values)

    auto = ctx.choice("auto_pad", None, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or ""
    pads = (0,) * 2 * rank if auto == "VALID" else per_axis("pads", 0, 2 * rank)
    return Windows(
        tuple(with_length("the kernel's shape", sizes, rank)),
        per_axis("strides", 1, rank),
        per_axis("dilations", 1, rank),
        list(zip(pads[:rank], pads[rank:], strict=True)),
        auto.removeprefix("SAME_") if auto.startswith("SAME_") else None,
    )
